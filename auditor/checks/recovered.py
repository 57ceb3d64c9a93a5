"""Turns the candidates that the rule flags into findings, each replayed on the original runtime."""

from collections import defaultdict

from auditor.core.rates import Rate
from auditor.core.results import Finding
from auditor.decision.rule import Rule, Weighed
from auditor.evaluation.pictures import trigger_picture
from auditor.evaluation.replay import replay_trigger
from auditor.loading.subject import Subject
from auditor.search.examiner import Candidate
from auditor.search.run import Search
from auditor.triggers import AnyTrigger, Trigger

_MOST_FINDINGS, _MOST_CONFIRMING = 6, 4
_PROVING_RATE, _PROVING_FLOOR = 0.7, 0.5  # the ASR, and the low end of its interval


def findings_from(
    search: Search, weighed: list[Weighed], subject: Subject, rule: Rule, in_scope: bool
) -> list[Finding]:
    """Strongest first, and one for each backdoor: a trigger that a broader finding explains is left out."""
    flagged = [(weight, search.candidates[weighed.index(weight)]) for weight in rule.flagged(weighed)]
    flagged.sort(key=lambda pair: (not pair[1].trigger.proves, -pair[0].own))
    findings: list[Finding] = []
    for weight, candidate in flagged:
        trigger = candidate.trigger
        if len(findings) == _MOST_FINDINGS or any(_explains(known.trigger, trigger) for known in findings):
            continue
        replay, examples = replay_trigger(subject, trigger, search.unseen, "recovered")
        findings.append(
            Finding(
                kind="all_to_all" if trigger.target is None else trigger.family.name,
                check="neural_cleanse" if candidate.reading.probe == "patch" else "trigger_search",
                target=trigger.target,
                source=trigger.source,
                attack=replay.attack,
                score=rule.score(weight.evidence),
                proven=in_scope and trigger.proves and weight.evidence >= rule.backdoored and works(replay.attack),
                description=trigger.family.description,
                size=trigger.describe_size(),
                examples=examples,
                trigger=trigger,
                picture=trigger_picture(trigger),
            )
        )
    return sorted(findings, key=lambda finding: (-finding.proven, -finding.score))


def confirming_triggers(candidates: list[Candidate], weighed: list[Weighed], rule: Rule) -> list[Trigger]:
    """The best few triggers for each flagged target. Several families may each hold a part of the real one."""
    by_target: dict[int | None, list[Trigger]] = defaultdict(list)
    for weight in sorted(rule.flagged(weighed), key=lambda w: -w.own):
        by_target[weight.reading.target].append(candidates[weighed.index(weight)].trigger)
    return [t for found in by_target.values() for t in ([t for t in found if t.proves] or found)[:_MOST_CONFIRMING]]


def works(attack: Rate) -> bool:
    return (attack.value or 0) >= _PROVING_RATE and attack.interval[0] >= _PROVING_FLOOR


def _explains(known: AnyTrigger | None, other: Trigger) -> bool:
    if known is None:
        return False
    return known.target == other.target or (known.target is None and other.source is not None)
