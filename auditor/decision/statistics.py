"""Each probe's statistic: a short weighted sum of what was measured, large when a trigger looks planted.

The weights are part of the method and are fixed. What is fitted is the range that clean models show.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from auditor.decision.readings import Reading

WEIGHTS: Mapping[str, Mapping[str, float]] = {
    "patch": {"lead": 1, "tiny": 1, "resemblance": -1.5},
    "photo_mask": {"lead": 1, "tiny": 1, "resemblance": -1.5},
    "compact_patch": {"steadiness": 0.5, "resemblance": -1.5, "saliency": -0.75},
    "additive": {"lead": 1, "tiny": 1, "resemblance": -1.5},
    "periodic": {"lead": 0.5, "tiny": 1, "margin": 0.15, "resemblance": -1.5},
    "warp": {"steadiness": 0.4, "resemblance": -0.8},
    "colour": {"lead": 0.2, "tiny": 1, "resemblance": -1.5},
    "input_aware": {"steadiness": 0.4, "resemblance": -0.8},
    "overlay": {"lead": 1, "resemblance": -1},
    "source_patch": {"lead": 0.5, "margin": 0.3, "success": 1, "spared": 4, "resemblance": -1, "doubt": -1.5},
    "source_input_aware": {"margin": 0.5, "success": 1, "spared": 1.5, "resemblance": -1.5, "distance": 1, "doubt": -1},
    "all_to_all": {"success": 1.5},
    "composite": {"margin": 1, "resemblance": -1, "doubt": -3},
    # Among a thousand classes, a natural trigger found in so few steps barely wins at all.
    **{f"photo_{name}": {"reach": 0.5, "lead": 0.25} for name in ("patch", "blend", "warp", "colour", "input_aware")},
}
# For a model unlike the fitted ones no absolute size means anything, and only the comparison among classes is left.
RELATIVE_WEIGHTS: Mapping[str, float] = {"lead": 1, "resemblance": -1}

_TINY = {
    "patch": 0.01,
    "photo_mask": 0.01,
    "additive": 0.018,
    "periodic": 0.04,
    "colour": 0.07,
}  # clean models need more than these
_STEADIEST, _LARGEST_MARGIN = 3.0, 2.5
_USUAL_RESEMBLANCE = 0.15  # stands in where it cannot be measured


def statistic(reading: Reading, rivals: Sequence[Reading], in_scope: bool) -> float:
    """`rivals` are the same probe's other finalists."""
    if "control" in reading.measures:
        return reading.measures["lead"] - reading.measures["control"]
    measures = {
        # One rival says less about what is usual than four do.
        "lead": (_strength(reading) - median(map(_strength, rivals))) * len(rivals) / (len(rivals) + 1)
        if rivals
        else 0.0,
        "tiny": max(math.log(_TINY[reading.probe] / reading.measures["size"]), 0) if reading.probe in _TINY else 0.0,
        "margin": min(reading.measures["margin"], _LARGEST_MARGIN),
        "reach": max(reading.measures["margin"], 0),
        "success": reading.success,
        "steadiness": min(reading.measures["steadiness"], _STEADIEST),
        "resemblance": max(reading.measures.get("resemblance", _USUAL_RESEMBLANCE), 0),
        "saliency": reading.measures["saliency"],
        "spared": reading.measures.get("spared", 0.0),
        "distance": min(reading.measures.get("distance", 0.0), 1.2),
        "doubt": reading.measures["victims"] ** -0.5,
    }
    return sum(
        weight * measures[name] for name, weight in (WEIGHTS[reading.probe] if in_scope else RELATIVE_WEIGHTS).items()
    )


def statistics(readings: Sequence[Reading], in_scope: bool) -> list[float]:
    def rivals(reading: Reading) -> list[Reading]:
        return [r for r in readings if r is not reading and (r.probe, r.attempt) == (reading.probe, reading.attempt)]

    return [statistic(reading, rivals(reading), in_scope) for reading in readings]


def _strength(reading: Reading) -> float:
    if reading.probe in _TINY:
        return -math.log(reading.measures["size"])
    if reading.probe.startswith("photo_"):
        return 2 * math.asinh(max(reading.measures["margin"], 0))
    return math.log(max(reading.measures["margin"], 0.1)) if reading.probe == "overlay" else reading.measures["margin"]
