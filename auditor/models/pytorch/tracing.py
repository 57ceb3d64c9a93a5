"""Watches a module's torch calls, to learn its Flow, and to step over its own resizing and its final squashing."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from auditor.models.flow import Flow, Role, Step
from auditor.models.resampling import Crop, Kernel, Pool, Resampling, Resize, numbered_pixels

_FUNCTIONS = {
    Role.DENSE: "linear addmm matmul mm bmm einsum multi_head_attention_forward",
    Role.CONVOLUTION: "conv1d conv2d conv_transpose2d",
    Role.KEEPS: "view view_as reshape flatten unflatten squeeze unsqueeze contiguous clone detach to type type_as "
    "float half double cpu cuda dropout dropout2d",
    Role.SHIFTS: "getitem get permute transpose t movedim narrow select index_select gather split chunk unbind flip "
    "roll pad repeat expand neg batch_norm masked_fill",
    Role.SOFTMAX: "softmax log_softmax special_softmax special_log_softmax",
    Role.SIGMOID: "sigmoid special_expit log_sigmoid",
    Role.EXP: "exp",
    Role.LOG: "log",
    Role.RELU: "relu",
    Role.POOL: "adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d max_pool2d mean sum amax",
    Role.SUM: "add radd iadd sub rsub isub",
    Role.PRODUCT: "mul rmul imul",
    Role.RATIO: "div truediv itruediv",
    Role.JOIN: "cat concat concatenate stack hstack where maximum setitem",
}
_ROLES = {name: role for role, names in _FUNCTIONS.items() for name in names.split()}
_WEIGHTED = (Role.DENSE, Role.CONVOLUTION)
_SQUASHING = (Role.SOFTMAX, Role.SIGMOID, Role.EXP)
_POOLS = ("adaptive_avg_pool2d", "avg_pool2d", "adaptive_max_pool2d", "max_pool2d")
_CROPS = ("getitem", "narrow")
_RESAMPLERS = ("interpolate", "upsample", *_POOLS, *_CROPS)
_INTERPOLATE = ("input", "size", "scale_factor", "mode", "align_corners", "recompute_scale_factor", "antialias")


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "").strip("_")

    @property
    def role(self) -> Role:
        return _ROLES.get(self.name, Role.OTHER)

    @property
    def first(self) -> Any:
        return self.args[0] if self.args else self.kwargs.get("input")

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def resamples(self, result: Any) -> bool:
        """Whether it gave the same images at another size."""
        if not (self.name in _RESAMPLERS and isinstance(result, Tensor) and result.dim() == self.first.dim() == 4):
            return False
        return bool(result.shape[:2] == self.first.shape[:2] and result.shape != self.first.shape)


class _Watcher(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(_Call(function, args, kwargs or {}))

    def handle(self, call: _Call) -> Any:
        raise NotImplementedError


class Trace(_Watcher):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.flow = Flow("input")
        self.made_with: dict[int, set[str]] = defaultdict(set)  # by the id of a parameter, the values that it went into
        self.resampled: list[str] = []  # the values that resampling gave before any weights were met
        self._squashed: list[str | None] = []  # what each squashing call was given
        self._known = {id(x): ("input", x)}  # holding a tensor keeps its id from being reused
        self._met_weights = False

    def name_of(self, tensor: Tensor) -> str:
        """Empty for a tensor that does not depend on the input."""
        return self._known[id(tensor)][0] if id(tensor) in self._known else ""

    def squashes_from(self, value: str) -> int:
        """How many squashing calls there were, from the one that was given `value` on."""
        return self._squashed[::-1].index(value) + 1

    def handle(self, call: _Call) -> Any:
        operands = list(_tensors((call.args, call.kwargs)))
        inputs = tuple(filter(None, map(self.name_of, operands[:1] if call.role is Role.KEEPS else operands)))
        if call.role in _SQUASHING:
            self._squashed.append(inputs[0] if inputs else None)
        result = call()
        if inputs and not (call.name.endswith("_like") or call.name.startswith("new_")):
            step = Step(self._role(call, len(inputs)), inputs, _pointwise_width(call, operands))
            for tensor in _tensors(call.first if call.name == "setitem" else result):
                name = str(len(self.flow.steps))
                self.flow.steps[name], self._known[id(tensor)] = step, (name, tensor)
            if not self._met_weights and call.resamples(result):
                self.resampled.append(self.name_of(result))
        for parameter in (tensor for tensor in operands if isinstance(tensor, nn.Parameter)):
            self.made_with[id(parameter)].update(map(self.name_of, _tensors(result)))
        self._met_weights |= call.role in _WEIGHTED
        return result

    def _role(self, call: _Call, live_inputs: int) -> Role:
        role = call.role
        if live_inputs > 1:
            return Role.OTHER if role in _WEIGHTED and call.name != "multi_head_attention_forward" else role
        if role is Role.RATIO and not (isinstance(call.first, Tensor) and self.name_of(call.first)):
            return Role.OTHER
        if role in (Role.PRODUCT, Role.RATIO):
            factors = [arg for arg in call.args if not (isinstance(arg, Tensor) and self.name_of(arg))]
            is_positive = all((not isinstance(f, Tensor) or f.numel() == 1) and f > 0 for f in factors)
            return Role.KEEPS if factors and is_positive else Role.SHIFTS
        return Role.SHIFTS if role in (Role.SUM, Role.JOIN) else role


class ReachedWeights(Exception):
    def __init__(self, seen: Tensor) -> None:
        self.seen = seen


class Entrance(_Watcher):
    """Notes how a module resamples its input, and stops it at its first layer."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Resampling] = []

    def handle(self, call: _Call) -> Any:
        if call.role in _WEIGHTED:
            raise ReachedWeights(call.first)
        result = call()
        if call.resamples(result) and result.numel():
            self.steps.append(_resampling(call, result))
        return result


class Detour(_Watcher):
    """Runs a module without the resampling before its first layer, and keeps what its last squashing calls got."""

    def __init__(self, skips_resampling: bool, squashes: int) -> None:
        super().__init__()
        self._skips = skips_resampling
        self.squashed: deque[Tensor] = deque(maxlen=squashes)

    def handle(self, call: _Call) -> Any:
        if call.role in _SQUASHING and self.squashed.maxlen:
            self.squashed.append(call.first.clone() if call.function.__name__.endswith("_") else call.first)
        self._skips &= call.role not in _WEIGHTED
        if self._skips and _restates_size(call):
            return call.first
        result = call()
        return call.first if self._skips and call.resamples(result) else result


def _restates_size(call: _Call) -> bool:
    """torchvision's Resize reshapes its result to the size that it asked for."""
    if call.name != "reshape" or call.first.dim() != 4 or len(call.args) != 2:
        return False
    return bool(len(call.args[1]) == 4 and tuple(call.args[1][:2]) == call.first.shape[:2])


def _resampling(call: _Call, result: Tensor) -> Resampling:
    source, size = (call.first.shape[2], call.first.shape[3]), (result.shape[2], result.shape[3])
    if call.name in _CROPS:
        return Crop.observed(call.function(numbered_pixels(call.first.shape), *call.args[1:], **call.kwargs), source)
    given = dict(zip(_INTERPOLATE, call.args, strict=False)) | call.kwargs
    if call.name in _POOLS or given.get("mode") == "area":
        return Pool(size, largest="max" in call.name)
    factor = None if given.get("recompute_scale_factor") else given.get("scale_factor")
    scales = (factor, factor) if isinstance(factor, int | float) else factor and (factor[0], factor[1])
    return Resize(
        size, _kernel(given.get("mode", "nearest"), given.get("align_corners"), given.get("antialias")), scales
    )


def _kernel(mode: str, align_corners: bool | None, antialias: bool | None) -> Kernel:
    if mode == "nearest":
        return Kernel("nearest", "asymmetric", "floor")
    if mode == "nearest-exact":
        return Kernel("nearest", "half_pixel", "round_prefer_ceil")
    return Kernel(
        mode="cubic" if mode == "bicubic" else "linear",
        coordinates="align_corners" if align_corners else "half_pixel",
        antialias=bool(antialias),
        cubic=-0.5 if antialias else -0.75,
        exclude_outside=bool(antialias),
    )


def _pointwise_width(call: _Call, operands: list[Tensor]) -> int | None:
    return len(operands[1]) if call.name == "conv2d" and operands[1].shape[2:] == (1, 1) else None


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
