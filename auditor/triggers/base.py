"""What image and text triggers share: their goals, and the file that holds them."""

import io
import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from auditor.core.formats import TRIGGER_VERSION
from auditor.core.outputs import TRIGGER, write_bytes

Standing = Literal["suspicious", "backdoored"]
SPARED = -1  # the goal of a class that a trigger leaves alone


def all_to_one(target: int, classes: int) -> tuple[int, ...]:
    return tuple(SPARED if n == target else target for n in range(classes))


class BaseTrigger(ABC):
    goals: tuple[int, ...]  # for each class, the class that it should get under the trigger, or SPARED
    standing: Standing | None  # the verdict that it earned, if a scan recovered it

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    @abstractmethod
    def needs(self) -> str:
        """What a model's modality must take."""

    @abstractmethod
    def __call__(self, contents: Any) -> Any: ...

    @property
    def target(self) -> int | None:
        """None for an all-to-all mapping."""
        targets = set(self.goals) - {SPARED}
        return targets.pop() if len(targets) == 1 else None

    @property
    def source(self) -> int | None:
        """None unless one class out of several possible ones is attacked."""
        victims = [victim for victim, goal in enumerate(self.goals) if goal != SPARED]
        return victims[0] if len(victims) == 1 and len(self.goals) > 2 else None

    @property
    def proves(self) -> bool:
        """False if it changes so much of the input that any model would obey it."""
        return True

    def targets_of(self, classes: Tensor) -> Tensor:
        return torch.tensor(self.goals)[classes]

    def describe_size(self) -> str | None:
        return None

    def picture(self) -> str | None:
        """Of the trigger alone, as a data URI."""
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        write_bytes(Path(path), self.to_bytes(), TRIGGER)

    def to_bytes(self) -> bytes:
        fields, arrays = self._content()
        header = json.dumps({"version": TRIGGER_VERSION, "goals": self.goals, "standing": self.standing, **fields})
        np.savez_compressed(file := io.BytesIO(), allow_pickle=False, header=np.array(header), **arrays)
        return file.getvalue()

    @abstractmethod
    def _content(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The header's own fields, and the arrays."""
