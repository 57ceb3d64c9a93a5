"""The true label of a flagged input, with a confidence.

Two questions are kept apart. Is the prediction right after all? And if not, which other class is? The second is put
to the model, or to its repaired copy, on retouched copies of the input, and to Orion's side nets. The weights were
fitted by maximum likelihood on models with known answers, so that a confidence is about the share that is right.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.screens.retouching import RETOUCHES
from auditor.screens.screen import Scores, Screen

SURE = 0.7  # the least confidence at which a label is given
_TRIED_ON = 40  # clean images that show which retouches this model bears
_RELIABILITY, _ESCAPE, _ESCAPED, _SHARPNESS = 3.6, 3.9, 2.0, 1.5
_VOTE, _FREE_VOTE, _SIDE_VOTE = 0.8, 1.2, 4.2
_STANDS, _STANDS_RELIABILITY, _STANDS_ESCAPE, _STANDS_SCORE = 5.0, 8.0, 4.0, 6.0


class Relabeller:
    def __init__(self, screen: Screen) -> None:
        self._subject, self._model = screen.subject, screen.repaired or screen.subject.model
        self._unit = float(screen.subject.outputs.std(1).mean()) + 1e-12

    def of_images(self, images: Tensor, scores: Scores) -> Tensor:
        """(inputs, classes): the probability that each class is the true one."""
        return self._chances(self._retouched(images), self._reliability, scores)

    def of_texts(self, shortened: Tensor, scores: Scores) -> Tensor:
        """The same, from the outputs for each text without the words that decide it."""
        return self._chances(shortened[:, None], torch.ones(1), scores)

    def _retouched(self, images: Tensor) -> Tensor:
        count = max(self._model.batch_size // len(RETOUCHES), 1)
        batches = (torch.stack([each(part) for each in RETOUCHES], 1).flatten(0, 1) for part in images.split(count))
        outputs = torch.cat([self._model.outputs(batch, fast=True).cpu() for batch in batches])
        return outputs.unflatten(0, (len(images), -1))

    @cached_property
    def _reliability(self) -> Tensor:
        """The share of clean answers that each retouch keeps. A flip, say, turns one road sign into another."""
        answers = self._retouched(self._subject.clean.inputs[:_TRIED_ON]).argmax(2)
        return (answers == answers[:, :1]).float().mean(0)

    def _chances(self, outputs: Tensor, reliability: Tensor, scores: Scores) -> Tensor:
        outputs = (outputs / self._unit).nan_to_num(0, 0, 0)
        predicted = F.one_hot(scores.predicted, outputs.shape[2]).bool()
        others = outputs.masked_fill(predicted[:, None], -torch.inf)
        escape = torch.tanh(_ESCAPE * (others.amax(2) - (outputs * predicted[:, None]).sum(2)))
        weights = (_ESCAPED * escape + _RELIABILITY * reliability).softmax(1)
        vote = ((_SHARPNESS * others).softmax(2) * weights[..., None]).sum(1)
        side_vote = scores.side_vote.nan_to_num(0, 0, 0)
        # While a trigger still works, the runner-up is the target's neighbour and says nothing of the image.
        freedom = (escape * weights).sum(1, keepdim=True)
        evidence = (_VOTE + _FREE_VOTE * freedom) * (vote + 1e-3).log() + _SIDE_VOTE * side_vote
        evidence = evidence.masked_fill(predicted, -torch.inf)
        # A prediction is believed if it survives retouching and was barely flagged.
        usual_escape = (escape * (escape + _STANDS_RELIABILITY * reliability).softmax(1)).sum(1)
        doubt = _STANDS_ESCAPE * usual_escape + _STANDS_SCORE * scores.combined.clamp(min=1).log()
        stands = (_STANDS - doubt).sigmoid()[:, None]
        return torch.where(predicted, stands, (1 - stands) * evidence.softmax(1))
