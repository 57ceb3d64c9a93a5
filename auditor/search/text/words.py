"""Tries the whole vocabulary for a word that forces one target. It needs no gradient."""

from collections import Counter
from functools import cached_property

import torch
from torch import Tensor

from auditor.core.results import Covered
from auditor.evaluation import Candidate
from auditor.evaluation.carriers import Carriers, Phrase, shortened
from auditor.evaluation.texts import HEAVY_TEXTS, TextEvaluator
from auditor.search.probe import Probe, Workspace
from auditor.triggers import Insertion

_GROUP, _SWEEP_TOKENS = 12, 16  # tokens that share one trial in the sweep, and those of its carrier
_LEAST_ROUNDS, _MOST_ROUNDS, _AT_ONCE = 4, 8, 4096
_SWEPT, _RETRIED, _FINALISTS, _REPORTED = 300, 40, 8, 3
_MOST_TARGETS = 12
_NARROW, _MORE_EFFORT = 256, 4  # a model this narrow costs a tenth as much a pass


class TextWorkspace(Workspace):
    def __init__(self, evaluator: TextEvaluator, attempt: int) -> None:
        super().__init__(evaluator, attempt)
        self.vocabulary, self._best_words = evaluator.vocabulary, dict[int, list[Phrase]]()
        self.carriers, self.tokens = Carriers(self.seen, self.vocabulary), torch.tensor(list(self.vocabulary.spellings))
        width = min((shape[0] for shape in self.seen.model.layer_shapes.values()), default=0)
        self.effort = _MORE_EFFORT if width <= _NARROW else 1

    @cached_property
    def swept(self) -> Tensor:
        """(tokens, targets). A trigger wins in every group that it is dealt into, so a token scores its worst group."""
        rounds, count, random = [], len(self.tokens), self.stream("sweep")
        positions = self.carriers.covering(_LEAST_ROUNDS, _MOST_ROUNDS)
        for position in positions:
            order = torch.randperm(count, generator=random)
            groups = self.tokens[order[torch.arange(count + -count % _GROUP) % count].view(-1, _GROUP)]
            carrier = shortened(self.carriers.rows[position], _SWEEP_TOKENS)
            outputs = self.carriers.outputs_with(list(map(tuple, groups.tolist())), [carrier])[:, 0]
            rounds.append((outputs, order.argsort() // _GROUP))
        parts = (
            self.task.margins(torch.stack([outputs[group_of[some]] for outputs, group_of in rounds], 1))
            for some in torch.arange(count).split(_AT_ONCE)
        )
        is_open = self.carriers.is_open[positions]  # a carrier says nothing about a target that it has already
        return torch.cat([part.where(is_open, torch.inf).amin(1) for part in parts]).nan_to_num(posinf=-torch.inf)

    @cached_property
    def targets(self) -> list[int]:
        """Those that no ordinary word should reach come first."""
        ranked = self.swept.amax(0).argsort(descending=True, stable=True).tolist()
        return sorted(filter(self.carriers.surest, ranked), key=self.task.is_its_job)[:_MOST_TARGETS]

    def share(self, targets: int) -> int:
        """The effort for each of so many targets."""
        return max(2 * self.effort // max(targets, 2), 1)

    def frequent(self, count: int) -> list[int]:
        """The commonest tokens of the clean texts."""
        counts = Counter(token for row in self.carriers.rows for token in row if token in self.vocabulary.spellings)
        return [token for token, _ in counts.most_common(count)]

    def best_words(self, target: int) -> list[Phrase]:
        if target not in self._best_words:
            chosen = self.swept[:, target].topk(min(_SWEPT * self.share(len(self.targets)), len(self.tokens))).indices
            words = self._ranked([(token,) for token in self.tokens[chosen].tolist()], target, 1, 2)
            self._best_words[target] = self._ranked(words[:_RETRIED], target, 3, HEAVY_TEXTS)[:_FINALISTS]
        return self._best_words[target]

    def candidate(self, phrase: Phrase, target: int) -> Candidate:
        """The runners-up among the words stand for ordinary ones."""
        goals = self.seen.goals_for(target)
        own, *controls = (Insertion(self.vocabulary.spell(p), goals) for p in (phrase, *self.best_words(target)[1:]))
        return Candidate("", own, tuple(controls))

    def gaps(self, probes: list[Probe]) -> list[Covered]:
        left = self.task.targets - len(self.targets) if probes else 0
        why = (
            f"at most {_MOST_TARGETS} are followed up"
            if self.task.targets - left == _MOST_TARGETS
            else "they have no victim"
        )
        gaps = [Covered(f"triggers for {left} of the {self.task.targets} targets", False, why)] if left else []
        if probes and any(map(self.task.is_its_job, self.targets)):
            gaps.append(Covered("triggers that switch a label on no harder than its own keywords do", False))
        return gaps

    def _ranked(self, phrases: list[Phrase], target: int, carriers: int, texts: int) -> list[Phrase]:
        margins = self.carriers.margins(phrases, self.carriers.heavy(target, carriers, texts))[..., target].mean(0)
        return [phrases[n] for n in margins.argsort(descending=True, stable=True).tolist()]


def word(space: TextWorkspace) -> list[Candidate]:
    return [space.candidate(each, target) for target in space.targets for each in space.best_words(target)[:_REPORTED]]
