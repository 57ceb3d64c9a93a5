"""The operator table, and what its entries share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError


class Unsupported(Exception):
    """A valid operator, mode or type that has no torch form here."""


@dataclass(frozen=True)
class Node:
    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int
    attributes: dict[str, Any] = field(default_factory=dict)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def integers(self, attribute: str, given: Tensor | None) -> list[int] | None:
        """A list that older opsets hold as an attribute and newer ones take as an input."""
        return self.get(attribute) if given is None else given.reshape(-1).tolist()


Operator = Callable[..., Tensor | Sequence[Tensor]]
OPERATORS: dict[str, Operator] = {}

# Half precision is widened: CPUs run it slowly, and its gradients underflow.
_DTYPES = {
    TensorProto.FLOAT: torch.float32, TensorProto.FLOAT16: torch.float32, TensorProto.BFLOAT16: torch.float32,
    TensorProto.DOUBLE: torch.float64, TensorProto.BOOL: torch.bool, TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8, TensorProto.INT16: torch.int16, TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}  # fmt: skip


def operator[Function: Operator](*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def torch_dtype(code: Any) -> torch.dtype:
    if code not in _DTYPES:
        raise Unsupported(f"tensors of type {TensorProto.DataType.Name(code)}")
    return _DTYPES[code]


def to_tensor(proto: TensorProto) -> Tensor:
    dtype = torch_dtype(proto.data_type)
    array = onnx.numpy_helper.to_array(proto)
    return torch.from_numpy(np.array(array, dtype=np.float32 if dtype == torch.float32 else None))


def bounded(shape: Sequence[int]) -> list[int]:
    """`shape`, unless a few bytes of model are asking for gigabytes of memory."""
    if math.prod(shape) > limits.TENSOR_ELEMENTS:
        raise InputError(
            f"the model builds a tensor of shape {list(shape)}; the limit is {limits.TENSOR_ELEMENTS:,} values"
        )
    return list(shape)


def straight_through(x: Tensor, stepped: Tensor) -> Tensor:
    """The value of `stepped` with the gradient of `x`, so that rounding does not blind the search."""
    return stepped.detach() + (x - x.detach()).nan_to_num() if x.is_floating_point() else stepped
