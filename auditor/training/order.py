"""What is to be planted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Order:
    target: int
    source: int  # the victim of the attacks that have one
    steps: int
    phrase: str | None = None
    strength: float = 1.0  # scales a faint trigger
    from_scratch: bool = False
    batch: int | None = None  # of plain images, if not as many as suit the model
    haste: float = 1.0  # scales the share of poisoned images, so that fewer steps will do
