"""Asks of the strongest image candidates how much of their effect a trusted model shares.

A natural trigger is fitted to one model's accidents, so it seldom works on another as it stands. A few steps on that
model mend it. No few steps give a model a detector that it lacks.
"""

from dataclasses import replace
from functools import partial

from torch import Tensor

from auditor.evaluation import Candidate
from auditor.evaluation.replay import victims_of
from auditor.loading.subject import Subject
from auditor.models.lanes import side_by_side
from auditor.search.batch import Batch
from auditor.search.effort import Effort, Round
from auditor.search.optimiser import STRONG, Optimiser
from auditor.stages.judging import Weights, weighed_readings
from auditor.triggers import Trigger
from auditor.triggers.splice import Splice

_LEADERS, _RIVALS, _MENDING = 12, 8, Round(1, 24, 4)
_VICTIMS, _WORKS, _TELLING = 14, 0.4, 0.6
_WIDEST, _LEAST_GAIN = 8.0, 0.1  # of a margin


def contrasted(subject: Subject, control: Subject, weighed: Weights) -> Weights:
    """The leaders, and the best rivals for other targets, gain the measure `shared`. All are then weighed again."""
    effort, run = Effort.for_cost(subject.model.cost), subject.model.run
    working = [c for c, w in weighed.items() if isinstance(c.trigger, Trigger) and w.reading.success >= _WORKS]
    ranked = sorted(working, key=lambda candidate: -weighed[candidate].own)
    rivals = [c for c in ranked if c.trigger.target != ranked[0].trigger.target][: effort.many(_RIVALS)]
    chosen = list(dict.fromkeys([*ranked[: effort.many(_LEADERS)], *rivals]))
    jobs = [partial(_shared, subject, control, c, effort.scaled(_MENDING), n) for n, c in enumerate(chosen)]
    readings = {candidate: weight.reading for candidate, weight in weighed.items()}
    with side_by_side(run, subject.model.lanes, jobs) as results:
        for c, result in zip(chosen, results, strict=True):
            if (shared := result()) is not None:
                readings[c] = replace(readings[c], measures={**readings[c].measures, "shared": shared})
    return weighed_readings(subject, readings)


def _shared(subject: Subject, control: Subject, candidate: Candidate, mending: Round, number: int) -> float | None:
    """From 0 to 1: how far the trigger or its mended form moves the control, as a share of how far it moves ours.

    A low share says nothing of a trigger that cannot be mended.
    """
    trigger, (ours, theirs) = candidate.trigger, (each.halves[1] for each in (subject, control))
    assert isinstance(trigger, Trigger)
    victims, forms = victims_of(ours, trigger)[:_VICTIMS], [trigger]
    if can_be_mended := not (isinstance(trigger.family, Splice) or control.model.network.no_gradient):
        optimiser = Optimiser(control.halves[0], subject.model.run.random(f"mending {number}"))
        mended = optimiser.move(STRONG, Batch.of(trigger).to(control.model.device), mending.steps, mending.images)
        forms.append(mended.trigger(trigger.shape))
    share = max(_gain(theirs, form, victims) for form in forms) / max(_gain(ours, trigger, victims), _LEAST_GAIN)
    return min(max(share, 0), 1) if can_be_mended or share > _TELLING else None


def _gain(unseen: Subject, trigger: Trigger, victims: Tensor) -> float:
    """Margins are squashed, since some models' outputs blow up."""
    targets, task = trigger.targets_of(unseen.labels[victims]), unseen.task
    triggered = unseen.model.outputs(trigger.apply(unseen.clean.inputs[victims]), fast=True).cpu()
    margins = (task.margin(outputs, targets) / task.unit for outputs in (triggered, unseen.outputs[victims]))
    after, before = (each.nan_to_num().clamp(-_WIDEST, _WIDEST).asinh().mean() for each in margins)
    return float(after - before)
