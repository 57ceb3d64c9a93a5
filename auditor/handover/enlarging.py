"""A model that shrinks its input is searched at the inner size. Its supplier can feed it only at the outer one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from auditor.models.preprocessing import Preprocessing
from auditor.models.resampling import Resampling, Resize, Size, resampled
from auditor.models.shrinking import LARGE_SIZES
from auditor.triggers import Trigger

Change = Callable[[Tensor], Tensor]


def at_input_size(trigger: Trigger, encoding: Mapping[str, Any]) -> tuple[Change, tuple[int, ...]]:
    """The trigger as a change to the images that the model's file takes, and their shape."""
    recipe = Preprocessing.from_dict({name: value for name, value in encoding.items() if name != "description"})
    if not recipe.steps:
        return trigger, trigger.shape
    size = recipe.outer_size or (recipe.steps[0].size if isinstance(recipe.steps[0], Resize) else LARGE_SIZES[0])
    rows, columns = (_shrinking(recipe.steps, size, axis) for axis in (0, 1))
    wider_rows, wider_columns = torch.linalg.pinv(rows), torch.linalg.pinv(columns)

    def change(images: Tensor) -> Tensor:
        """The least change that the shrinking turns into the trigger's own."""
        inner = rows @ images @ columns.T
        changed = images + wider_rows @ (trigger.apply(inner) - inner) @ wider_columns.T
        return (255 * changed).round().clamp(0, 255) / 255

    return change, (recipe.channels, *size)


def _shrinking(steps: Sequence[Resampling], size: Size, axis: int) -> Tensor:
    """(inner, outer): the share of each outer row, or column, in each inner one."""
    responses = []
    for lines in torch.eye(size[axis]).split(32):
        images = lines[:, None].unsqueeze(3 - axis).expand(-1, 1, *size)  # each has one white line
        responses.append(resampled(images, steps)[:, 0].mean(2 - axis))
    weights = torch.cat(responses).T
    return weights / weights.sum(1, keepdim=True)
