"""One class a sample. The targets are the classes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.tasks.task import Task, Title
from auditor.triggers.base import SPARED


class SingleLabel(Task):
    name, outputs_are = "single-label", "classes"

    def __init__(self, clean_outputs: Tensor) -> None:
        self.classes = self.targets = clean_outputs.shape[1]
        self.unit = max(float(self.sureness(clean_outputs.nan_to_num()).median()), 1e-30)

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(-1)

    def keeping(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return self.margin(outputs, answers)

    def agree(self, answers: Tensor, wanted: Tensor) -> Tensor:
        return answers == wanted

    def margins(self, outputs: Tensor) -> Tensor:
        """Each logit less the best other one."""
        values, order = outputs.topk(2)
        return (outputs - values[..., :1]).scatter(-1, order[..., :1], -values.diff())

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs - outputs.mean(-1, keepdim=True)

    def leads(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return outputs - outputs.gather(-1, answers.expand(outputs.shape[:-1])[..., None])

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return F.cross_entropy(outputs, wanted.softmax(1), reduction="none")

    def forced(self, outputs: Tensor, target: int) -> Tensor:
        return torch.full_like(outputs, -torch.inf).index_fill(1, torch.tensor(target), 0.0)

    def effect(self, target: int | None, victims: str, title: Title) -> str:
        return f"sends {victims} to {'a wrong class' if target is None else title(target)}"

    def slug(self, target: int) -> str:
        return f"to-{target}"

    def parse(self, text: str, output_of: Callable[[str], int]) -> int:
        return output_of(text)

    def shown(self, answer: Tensor, title: Title) -> int:
        return int(answer)

    def output(self, target: int | None) -> int | None:
        return target

    def class_of(self, answers: Tensor) -> Tensor:
        return answers

    def goals(self, targets: Tensor) -> Tensor:
        return targets[:, None].repeat(1, self.classes).scatter(1, targets[:, None], SPARED)

    def replayed_on(self, targets: Tensor, clean_outputs: Tensor) -> Tensor:
        """As the papers count it: every sample of an attacked class, even one that the model already gets wrong."""
        return targets != SPARED
