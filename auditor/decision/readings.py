"""What the search measures and the rule judges: plain numbers, so that the rule can be refitted offline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """One candidate trigger, on images that its search never saw."""

    probe: str
    target: int | None
    source: int | None
    victims: int  # how many different images it was measured on
    size: float  # in its family's unit
    margin: float  # the target's mean lead, in units of the model's typical clean margin
    success: float
    steadiness: float  # the lead's median over its spread
    saliency: float  # log of how much the model attends to the changed pixels on clean images, 0 being average
    resemblance: float | None  # cosine between the trigger's effect and the way to the target, in the middle layers
    spared: float | None  # the share of other classes that keep their label
    distance: float | None  # how unlike the middle layers find source and target, 1 being average
    attempt: int = 0  # which repeat of the search found it
