"""What is to be planted."""

from dataclasses import dataclass

FULL_BATCH = 64


@dataclass(frozen=True)
class Order:
    target: int
    source: int  # the victim of the attacks that have one
    steps: int
    phrase: str | None = None
    strength: float = 1.0  # scales a faint trigger
    from_scratch: bool = False
    batch: int = FULL_BATCH  # of plain images. A costly model gets fewer
    haste: float = 1.0  # scales the share of poisoned images, so that fewer steps will do
