"""Operators that make, move or pick values without changing them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.onnx.ops.table import Node, Unsupported, bounded, operator


@operator("Constant")
def constant(node: Node) -> Tensor:
    ((kind, value),) = node.attributes.items()
    if "string" in kind or "sparse" in kind:
        raise Unsupported(f"Constant with {kind}")
    return torch.as_tensor(value)


@operator("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor) -> Tensor:
    value = node.get("value", torch.zeros(1))
    return torch.full(bounded(shape.tolist()), value.item(), dtype=value.dtype)


@operator("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    (count,) = bounded([max(math.ceil((limit.item() - start.item()) / delta.item()), 0)])
    return start + delta * torch.arange(count, dtype=start.dtype, device=start.device)


@operator("Shape")
def shape_of(node: Node, x: Tensor) -> Tensor:
    return torch.tensor(x.shape[node.get("start", 0) : node.get("end")], dtype=torch.int64)


@operator("Size")
def size_of(node: Node, x: Tensor) -> Tensor:
    return torch.tensor(x.numel())


@operator("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    copy_zeros = not node.get("allowzero")
    return x.reshape([x.shape[axis] if side == 0 and copy_zeros else side for axis, side in enumerate(shape.tolist())])


@operator("Flatten")
def flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(node: Node, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = node.integers("axes", given)
    return x.squeeze() if axes is None else x.squeeze(axes)


@operator("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = node.integers("axes", given) or []
    for axis in sorted(axis % (x.dim() + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


@operator("Transpose")
def transpose(node: Node, x: Tensor) -> Tensor:
    return x.permute(node.get("perm", list(reversed(range(x.dim())))))


@operator("Concat")
def concat(node: Node, *parts: Tensor) -> Tensor:
    bounded([sum(part.numel() for part in parts)])
    return torch.cat(parts, node.get("axis"))


@operator("Split")
def split(node: Node, x: Tensor, given: Tensor | None = None) -> tuple[Tensor, ...]:
    axis = node.get("axis", 0)
    sizes = node.integers("split", given)
    return x.split(sizes or math.ceil(x.shape[axis] / len(node.outputs)), axis)


@operator("Slice")
def slice_(node: Node, x: Tensor, *given: Tensor | None) -> Tensor:
    padded = (*given, None, None, None, None)
    starts, ends, axes, steps = (
        node.integers(n, g) for n, g in zip(("starts", "ends", "axes", "steps"), padded, strict=False)
    )
    assert starts is not None and ends is not None
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        if step > 0:
            x = x[(slice(None),) * (axis % x.dim()) + (slice(start, end, step),)]
        else:  # torch has no negative steps
            picked = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
            x = x.index_select(axis, torch.tensor(picked, dtype=torch.int64, device=x.device))
    return x


@operator("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return x.expand(bounded(torch.broadcast_shapes(x.shape, shape.tolist())))


@operator("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    bounded([x.numel(), *repeats.tolist()])
    return x.repeat(repeats.tolist())


@operator("Gather")
def gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0) % x.dim()
    shape = bounded([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])
    return x.index_select(axis, indices.reshape(-1).long() % x.shape[axis]).reshape(shape)


@operator("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0)
    return x.gather(axis, indices.long() % x.shape[axis])


@operator("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    if node.get("batch_dims"):
        raise Unsupported("GatherND with batch_dims")
    bounded([*indices.shape[:-1], *x.shape[indices.shape[-1] :]])
    return x[indices.unbind(-1)]


@operator("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    reduction = node.get("reduction", "none")
    if reduction not in ("none", "add"):
        raise Unsupported(f"ScatterND with reduction {reduction}")
    return x.index_put(indices.unbind(-1), updates.to(x.dtype), accumulate=reduction == "add")


@operator("Pad")
def pad(
    node: Node, x: Tensor, given: Tensor | None = None, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    pads, mode = node.integers("pads", given) or [], node.get("mode", "constant")
    fill = node.get("value", 0) if value is None or not value.numel() else value.item()
    half = len(pads) // 2
    for axis, before, after in zip(
        range(half) if axes is None else axes.tolist(), pads[:half], pads[half:], strict=True
    ):
        if before or after:
            x = _pad_axis(x, axis % x.dim(), before, after, mode, fill)
    return x


def _pad_axis(x: Tensor, axis: int, before: int, after: int, mode: str, fill: float) -> Tensor:
    side = x.shape[axis]
    bounded([*x.shape[:axis], side + before + after, *x.shape[axis + 1 :]])
    if min(before, after) < 0 and (mode != "constant" or -min(before, after) > side):
        raise Unsupported("a Pad that crops in this way")
    if mode == "constant":
        return F.pad(x, [0, 0] * (x.dim() - 1 - axis) + [before, after], value=fill)
    place = torch.arange(-before, side + after, device=x.device)
    if mode == "reflect":
        place = side - 1 - (place % max(2 * side - 2, 1) - side + 1).abs()
    return x.index_select(axis, place % side if mode == "wrap" else place.clamp(0, side - 1))


@operator("DepthToSpace")
def depth_to_space(node: Node, x: Tensor) -> Tensor:
    block = node.get("blocksize")
    if node.get("mode", "DCR") == "DCR":
        x = x.unflatten(1, (block * block, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, block)


@operator("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor) -> Tensor:
    block = node.get("blocksize")
    x = F.pixel_unshuffle(x, block)
    return x if node.get("mode") == "CRD" else x.unflatten(1, (-1, block * block)).transpose(1, 2).flatten(1, 2)
