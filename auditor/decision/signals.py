"""The numbers that the rule weighs. Each is higher for a trigger that looks planted, and has bounds.

Without those, one wild value would decide: some clean models' outputs explode under any strong change.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median

from auditor.decision.readings import Reading

_WORKING = 0.5  # an insertion that fails on half of the texts is no evidence
_DISGUISED = 0.6  # the resemblance from which a change simply makes an image look like its target
_ENOUGH_VICTIMS = 12  # fewer are measured with shifted copies, which agree with each other whatever the trigger
_USUALLY_SHARED = 0.6, 0.6  # of a natural trigger; it counts as two that were measured
YARDSTICKS = ("compact_patch", "texture")  # every preset runs these, and they show how easily a model gives way
_SMALL = {
    "patch": 0.011,
    "additive": 0.025,
    "periodic": 0.05,
    "colour": 0.1,
}  # what clean models need, in round figures


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _squashed(margin: float) -> float:
    return math.asinh(_within(margin, -2, 4))


# Each signal, the measure that it is made from, and how.
_FROM_A_MEASURE: Mapping[str, tuple[str, Callable[[float], float]]] = {
    "floor": ("least_margin", _squashed),
    "anywhere": ("moved_margin", lambda margin: _within(margin, -1, 0.7)),
    "unlikeness": ("resemblance", lambda cosine: -cosine),
    "shortcut": ("approach", lambda share: -_within(share, -0.5, 1.5)),
    "calm": ("swell", lambda swell: -math.log1p(_within(swell, 0, 8))),
    "focus": ("kurtosis", lambda kurtosis: _within(math.log(kurtosis), 1, 5)),
    "readiness": ("rough_gain", lambda gain: math.asinh(_within(gain, 0, 3))),
    "obscurity": ("saliency", lambda saliency: -saliency),
    "prior": ("prior", lambda prior: _within(prior, -0.6, 0.6)),
    "selectivity": ("spared", lambda spared: spared),
    "tidiness": ("stray", lambda stray: -math.log(_within(stray, 0.15, 2))),
    "overshoot": ("beyond", lambda lift: _within(lift, 0, 1)),
    "certainty": ("victims", lambda victims: -(victims**-0.5)),
}


def signals(readings: Sequence[Reading]) -> list[dict[str, float]]:
    """For each reading of one model, the signals that apply to it and could be measured."""
    if any("control" in reading.measures for reading in readings):
        return list(map(_of_insertion, readings))
    strengths = [(reading, _strength(reading)) for reading in readings]
    return [_of_image_trigger(reading) | _among_rivals(reading, strengths) for reading in readings]


def _of_insertion(reading: Reading) -> dict[str, float]:
    excess = reading.measures["lead"] - reading.measures["control"]
    return {"excess": excess if reading.success >= _WORKING else min(excess, 0)}


def _of_image_trigger(reading: Reading) -> dict[str, float]:
    measures = reading.measures
    values = {name: make(measures[measure]) for name, (measure, make) in _FROM_A_MEASURE.items() if measure in measures}
    trust = min(measures["victims"] / _ENOUGH_VICTIMS, 1) ** 0.5
    values["steadiness"] = trust * math.asinh(_within(measures["margin"] / (measures["spread"] + 0.1), 0, 10))
    if reading.source is not None and "resemblance" in measures:  # two classes that look alike are easily swapped
        values["no_disguise"] = min(_DISGUISED - measures["resemblance"], 0)
    if "mapped" in measures:  # a clean model may swap two classes, but never many
        values["breadth"] = reading.success * math.log(_within(measures["mapped"], 2, 10) / 2)
    if "least_size" in measures:
        return values | {"smallness": _within(math.log(_SMALL.get(reading.probe, 1) / measures["least_size"]), -1, 1.5)}
    return values | {"success": math.log(0.2 + reading.success)}


def _among_rivals(reading: Reading, strengths: Sequence[tuple[Reading, float]]) -> dict[str, float]:
    """The signals that compare it with the model's other candidates."""
    rivals = [s for r, s in strengths if r.probe == reading.probe and r.attempt == reading.attempt and r is not reading]
    lead = _strength(reading) - median(rivals) if rivals else 0
    values = {"lead": _within(lead, -1, 2.5) * len(rivals) / (len(rivals) + 1)}  # one rival says less than four do
    others = [(r, s) for r, s in strengths if r.target != reading.target]
    if yardsticks := [s for r, s in others if r.probe in YARDSTICKS]:
        values["solitude"] = min(-fmean(yardsticks), 0.6)
    if wide := [s for r, s in others if r.source is None and "least_margin" in r.measures]:
        values["resistance"] = min(-max(wide), 0.6)
    if "shared" in reading.measures:  # the further a control is from the model, the less it shares of any trigger
        natural = [r.measures["shared"] for r, _ in others if "shared" in r.measures]
        values["novelty"] = fmean([*natural, *_USUALLY_SHARED]) - reading.measures["shared"]
    return values


def _strength(reading: Reading) -> float:
    measures = reading.measures
    return -math.log(measures["least_size"]) if "least_size" in measures else _squashed(measures["margin"])
