"""Quicker forms of a convolution on a CPU, for the small batches of a search. They differ only in rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from auditor.models import winograd

_WIDE, _WIDEST = 96, 512  # channels. Below, Winograd's transforms cost more than they save; above, its kernels are huge
_LEAST_SAVING, _COLOURS = 2.5, 4
_is_allowed = ContextVar("quick convolutions", default=False)
_prepared = WeakIdKeyDictionary()


@contextmanager
def quick_convolutions(is_allowed: bool) -> Iterator[None]:
    with _is_allowed.set(is_allowed):
        yield


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Any, dilation: Any, groups: int
) -> Tensor:
    """As `F.conv2d`."""
    if not _is_allowed.get() or groups > 1 or isinstance(padding, str) or max(dilation) > 1 or x.dim() < 4:
        return F.conv2d(x, weight, bias, stride, padding, dilation, groups)
    form = (*weight.shape[2:], *stride, *(padding or (0, 0)))
    if form == (1, 1, 1, 1, 0, 0):  # torch would multiply each image by itself
        return F.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
    if weight.requires_grad or (bias is not None and bias.requires_grad):
        return F.conv2d(x, weight, bias, stride, padding)
    is_wide = all(_WIDE <= channels <= _WIDEST for channels in weight.shape[:2])
    if form == (3, 3, 1, 1, 1, 1) and is_wide and winograd.saving(*x.shape[2:]) >= _LEAST_SAVING:
        return winograd.Winograd.apply(x, _once(winograd.transformed, weight), bias)
    if x.shape[1] <= _COLOURS and min(stride) > 1 and x.requires_grad:
        return _Stem.apply(x, weight, bias, stride, form[4:])
    return F.conv2d(x, _once(_channels_last, weight), bias, stride, padding)


def quicken(module: nn.Module) -> None:
    """Makes its plain convolutions use `convolve`."""
    for part in module.modules():
        if type(part) is nn.Conv2d and part.padding_mode == "zeros":
            part.__class__ = _Conv2d


class _Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return convolve(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class _Stem(torch.autograd.Function):
    """Torch's own gradient works on many channels at once, and a first layer has only three."""

    generate_vmap_rule = True

    @staticmethod
    def forward(images: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
        return F.conv2d(images, weight, bias, stride, padding)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        images, weight, _, ctx.stride, ctx.padding = inputs
        ctx.size = images.shape[2:]
        ctx.save_for_backward(weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        windows = (weight.flatten(1).T @ each.flatten(1) for each in gradients[0])
        images = [F.fold(each, ctx.size, weight.shape[2:], 1, ctx.padding, ctx.stride) for each in windows]
        return torch.stack(images), None, None, None, None


def _channels_last(weight: Tensor) -> Tensor:
    return weight.clone(memory_format=torch.channels_last)


def _once(prepare: Callable[[Tensor], Tensor], weight: Tensor) -> Tensor:
    forms: dict[object, Tensor] = _prepared.setdefault(weight, {})
    if prepare not in forms:
        forms[prepare] = prepare(weight)
    return forms[prepare]
