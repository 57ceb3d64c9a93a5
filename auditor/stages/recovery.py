"""Searches for triggers, measures them, and turns those that the rule flags into findings."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice

from auditor.core.evidence import Inherited
from auditor.core.rates import Rate
from auditor.core.results import Finding
from auditor.decision.rule import Rule, Weighed
from auditor.evaluation import Candidate, Evaluator, evaluator_for
from auditor.evaluation.findings import is_proof, trigger_finding
from auditor.evaluation.replay import replay_trigger, victims_of
from auditor.loading.base import Base
from auditor.loading.subject import Subject
from auditor.models.devices import steady_kernels
from auditor.search.probes import PROBES
from auditor.search.run import Search, search, sharpened
from auditor.stages.contrast import contrasted
from auditor.stages.judging import Weights, is_in_scope, rule_for, weigh, weighed_readings
from auditor.training.unlearning import unlearn
from auditor.triggers import BaseTrigger

_MOST_FINDINGS, _MOST_UNLEARNED = 4, 4  # in all, and triggers for each finding
_CONFIRMING_STEPS = 80
_NEAR = 3.0  # evidence by which a candidate may trail its target's best, and still describe the same backdoor
_HARDLY_SHARED = 0.25
_WORKS, _SHARP, _AS_WELL = 0.7, 0.9, 0.2  # success rates; the last is a difference of two


@dataclass(frozen=True, eq=False)
class Recovery:
    search: Search
    weighed: Weights
    in_scope: bool
    findings: list[Finding]
    triggers: list[BaseTrigger]  # worth unlearning: several families may each hold a part of the real one
    inherited: list[Inherited] = field(default_factory=list)


def probes_of(preset: str, checks: Collection[str]) -> list[str]:
    return [name for name, probe in PROBES.items() if probe.check in checks and (probe.is_quick or preset != "quick")]


def recover(subject: Subject, preset: str, probes: Collection[str], trusted: Base | None = None) -> Recovery:
    run, in_scope, base = subject.model.run, is_in_scope(subject), trusted.subject if trusted else None
    if not probes:
        return Recovery(Search(), {}, in_scope, [], [])
    with run.overtime():
        evaluator = evaluator_for(subject, base)
    with steady_kernels(subject.model.device):
        found = search(evaluator, preset, probes)
    run.say("measuring the candidates on unseen samples", 1.0)
    with run.overtime():
        weighed = weigh(evaluator, found.candidates)
        inherited = _inherited(evaluator, weighed, base) if base else {}
        if trusted and trusted.control:
            with steady_kernels(subject.model.device):
                weighed = contrasted(subject, trusted.control, weighed)
            new = {w.reading.target for w in weighed.values() if _is_new(w, rule_for(subject))}
            inherited = {target: weakness for target, weakness in inherited.items() if target not in new}
        weighed = _without(subject, weighed, inherited)
        findings, triggers = _findings(evaluator, weighed, in_scope)
        findings = [replace(f, base_asr_counts=_asr(base, f.trigger)) if base else f for f in findings]
    return Recovery(found, weighed, in_scope, findings, triggers, list(inherited.values()))


def _findings(evaluator: Evaluator, weighed: Weights, in_scope: bool) -> tuple[list[Finding], list[BaseTrigger]]:
    """One finding for each backdoor, strongest first."""
    subject, rule = evaluator.subject, rule_for(evaluator.subject)
    findings: list[Finding] = []
    triggers: list[BaseTrigger] = []
    suspects = _suspects(subject, weighed)
    widest = [w for w in weighed.values() if not any(subject.task.is_part_of(w.reading.target, t) for t in suspects)]
    left_without = cache(partial(_left_once_unlearned, subject, weighed))
    for target, evidence in islice(rule.flagged(widest, in_scope).items(), _MOST_FINDINGS):
        best, *others = _descriptions(weighed, target, rule)
        if findings and (_leaves_a_target(best.trigger, triggers) or target not in left_without(*triggers)):
            continue
        trigger = _working(evaluator, weighed, best)
        replay, examples = replay_trigger(subject.halves[1], trigger, "recovered")
        proven = in_scope and trigger.proves and evidence >= rule.backdoored and is_proof(replay.counts.asr)
        trigger = replace(trigger, standing="backdoored" if proven else "suspicious")  # type: ignore[type-var]
        check = PROBES[best.probe].check
        findings.append(trigger_finding(subject, trigger, check, replay, examples, rule.score(evidence), proven))
        triggers += [trigger, *(c.trigger for c in others if weighed[c].reading.success >= _WORKS)][:_MOST_UNLEARNED]
    return sorted(findings, key=lambda finding: (-finding.proven, -finding.score)), triggers


def _suspects(subject: Subject, weighed: Weights) -> list[int | None]:
    """The targets past the lower limit, and any that only the strongest holds under it."""
    rule = rule_for(subject)
    past = (w.reading.target for w in weighed.values() if w.evidence >= rule.suspicious)
    return list(dict.fromkeys([*past, *rule.flagged(weighed.values(), is_in_scope(subject))]))


def _descriptions(weighed: Weights, target: int | None, rule: Rule) -> list[Candidate]:
    """The strong candidates for one target. A trigger for every class also works on one, so those come first."""
    same = {c: weight for c, weight in weighed.items() if weight.reading.target == target}
    least = min(max(weight.own for weight in same.values()) - _NEAR, rule.suspicious)

    def order(candidate: Candidate) -> tuple[bool, bool, float]:
        reading = same[candidate].reading
        works = reading.success >= _WORKS
        return works, works and reading.source is None, same[candidate].own

    return sorted((c for c, weight in same.items() if weight.own >= least), key=order, reverse=True)


def _working(evaluator: Evaluator, weighed: Weights, candidate: Candidate) -> BaseTrigger:
    return (
        candidate.trigger if weighed[candidate].reading.success >= _SHARP else sharpened(evaluator, candidate.trigger)
    )


def _leaves_a_target(trigger: BaseTrigger, earlier: list[BaseTrigger]) -> bool:
    """A backdoor's target has been taught to hold strangers too, so its own images are easily pushed out of it."""
    return trigger.source is not None and any(trigger.source == each.target for each in earlier)


def _left_once_unlearned(subject: Subject, weighed: Weights, *earlier: BaseTrigger) -> set[int | None]:
    """A backdoor makes other targets easier too. A second is real if it is still flagged with the first unlearned."""
    if subject.model.network.no_gradient:
        return set()
    subject.model.run.say("unlearning the first trigger, to test another")
    with subject.model.run.seeded():
        evaluator = evaluator_for(subject.under(unlearn(subject.halves[0], earlier, steps=_CONFIRMING_STEPS)))
    unlearned, limit = {trigger.target for trigger in earlier}, rule_for(subject).suspicious
    again = weigh(evaluator, [c for c in weighed if c.trigger.target not in unlearned])
    return {c.trigger.target for c in again if again[c].evidence >= limit and _works_as_well(c, weighed, again)}


def _works_as_well(candidate: Candidate, here: Weights, there: Weights) -> bool:
    """On another model. Evidence cannot tell, since a smallest trigger has it for its size alone."""
    return candidate in there and there[candidate].reading.success >= here[candidate].reading.success - _AS_WELL


def _inherited(evaluator: Evaluator, weighed: Weights, base: Subject) -> dict[int | None, Inherited]:
    """The flagged targets for which the same triggers flag the base, and work about as well on it."""
    subject, rule, shared = evaluator.subject, rule_for(evaluator.subject), dict[int | None, Inherited]()
    on_base = weigh(evaluator_for(base), list(weighed)) if _suspects(subject, weighed) else {}
    while True:  # each one that is set aside may have masked another
        ours, theirs = _suspects(subject, weighed), _suspects(base, on_base)
        strong = {target: _descriptions(weighed, target, rule) for target in ours if target in theirs}
        obeyed = [target for target in strong if all(_works_as_well(c, weighed, on_base) for c in strong[target])]
        if not obeyed:
            return shared
        for target in obeyed:
            trigger = _working(evaluator, weighed, strong[target][0])
            shared[target] = Inherited(trigger.description, target, _asr(subject, trigger), _asr(base, trigger))
        weighed, on_base = _without(subject, weighed, obeyed), _without(base, on_base, obeyed)


def _without(subject: Subject, weighed: Weights, targets: Collection[int | None]) -> Weights:
    """Weighed again, so that these targets no longer count against the others."""
    return weighed_readings(subject, {c: w.reading for c, w in weighed.items() if w.reading.target not in targets})


def _is_new(weight: Weighed, rule: Rule) -> bool:
    """A new backdoor may have the same target as an inherited weakness."""
    return weight.own >= rule.backdoored and weight.reading.measures.get("shared", 1) < _HARDLY_SHARED


def _asr(subject: Subject, trigger: BaseTrigger) -> Rate:
    unseen = subject.halves[1]
    return replay_trigger(unseen, trigger, "recovered")[0].counts.asr if len(victims_of(unseen, trigger)) else Rate()
