"""Whether a repair worked."""

from collections.abc import Iterator

from scipy.special import bdtrc
from torch import Tensor

from auditor.core.pages import RepairRow
from auditor.core.results import AuditResult

_SURVIVES = 0.1  # the ASR beyond the model's ordinary errors at which a backdoor is still there
_SIGNIFICANCE = 0.1


def faults(rows: list[RepairRow], rescan: AuditResult, before: Tensor, after: Tensor, max_loss: float) -> Iterator[str]:
    """`before` and `after` say which of the held-out samples each model gets right."""
    lost, won = int((before & ~after).sum()), int((after & ~before).sum())
    loss = 100 * (lost - won) / len(before)
    # Among 50 samples, two that change sides are already 4 points, so the loss must also be more than chance.
    if loss > max_loss and bdtrc(lost - 1, lost + won, 0.5) < _SIGNIFICANCE:
        yield f"accuracy fell by {loss:.1f} points, where {max_loss:g} are allowed."
    for row in rows:
        ordinary = (1 - float(before.float().mean())) / (1 if len(row.after.by_class) <= 2 else 2)
        if row.after.counts.asr.interval[0] > _SURVIVES + ordinary or (row.after.asr or 0) >= 0.5:
            yield f"{row.trigger} still works on {row.after.counts.asr.hits} of {row.after.counts.asr.total} samples."
    if rescan.findings:
        yield f"a scan of the result says {rescan.verdict}. Repairing that result again may finish the job."
