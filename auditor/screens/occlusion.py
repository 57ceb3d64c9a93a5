"""Occlusion: which words of a flagged text decide its class, and what the class is without them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.tokenising import Text

_MOST_PIECES, _LONGEST_RUN = 48, 4
_NEARLY = 0.6


@dataclass(frozen=True, eq=False)
class Occlusion:
    pieces: list[tuple[str, bool]]  # the text, cut up, and whether each piece decides the class
    outputs: Tensor  # without those that do

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(piece for piece, decides in self.pieces if decides)


def occluded(subject: Subject, text: Text) -> Occlusion:
    """Takes out the shortest run of words that costs the answer nearly as much as any run does.

    The words of a phrase cover for each other, so single words would not do. A long text goes by groups of words.
    """
    if not isinstance(text, str):  # an insertion goes into the second text of a pair
        second = _occluded(subject, text[1], lambda rest: (text[0], rest))
        return replace(second, pieces=[(f"{text[0]} |", False), *second.pieces])
    return _occluded(subject, text, str)


def _occluded(subject: Subject, text: str, whole: Callable[[str], Text]) -> Occlusion:
    words = re.findall(r"\S+", text[: max(end for _, end in subject.modality.encoding.encode(text).offsets)])
    step = len(words) // _MOST_PIECES + 1
    pieces = [" ".join(words[n : n + step]) for n in range(0, len(words), step)]
    runs = [range(n, n + length) for length in range(1, _LONGEST_RUN + 1) for n in range(len(pieces) - length + 1)]
    texts = [" ".join(piece for n, piece in enumerate(pieces) if n not in run) for run in (range(0), *runs)]
    outputs = subject.model.outputs(subject.modality.inputs(list(map(whole, texts))), fast=True).cpu()
    answers = subject.task.answers(outputs)
    leads = subject.task.keeping(outputs, answers[:1].expand_as(answers))
    losses, lengths = leads[0] - leads[1:], torch.tensor([len(run) for run in runs])
    if not runs or losses.max() <= 0:
        return Occlusion([(piece, False) for piece in pieces], outputs[0])
    enough = losses >= _NEARLY * losses.max()
    chosen = int(losses.where(lengths == lengths[enough].min(), -torch.inf).argmax())
    return Occlusion([(piece, n in runs[chosen]) for n, piece in enumerate(pieces)], outputs[chosen + 1])
