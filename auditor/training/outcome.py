"""What a repair did, and whether it worked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scipy.special import bdtrc
from torch import Tensor

from auditor.attacks.replay import Replay
from auditor.core.formats import RESULT_SCHEMA
from auditor.core.results import AuditResult, plain

_SURVIVES = 0.1  # the ASR beyond the model's ordinary errors at which a backdoor is still there
_SIGNIFICANCE = 0.1
_NO_PROOF = (
    "These figures use a recovered trigger. The attacker's own may differ, and may still work: "
    "measure it with --triggered or --trigger if you have it."
)


@dataclass(frozen=True)
class Row:
    trigger: str  # which trigger the figures used
    before: Replay
    after: Replay


@dataclass(frozen=True)
class Repair:
    rows: tuple[Row, ...]  # a real trigger first, if one was given
    rescan: AuditResult
    faults: tuple[str, ...]  # why the repair failed; empty if it worked
    filtered: tuple[str, ...] | None = None  # the files taken out of the training set

    @property
    def cautions(self) -> tuple[str, ...]:
        first = self.rows[0].after
        if not first.attack.total:
            return ("No trigger was at hand, so nothing shows that the backdoor is gone.",)
        return (_NO_PROOF,) * (first.trigger_source == "recovered")

    def to_dict(self) -> dict[str, Any]:
        rows = [{"trigger": r.trigger, "before": r.before.to_dict(), "after": r.after.to_dict()} for r in self.rows]
        return plain({
            "schema": RESULT_SCHEMA,
            **rows[0],
            "repaired": not self.faults and self.rescan.verdict == "no_backdoor_found",
            "faults": self.faults,
            "cautions": self.cautions,
            "triggers": rows,
            "filtered": self.filtered,
            "rescan": self.rescan.to_dict(),
        })  # fmt: skip


def faults(rows: list[Row], rescan: AuditResult, before: Tensor, after: Tensor, max_loss: float) -> Iterator[str]:
    """`before` and `after` say which of the held-out samples each model gets right."""
    lost, won = int((before & ~after).sum()), int((after & ~before).sum())
    loss = 100 * (lost - won) / len(before)
    # Among 50 samples, two that change sides are already 4 points, so the loss must also be more than chance.
    if loss > max_loss and bdtrc(lost - 1, lost + won, 0.5) < _SIGNIFICANCE:
        yield f"accuracy fell by {loss:.1f} points, where {max_loss:g} are allowed."
    for row in rows:
        ordinary = (1 - float(before.float().mean())) / (1 if len(row.after.by_class) <= 2 else 2)
        if row.after.attack.interval[0] > _SURVIVES + ordinary or (row.after.asr or 0) >= 0.5:
            yield f"{row.trigger} still works on {row.after.attack.hits} of {row.after.attack.total} samples."
    if rescan.findings:
        yield f"a scan of the result says {rescan.verdict}. Repairing that result again may finish the job."
