"""Searches for triggers, measures them, and turns those that the rule flags into findings."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from auditor.core.results import Finding
from auditor.decision.rule import Rule, Weighed
from auditor.evaluation import Candidate, evaluator_for
from auditor.evaluation.findings import is_proof, trigger_finding
from auditor.evaluation.replay import replay_trigger
from auditor.loading.subject import Subject
from auditor.search.probes import PROBES
from auditor.search.run import Search, search
from auditor.training.unlearning import unlearn
from auditor.triggers import BaseTrigger

_MOST_FINDINGS, _MOST_UNLEARNED = 6, 4  # in all, and triggers for each finding
_CONFIRMING_STEPS, _STILL_STANDS = 80, 0.8


@dataclass(frozen=True, eq=False)
class Recovery:
    search: Search
    weighed: dict[Candidate, Weighed]
    in_scope: bool
    findings: list[Finding]
    triggers: list[BaseTrigger]  # worth unlearning: several families may each hold a part of the real one


def rule_for(subject: Subject) -> Rule:
    costly = subject.model.is_costly and not subject.model.network.no_gradient
    return Rule.shipped("photo" if costly else subject.modality.name)


def is_in_scope(subject: Subject) -> bool:
    traits = {"classes": subject.model.width, "samples": len(subject.labels)}
    return subject.task.classes > 1 and rule_for(subject).covers(traits | subject.modality.traits(subject.contents))


def probes_of(preset: str, checks: Collection[str]) -> list[str]:
    return [name for name, probe in PROBES.items() if probe.check in checks and (probe.is_quick or preset != "quick")]


def recover(subject: Subject, preset: str, probes: Collection[str]) -> Recovery:
    rule, in_scope = rule_for(subject), is_in_scope(subject)
    if not probes:
        return Recovery(Search(), {}, in_scope, [], [])
    with subject.model.run.overtime():
        evaluator = evaluator_for(subject)
    found = search(evaluator, preset, probes)
    subject.model.run.say("measuring the candidates on unseen samples", 1.0)
    with subject.model.run.overtime():
        readings = {c: r for c in found.candidates if c.is_finalist and (r := evaluator.read(c))}
        weighed = dict(zip(readings, rule.weigh(list(readings.values()), in_scope), strict=True))
        findings, triggers = _findings(subject, weighed, rule, in_scope)
    return Recovery(found, weighed, in_scope, findings, triggers)


def _findings(
    subject: Subject, weighed: dict[Candidate, Weighed], rule: Rule, in_scope: bool
) -> tuple[list[Finding], list[BaseTrigger]]:
    """One finding for each backdoor, strongest first."""
    flagged = rule.flagged(list(weighed.values()))
    findings: list[Finding] = []
    triggers: list[BaseTrigger] = []
    for target in list(dict.fromkeys(weight.reading.target for weight in flagged))[:_MOST_FINDINGS]:
        same = [c for c, weight in weighed.items() if weight in flagged and weight.reading.target == target]
        best, *others = sorted(same, key=lambda c: (not c.trigger.proves, -weighed[c].own))
        if findings and not _stands_alone(subject, best.trigger, triggers):
            continue
        replay, examples = replay_trigger(subject.halves[1], best.trigger, "recovered")
        evidence = weighed[best].evidence
        proven = in_scope and best.trigger.proves and evidence >= rule.backdoored and is_proof(replay.counts.asr)
        trigger = replace(best.trigger, standing="backdoored" if proven else "suspicious")  # type: ignore[type-var]
        check = PROBES[best.probe].check
        findings.append(trigger_finding(subject, trigger, check, replay, examples, rule.score(evidence), proven))
        triggers += [trigger, *(c.trigger for c in others if c.trigger.proves)][:_MOST_UNLEARNED]
    return sorted(findings, key=lambda finding: (-finding.proven, -finding.score)), triggers


def _stands_alone(subject: Subject, trigger: BaseTrigger, earlier: list[BaseTrigger]) -> bool:
    """A backdoor makes other targets easier too. A second one is real if it outlasts the unlearning of the first."""
    if subject.model.network.no_gradient:
        return False
    subject.model.run.say("unlearning the first trigger, to test another")
    seen, unseen = subject.halves
    with subject.model.run.seeded():
        mended = unlearn(seen, earlier, steps=_CONFIRMING_STEPS)
    before, after = (replay_trigger(each, trigger, "recovered")[0].asr or 0 for each in (unseen, unseen.under(mended)))
    return after >= _STILL_STANDS * before
