"""What one pass through a model costs. It is counted and not timed, so that a seed gives the same search anywhere."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

# Seconds of one ordinary core, forward and backward.
_A_PRODUCT, _A_VALUE, _A_WEIGHT = 4.2e-11, 4.5e-9, 3e-10
_CONVOLUTIONS = {"conv1d", "conv2d", "conv3d"}
_PRODUCTS = {"linear": 0, "matmul": 0, "__matmul__": 0, "bmm": 0, "mm": 0, "addmm": 1}  # where the left factor is
_ATTENTIONS = {"scaled_dot_product_attention", "multi_head_attention_forward"}


class Meter(TorchFunctionMode):
    """Adds up the work of the convolutions and matrix products that run inside it."""

    def __init__(self, samples: int) -> None:
        super().__init__()
        self._samples, self.seconds, self.multiplying = samples, 0.0, 0.0  # for one sample; the second is a part

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **kwargs or {}), function.__name__
        if name in _CONVOLUTIONS and len(args) > 1:
            self._add(result, args[1][0].numel(), len(args[1]))
        elif name in _PRODUCTS and args:
            self._add(result, args[_PRODUCTS[name]].shape[-1], result.shape[-1] if result.dim() else 0)
        elif name in _ATTENTIONS and args:
            query = args[0]
            self._add(query, 2 * query.shape[-2] if isinstance(result, Tensor) else 4 * query.shape[-1])
        return result

    def _add(self, values: Tensor, products_each: int, channels: int = 0) -> None:
        count = values.numel() / self._samples
        self.multiplying += count * products_each * _A_PRODUCT
        self.seconds += count * (products_each * _A_PRODUCT + _A_VALUE) + channels * products_each * _A_WEIGHT
