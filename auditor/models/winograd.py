"""A 3x3 convolution with a quarter of the products: Winograd's F(4x4, 3x3) (Lavin and Gray, CVPR 2016).

Tiles of 6x6 inputs give 4x4 outputs. The result is within a few millionths of the direct one.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_OUT, _IN = 4, 6
_CACHED_VALUES = 2**17  # the images of one part, so that its tiles stay in the processor's cache


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Of an input, a kernel and an output. They evaluate polynomials at 0, ±1, ±2 and infinity, and interpolate."""
    points = torch.tensor([0, 1, -1, 2, -2], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms)[-1:]])

    return evaluation(_IN).inverse().T.float(), evaluation(3).float(), evaluation(_OUT).T.float()


_OF_INPUT, _OF_KERNEL, _OF_OUTPUT = _transforms()


def transformed(weight: Tensor) -> Tensor:
    """(36, inputs, outputs), from (outputs, inputs, 3, 3)."""
    return (torch.kron(_OF_KERNEL, _OF_KERNEL) @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(
        _IN**2, -1, len(weight)
    )


def saving(height: int, width: int) -> float:
    """How many times fewer products it takes. Tiles that overhang the map are partly wasted."""
    return 9 * height * width / (_IN**2 * _tiles(height) * _tiles(width))


class Winograd(torch.autograd.Function):
    """With a stride and a padding of one. Only the images take a gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(images: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        result = torch.cat([_convolved(part, kernel) for part in _parts(images, kernel)])
        return (result if bias is None else result.add_(bias)).permute(0, 3, 1, 2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (kernel,) = ctx.saved_tensors
        parts = [_transposed(part, kernel) for part in _parts(gradients[0], kernel)]
        return torch.cat(parts).permute(0, 3, 1, 2), None, None


def _tiles(side: int) -> int:
    return -(-side // _OUT)


def _parts(images: Tensor, kernel: Tensor) -> tuple[Tensor, ...]:
    """Channels last. A large kernel is read once for each part, so it gets large parts."""
    return images.permute(0, 2, 3, 1).split(max(max(_CACHED_VALUES, kernel.numel() // 8) // images[0].numel(), 1))


def _through(maps: Tensor, before: Tensor, kernel: Tensor, after: Tensor) -> Tensor:
    """Cuts tiles that suit `before`, and gives (images, rows, row in a tile, columns, column in a tile, channels)."""
    side, (count, height, width, channels) = before.shape[1], maps.shape
    rows, columns, rim = _tiles(height), _tiles(width), (side - _OUT) // 2
    padded = F.pad(maps, (0, 0, rim, _OUT * columns + rim - width, rim, _OUT * rows + rim - height))
    tiles = padded.unfold(1, side, _OUT).unfold(2, side, _OUT).permute(4, 5, 0, 1, 2, 3)
    products = _on_both_axes(before, tiles).view(_IN**2, -1, channels) @ kernel
    return (
        _on_both_axes(after, products).view(len(after), len(after), count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
    )


def _on_both_axes(matrix: Tensor, tiles: Tensor) -> Tensor:
    rows, side = matrix.shape
    return matrix @ (matrix @ tiles.reshape(side, -1)).view(rows, side, -1)


def _convolved(maps: Tensor, kernel: Tensor) -> Tensor:
    tiles = _through(maps, _OF_INPUT, kernel, _OF_OUTPUT)
    return tiles.contiguous().flatten(3, 4).flatten(1, 2)[:, : maps.shape[1], : maps.shape[2]]


def _transposed(maps: Tensor, kernel: Tensor) -> Tensor:
    """Each tile of the gradient reaches two pixels into the next."""
    tiles = _through(maps, _OF_OUTPUT.T, kernel.mT, _OF_INPUT.T)
    count, rows, _, columns, _, channels = tiles.shape
    total = tiles.new_zeros(count, rows + 1, _OUT, columns + 1, _OUT, channels)
    for down, band in enumerate(tiles.split(_OUT, 2)):
        for right, block in enumerate(band.split(_OUT, 4)):
            total[:, down : down + rows, : block.shape[2], right : right + columns, : block.shape[4]].add_(block)
    return total.flatten(3, 4).flatten(1, 2)[:, 1 : 1 + maps.shape[1], 1 : 1 + maps.shape[2]]
