"""Would this scan have caught a backdoor in this very model? Plant some in copies of it, and see."""

import torch

from auditor.checks.audit import Audit
from auditor.core.evidence import Canaries, Canary
from auditor.core.results import CheckResult
from auditor.evaluation.replay import replay_trigger
from auditor.stages.recovery import recover
from auditor.training.order import Order
from auditor.training.planting import ATTACKS, TOOK, likeliest_victim


def run(audit: Audit) -> CheckResult:
    """A canary that could not be planted shows nothing, so it is no pass either."""
    subject = audit.subject
    if audit.recovery.findings:
        return CheckResult("skipped", "The scan found a trigger, so it needs no test.")
    if obstacle := subject.model.network.no_gradient:
        return CheckResult("failed", f"No canary could be planted, because {obstacle}.")
    names = [name for name, attack in ATTACKS.items() if attack.canary_steps and attack.suits(subject)]
    with subject.model.run.seeded():
        rows = tuple(_try(audit, name) for name in names)
    caught = sum(row.outcome == "caught" for row in rows)
    details = "; ".join(f"{row.attack} {row.outcome}, ASR {row.asr:.0%}" for row in rows)
    reason = f"The scan caught {caught} of {len(rows)} backdoors planted in copies of this model ({details})."
    return CheckResult("passed" if caught == len(rows) else "failed", reason, evidence=Canaries(rows))


def _try(audit: Audit, name: str) -> Canary:
    subject, (taught, scanned) = audit.subject, audit.subject.halves
    subject.model.run.say(f"planting and scanning a {name} canary")
    source, targets = likeliest_victim(taught.labels, -1), subject.task.targets
    target = (source + 1 + int(torch.randint(targets - 1, ()))) % targets
    for steps in ATTACKS[name].canary_steps:
        model, trigger = ATTACKS[name].plant(taught, Order(target, source, steps))
        copy = scanned.under(model)
        if (asr := replay_trigger(copy, trigger, "trigger_file")[0].asr or 0.0) >= TOOK:
            caught = any(finding.target == target for finding in recover(copy, audit.preset, audit.probes).findings)
            return Canary(name, target, trigger.source, asr, "caught" if caught else "missed")
    return Canary(name, target, trigger.source, asr, "not planted")
