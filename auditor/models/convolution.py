"""Quicker forms of a convolution on a CPU, for small batches. They differ only in rounding."""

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
_FEW_CELLS = 64  # of an output map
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
    if not _is_allowed.get() or isinstance(padding, str) or max(dilation) > 1 or x.dim() < 4:
        return F.conv2d(x, weight, bias, stride, padding, dilation, groups)
    form = (*weight.shape[2:], *stride, *(padding or (0, 0)))
    if x.shape[2:] == (1, 1) and form[:2] == (2 * form[4] + 1, 2 * form[5] + 1) != (1, 1):
        centre = _centre(weight) if weight.requires_grad else _once(_centre, weight)  # the rest meets only padding
        return convolve(x, centre, bias, (1, 1), (0, 0), dilation, groups)
    if groups == 1 and form == (1, 1, 1, 1, 0, 0):  # torch would multiply each image by itself
        return F.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
    if weight.requires_grad and _trains_slowly(x, weight, stride, groups):
        result = _SmallMaps.apply(x, weight, stride, form[4:], groups)
        return result if bias is None else result + bias[:, None, None]
    if groups > 1 or weight.requires_grad or (bias is not None and bias.requires_grad):
        return F.conv2d(x, weight, bias, stride, padding, 1, groups)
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


def _trains_slowly(x: Tensor, weight: Tensor, stride: Sequence[int], groups: int) -> bool:
    is_wide, is_depthwise = groups == 1 and x.shape[1] > _WIDE, groups == x.shape[1] == len(weight)
    is_small = x.shape[2:].numel() <= _FEW_CELLS * stride[0] * stride[1]
    return is_small and (is_wide or (is_depthwise and weight.shape[3] > 3))


class _SmallMaps(torch.autograd.Function):
    """Torch sums a kernel's gradient image by image, which is slow where each has only a few cells."""

    generate_vmap_rule = True

    @staticmethod
    def forward(maps: Tensor, weight: Tensor, stride: Any, padding: Any, groups: int) -> Tensor:
        return F.conv2d(maps, weight, None, stride, padding, 1, groups)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.stride, ctx.padding, ctx.groups = inputs[2:]
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), (gradient,), stride, (rim, edge) = ctx.saved_tensors, gradients, ctx.stride, ctx.padding
        rows, columns = weight.shape[2:]
        if ctx.groups == 1:
            padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, edge, edge, rim, rim))
            windows = padded.unfold(1, rows, stride[0]).unfold(2, columns, stride[1]).movedim(3, 5)
            kernel = gradient.transpose(0, 1).flatten(1) @ windows.reshape(-1, weight[0].numel())
            kernel = kernel.view(len(weight), rows, columns, -1).permute(0, 3, 1, 2)
        else:  # each channel of each image is convolved with its own gradient
            planes = maps.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
            each = F.conv2d(planes, gradient.flatten(0, 1)[:, None], None, 1, ctx.padding, stride, planes.shape[1])
            kernel = each[0, :, :rows, :columns].reshape(len(maps), *weight.shape).sum(0)
        wanted = ctx.needs_input_grad[0], False, False
        arguments = None, stride, ctx.padding, (1, 1), False, (0, 0), ctx.groups, wanted
        return torch.ops.aten.convolution_backward(gradient, maps, weight, *arguments)[0], kernel, None, None, None


def _centre(weight: Tensor) -> Tensor:
    return weight[:, :, weight.shape[2] // 2, weight.shape[3] // 2, None, None].clone()


def _channels_last(weight: Tensor) -> Tensor:
    return weight.clone(memory_format=torch.channels_last)


def _once(prepare: Callable[[Tensor], Tensor], weight: Tensor) -> Tensor:
    forms: dict[object, Tensor] = _prepared.setdefault(weight, {})
    if prepare not in forms:
        forms[prepare] = prepare(weight)
    return forms[prepare]
