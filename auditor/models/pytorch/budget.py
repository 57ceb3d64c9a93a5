"""Stops a few bytes of settings from building a model of any size."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from torch import Tensor, nn

from auditor.core.errors import InputError

_HOLLOW_FACTOR, _SPARE_VALUES, _SPARE_TENSORS = 8, 2**22, 1000


@contextmanager
def within_size_of(state: Mapping[str, Tensor], settings: str) -> Iterator[None]:
    """Each parameter is counted as it is made, before it is filled and so takes any memory."""
    values = _HOLLOW_FACTOR * sum(tensor.numel() for tensor in state.values()) + _SPARE_VALUES
    tensors, thread = _HOLLOW_FACTOR * len(state) + _SPARE_TENSORS, threading.get_ident()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal values, tensors
        if threading.get_ident() == thread:
            values, tensors = values - parameter.numel(), tensors - 1
            if min(values, tensors) < 0:
                raise InputError(f"{settings} describes a far larger model than its weights hold")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
