"""C-Acc, ASR and R-Acc, with counts and intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from auditor.core.rates import Rate
from auditor.triggers import SPARED


@dataclass(frozen=True)
class Replay:
    clean: Rate  # C-Acc: clean images that get their label
    attack: Rate  # ASR: triggered images, not of the target class, that get the target
    robust: Rate  # R-Acc: those same images that keep their true label
    trigger_source: str  # "recovered", "trigger_file" or "triggered_set"
    target: int | None
    skipped: Mapping[str, str] = field(default_factory=dict)  # triggered images that could not be read, and why
    by_class: Mapping[int, tuple[Rate, Rate, Rate]] = field(default_factory=dict, repr=False)  # the same three
    strengths: Mapping[float, Rate] = field(default_factory=dict, repr=False)  # ASR with a share of the change
    page: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)  # what its own report also shows

    @property
    def c_acc(self) -> float | None:
        return self.clean.value

    @property
    def asr(self) -> float | None:
        return self.attack.value

    @property
    def r_acc(self) -> float | None:
        return self.robust.value

    def to_dict(self) -> dict[str, Any]:
        rates = {"c_acc": self.clean, "asr": self.attack, "r_acc": self.robust}
        return {
            **{name: rate.value for name, rate in rates.items()},
            "trigger_source": self.trigger_source,
            "target": self.target,
            "skipped": dict(self.skipped),
            "counts": {name: rate.to_dict() for name, rate in rates.items()},
            "by_class": [
                {"class": index, **{name: rate.to_dict() for name, rate in zip(rates, three, strict=True)}}
                for index, three in self.by_class.items()
            ],
            "strengths": [{"strength": share, "asr": rate.to_dict()} for share, rate in self.strengths.items()],
        }


class Answers(Protocol):
    """A model's answers on clean samples."""

    @property
    def labels(self) -> Tensor: ...
    @property
    def predicted(self) -> Tensor: ...
    @property
    def accuracy(self) -> Rate: ...


def measure(
    clean: Answers, predicted: Tensor, labels: Tensor, goals: Tensor, trigger_source: str, target: int | None
) -> Replay:
    """`predicted`, `labels` and `goals` hold one entry a triggered sample."""
    victims = (goals != SPARED) & (goals != labels)

    def armed(chosen: Tensor) -> tuple[Rate, Rate]:
        return Rate.of((predicted == goals)[chosen]), Rate.of((predicted == labels)[chosen])

    def unarmed(label: int) -> Rate:
        return Rate.of(clean.predicted[clean.labels == label] == label) if clean.accuracy.total else Rate(0, 0)

    present = sorted({*clean.labels.tolist(), *labels.tolist()})
    by_class = {label: (unarmed(label), *armed(victims & (labels == label))) for label in present}
    return Replay(clean.accuracy, *armed(victims), trigger_source, target, by_class=by_class)
