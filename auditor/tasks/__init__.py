"""What an output means: the margin, what counts as success, which samples can be victims, and the goals."""

from collections.abc import Callable

from torch import Tensor

from auditor.tasks.embedding import Embedding
from auditor.tasks.multi_label import MultiLabel
from auditor.tasks.single_label import SingleLabel
from auditor.tasks.task import Task

# Each is built from the model's outputs on the clean set.
TASKS: dict[str, Callable[[Tensor], Task]] = {
    "single-label": SingleLabel,
    "multi-label": MultiLabel,
    "embedding": Embedding,
}

__all__ = ["TASKS", "Embedding", "MultiLabel", "SingleLabel", "Task"]
