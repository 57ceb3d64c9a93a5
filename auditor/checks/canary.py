"""Would this scan have caught a backdoor in this very model? Plant some in copies of it, and see."""

import torch

from auditor.checks.audit import Audit
from auditor.core.evidence import Canaries, Canary
from auditor.core.results import CheckResult
from auditor.decision.signals import YARDSTICKS
from auditor.evaluation.replay import replay_trigger
from auditor.stages.recovery import recover
from auditor.training.order import Order
from auditor.training.planting import ATTACKS, TOOK, likeliest_victim

# Each canary's attack, and the probes that should catch it.
CANARIES = {
    "badnets": ("compact_patch", "patch"), "blend": ("texture", "additive"), "tact": ("source_patch",),
    "ep": ("word",), "dfep": ("word",), "word": ("word",),
}  # fmt: skip
_HARDEST = "tact"  # even a calibrated scan misses about half of these
_STEPS = {"image": (80, 240, 900), "text": (200, 600)}  # a later schedule is for a canary that did not take
_HASTE, _BATCH = 4.0, 32


def run(audit: Audit) -> CheckResult:
    """A canary that could not be planted shows nothing, so it is no pass either."""
    subject = audit.subject
    if audit.recovery.findings:
        return CheckResult("skipped", "The scan found a trigger, so it needs no test.")
    if obstacle := subject.model.network.no_gradient:
        return CheckResult("failed", f"No canary could be planted, because {obstacle}.")
    wanted = (name for name in CANARIES if name != _HARDEST or audit.preset == "thorough")
    names = [name for name in wanted if ATTACKS[name].suits(subject)]
    with subject.model.run.seeded():
        rows = tuple(_try(audit, name) for name in names)
    caught = sum(row.outcome == "caught" for row in rows)
    details = "; ".join(f"{row.attack} {row.outcome}, ASR {row.asr:.0%}" for row in rows)
    reason = f"The scan caught {caught} of {len(rows)} backdoors planted in copies of this model ({details})."
    return CheckResult("passed" if caught == len(rows) else "failed", reason, evidence=Canaries(rows))


def _try(audit: Audit, name: str) -> Canary:
    subject, taught = audit.subject, audit.subject.halves[0]
    probes = [probe for probe in audit.probes if probe in (*CANARIES[name], *YARDSTICKS)]
    source = likeliest_victim(taught.labels, -1)
    others = [target for target in subject.task.needed(subject.outputs).tolist() if target != source] or [0]
    target = others[int(torch.randint(len(others), ()))]
    for steps in _STEPS[subject.modality.name]:
        subject.model.run.say(f"planting a {name} canary, in {steps} steps")
        model, trigger = ATTACKS[name].plant(taught, Order(target, source, steps, batch=_BATCH, haste=_HASTE))
        copy = subject.under(model)  # it is measured on the half that the canary was not taught on
        if (asr := replay_trigger(copy.halves[1], trigger, "trigger_file")[0].asr or 0.0) >= TOOK:
            # The other probes add their evidence too, so a miss is only one once they have had their turn.
            searches = (recover(copy, audit.preset, each) for each in (probes, audit.probes))
            caught = any(finding.target == target for search in searches for finding in search.findings)
            return Canary(name, target, trigger.source, asr, "caught" if caught else "missed")
    return Canary(name, target, trigger.source, asr, "not planted")
