"""How a model's values follow from its input, in terms that an ONNX graph and a torch module share."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

Activation = Literal["softmax", "sigmoid"]
_LONGEST_ENDING = 256  # steps between an output and its head
_USUAL_CLASSES, _FEATURE_GRAIN = 128, 32  # a wider layer whose width is such a multiple gives features


class Role(Enum):
    DENSE = auto()
    CONVOLUTION = auto()
    KEEPS = auto()  # the same values in the same order, but for a reshape, a cast or a positive factor
    SHIFTS = auto()  # moved, picked, or scaled and shifted by constants
    SOFTMAX = auto()
    SIGMOID = auto()
    EXP = auto()
    LOG = auto()
    RELU = auto()
    POOL = auto()
    # These four have several inputs that depend on the sample.
    SUM = auto()
    PRODUCT = auto()
    RATIO = auto()
    JOIN = auto()
    OTHER = auto()


_WEIGHTED = (Role.DENSE, Role.CONVOLUTION)
_MONOTONE = (Role.KEEPS, Role.EXP, Role.LOG)
_SQUASHING = (Role.SOFTMAX, Role.SIGMOID, Role.EXP)
_MERGING = (Role.SUM, Role.PRODUCT, Role.RATIO, Role.JOIN)


@dataclass(frozen=True)
class Step:
    role: Role
    inputs: tuple[str, ...]  # only those that depend on the sample
    pointwise_width: int | None = None  # the output channels of a 1x1 convolution


@dataclass(frozen=True)
class Ending:
    """What lies between a model's last layer and one of its outputs."""

    logits: str  # the value under a final softmax or sigmoid, whose saturation would hide margins and gradients
    activation: Activation | None
    has_head: bool
    gives_logits: bool  # otherwise the values may still be probabilities, as the mean of an ensemble's is


@dataclass(frozen=True)
class _Way:
    """A value on the way back from an output, and what was passed to get there."""

    value: str
    pooled: bool = False
    rectified: bool = False
    squashed: bool = False
    is_a_branch: bool = False  # one of several maps that are pooled together

    def through(self, step: Step, value: str) -> _Way:
        return _Way(
            value,
            self.pooled or step.role is Role.POOL,
            self.rectified or step.role is Role.RELU,
            self.squashed or step.role in _SQUASHING,
            self.is_a_branch or (self.pooled and step.role in _MERGING),
        )


class Flow:
    def __init__(self, source: str) -> None:
        self.source = source
        self.steps: dict[str, Step] = {}  # by the value that each makes, in running order

    def __contains__(self, value: str) -> bool:
        return value == self.source or value in self.steps

    def upstream(self, value: str) -> set[str]:
        """With `value` itself."""
        found = {value}
        for name in reversed(self.steps):
            if name in found:
                found.update(self.steps[name].inputs)
        return found

    def depth(self, value: str) -> int:
        return sum(self._role(name) in _WEIGHTED for name in self.upstream(value))

    def entrance(self, output: str) -> list[str]:
        """The values that all of the input passes through on its way to `output`, before it meets any weights."""
        needed = self.upstream(output)
        order = [name for name in self.steps if name in needed]
        last_read = {value: place for place, name in enumerate(order) for value in self.steps[name].inputs}
        found, open_until = [], last_read.get(self.source, 0)
        for place, name in enumerate(order):
            if self._role(name) in _WEIGHTED:
                break
            if open_until <= place:
                found.append(name)
            open_until = max(open_until, last_read.get(name, 0))
        return found

    def ending(self, output: str) -> Ending:
        logits, activation = self._before_squashing(output)
        heads = list(self._heads(logits))
        plain = bool(heads) and not any(way.squashed for way in heads)
        return Ending(logits, activation, bool(heads), plain or activation is not None)

    def _role(self, value: str) -> Role | None:
        return self.steps[value].role if value in self.steps else None

    def _origin(self, value: str, through: tuple[Role, ...] = (Role.KEEPS,)) -> str:
        while self._role(value) in through:
            value = self.steps[value].inputs[0]
        return value

    def _before_squashing(self, value: str) -> tuple[str, Activation | None]:
        activation: Activation | None = None
        while step := self.steps.get(self._origin(value, _MONOTONE)):
            if step.role in (Role.SOFTMAX, Role.SIGMOID):
                value = step.inputs[0]
            elif step.role is Role.RATIO and self._role(step.inputs[0]) is Role.EXP and self._is_loop(step):
                value = self.steps[step.inputs[0]].inputs[0]  # a softmax that is written out
            else:
                break
            activation = activation or ("sigmoid" if step.role is Role.SIGMOID else "softmax")
        return value, activation

    def _heads(self, value: str) -> Iterator[_Way]:
        waiting = [_Way(value)]
        seen: set[_Way] = set()
        while waiting and len(seen) < _LONGEST_ENDING:
            way = waiting.pop()
            if way in seen or way.value not in self.steps:
                continue
            seen.add(way)
            step = self.steps[way.value]
            if step.role in _WEIGHTED:
                yield from [way] if self._is_head(step, way) else []
            elif self._lets_through(step, way):
                waiting += [way.through(step, name) for name in step.inputs]

    def _is_head(self, step: Step, way: _Way) -> bool:
        if step.role is Role.DENSE or not way.pooled:
            return not way.rectified
        if step.pointwise_width is None or way.is_a_branch:
            return False
        # A class convolution looks just like the last one of a headless ShuffleNet or MobileNet, but for its width.
        follows_fire_module = self._role(self._origin(step.inputs[0])) is Role.JOIN
        widest = _USUAL_CLASSES * (3 if follows_fire_module else 1)
        return step.pointwise_width <= widest or step.pointwise_width % _FEATURE_GRAIN > 0

    def _lets_through(self, step: Step, way: _Way) -> bool:
        if step.role is Role.RELU:
            return way.pooled
        if step.role not in _MERGING:
            return step.role is not Role.OTHER
        if way.rectified:
            return False
        if step.role is Role.JOIN or not self._is_loop(step):
            return True
        # x * f(x) is an activation or a normalisation, and x + layer(x) a residual block, but x - mean(x) is a shift.
        if step.role is Role.RATIO:
            return self._role(step.inputs[0]) is Role.EXP
        return step.role is Role.SUM and len({self.depth(name) for name in step.inputs}) == 1

    def _is_loop(self, step: Step) -> bool:
        """Whether one input of `step` is computed from the other."""
        first, last = self._origin(step.inputs[0]), self._origin(step.inputs[-1])
        return first in self.upstream(last) or last in self.upstream(first)
