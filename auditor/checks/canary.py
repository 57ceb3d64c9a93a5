"""Would this scan have caught a backdoor in this very model? Plant some in copies of it, and see."""

from dataclasses import replace
from typing import Any

import torch

from auditor.checks.context import Context
from auditor.core.results import CheckResult
from auditor.data.splits import halves
from auditor.evaluation.replay import replay_trigger
from auditor.training.planting import attacked, likeliest_victim

KINDS = {"image": ("badnets", "blend", "tact"), "text": ("ep", "dfep", "word")}
_STEPS = {"image": (500, 1500), "text": (200, 600)}  # the longer schedule is for a backdoor that did not take
_TOOK = 0.8


def run(context: Context) -> CheckResult:
    if context.has_searched and context.recovered:
        return CheckResult("skipped", "The scan found a trigger, so it needs no test.")
    with torch.random.fork_rng():
        torch.manual_seed(context.seed)
        return judged([_try(context, kind) for kind in KINDS[context.subject.model.medium]])


def judged(rows: list[dict[str, Any]]) -> CheckResult:
    """A canary that could not be planted shows nothing, so it is no pass either."""
    caught = sum(row["outcome"] == "caught" for row in rows)
    details = "; ".join(f"{row['attack']} {row['outcome']}, ASR {row['asr']:.0%}" for row in rows)
    reason = f"The scan caught {caught} of {len(rows)} backdoors planted in copies of this model ({details})."
    return CheckResult("passed" if caught == len(rows) else "failed", reason, evidence={"canaries": rows})


def _try(context: Context, kind: str) -> dict[str, Any]:
    context.progress(f"planting and scanning a {kind} canary")
    subject = context.subject
    taught, scanned = halves(subject.labels, context.seed)
    source = likeliest_victim(subject.labels[taught], -1)
    target = (source + 1 + int(torch.randint(subject.model.classes - 1, ()))) % subject.model.classes
    for steps in _STEPS[subject.model.medium]:
        model, trigger = attacked(subject.part(taught), kind, target, source, steps)
        copy = subject.part(scanned, model)
        asr = replay_trigger(copy, trigger, torch.arange(len(scanned)), "trigger_file")[0].asr or 0.0
        if asr >= _TOOK:
            break
    outcome = "not planted"
    if asr >= _TOOK:
        found = replace(context, subject=copy, progress=lambda message: None).recovered
        outcome = "caught" if any(finding.target == target for finding in found) else "missed"
    return {"attack": kind, "target": target, "source": trigger.source, "asr": asr, "outcome": outcome}
