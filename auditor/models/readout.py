"""What turns a model's output into one vector a sample: pooling, and the fixed layers that follow it."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.models.outputs import REMEDY

Pooling = Callable[[Tensor, Tensor], Tensor]  # of the model's output, and its input
TOKEN_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
_TOKEN_NAMES = ("hidden", "token", "feature", "embed")


class Readout(nn.Module):
    """It is no part of the model's weights, and is never trained."""

    def __init__(self, pooling: Pooling | None, *layers: nn.Module, has_head: bool = False) -> None:
        super().__init__()
        self.pooling, self.layers, self.has_head = pooling, nn.Sequential(*layers), has_head
        self.requires_grad_(False)

    def forward(self, output: Tensor, x: Tensor) -> Tensor:
        return self.layers(self.pooling(output, x) if self.pooling else output)


class UnitLength(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=-1)


def pool_tokens(modes: Sequence[str], tokens: Tensor, ids: Tensor) -> Tensor:
    """Each of sentence-transformers' `modes`, side by side."""
    tokens = tokens[:, : ids.shape[1]].float()
    return torch.cat([_pooled_tokens(mode, tokens, (ids >= 0)[..., None]) for mode in modes], 1)


def _pooled_tokens(mode: str, tokens: Tensor, present: Tensor) -> Tensor:
    if mode == "cls":
        return tokens[:, 0]
    if mode == "max":
        return tokens.where(present, tokens[:, :1]).amax(1)
    if mode == "lasttoken":
        return tokens.take_along_dim((present.sum(1, keepdim=True) - 1).clamp(min=0), 1)[:, 0]
    weights = (present.cumsum(1) * present if mode == "weightedmean" else present).float()
    total = weights.sum(1).clamp(min=1)
    return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def default_pooling(output: Tensor, x: Tensor, name: str, has_head: bool) -> tuple[Pooling, str]:
    """For an output that is more than a vector a sample, with its description. It refuses what is no encoder."""
    shape = list(output.shape[1:])
    holds_tokens = output.dim() == 3 and (not has_head or any(word in name.lower() for word in _TOKEN_NAMES))
    if x.dim() == 2:
        if not holds_tokens:
            raise InputError(f"not a classifier: it scores each token, like a tagger or a language model. {REMEDY}")
        return partial(pool_tokens, ["mean"]), "the mean of its tokens"
    # A detector's table of boxes has an odd side of a few values for each, and no encoder's width is like that.
    if holds_tokens and shape[1] % 8 == 0 and shape[0] >= 4 and not _is_box_table(shape):
        if math.isqrt(shape[0]) ** 2 == shape[0]:
            return lambda tokens, x: tokens.mean(1), "the mean of its patches"
        return lambda tokens, x: tokens[:, 0], "its class token"
    kind = "a detector"
    if output.dim() == 4:
        axes = (1, 2) if _has_channels_last(shape, x) else (2, 3)
        share = min(output.shape[axis] for axis in axes) / min(x.shape[2:])
        if share >= (0.25 if has_head else 0.5):
            kind = "a segmenter"
        elif not has_head or output.shape[3 if axes == (1, 2) else 1] % 8 == 0:
            return lambda grid, x: grid.mean(axes), "the mean of its feature map"
    raise InputError(f"not a classifier: its output has shape {shape} an image, like {kind}. {REMEDY}")


def _is_box_table(shape: list[int]) -> bool:
    """YOLO gives a column for each of thousands of anchors, which is more than any encoder's width."""
    return shape[1] > 4096 or (shape[1] > 2048 and shape[0] < 128)


def _has_channels_last(shape: list[int], x: Tensor) -> bool:
    """The two spatial axes are the pair with the proportions of the image."""
    aspect = math.log(x.shape[2] / x.shape[3])
    return abs(math.log(shape[0] / shape[1]) - aspect) < abs(math.log(shape[1] / shape[2]) - aspect)
