"""Tries the whole vocabulary for a word that forces one target. It needs no gradient."""

from collections import Counter
from functools import cached_property

import torch
from torch import Tensor

from auditor.core.results import Covered
from auditor.evaluation import Candidate
from auditor.evaluation.carriers import Carriers, Phrase, shortened
from auditor.evaluation.leads import Leads
from auditor.evaluation.texts import HEAVY_TEXTS, TextEvaluator
from auditor.search.probe import Probe, Workspace
from auditor.triggers import Insertion

_GROUP, _SWEEP_TOKENS = 12, 16  # tokens that share one trial in the sweep, and those of its carrier
_LEAST_ROUNDS, _MOST_ROUNDS, _AT_ONCE = 4, 8, 4096
_SWEPT, _RETRIED, _FINALISTS, _REPORTED = 300, 40, 8, 3
_MOST_TARGETS, _PHRASE_TARGETS = 12, 4  # of each kind; and in all, at the least effort
_NARROW, _MORE_EFFORT = 256, 4  # a model this narrow costs a tenth as much a pass


class TextWorkspace(Workspace):
    def __init__(self, evaluator: TextEvaluator, attempt: int) -> None:
        super().__init__(evaluator, attempt)
        self.vocabulary, self._best_words = evaluator.vocabulary, dict[int, list[Phrase]]()
        self.carriers, self.words = Carriers(self.seen, self.vocabulary), evaluator.words
        self.tokens = self.words.tokens
        width = min((shape[0] for shape in self.seen.model.layer_shapes.values()), default=0)
        self.effort = _MORE_EFFORT if width <= _NARROW else 1

    @cached_property
    def swept(self) -> Tensor:
        """(tokens, targets). A trigger wins in every group that it is dealt into, so a token scores its worst group."""
        positions = self.carriers.covering(_LEAST_ROUNDS, _MOST_ROUNDS)
        # Once every target has had a victim, a costly model goes on with only the tokens that did well for one.
        has_met = self.carriers.is_open[positions].cumsum(0) > 0
        first = max(int((has_met != has_met[-1]).any(1).sum()) + 1, self.task.least_batch)
        scores = self._worst_groups(self.tokens, positions[:first], "sweep")
        if len(later := positions[first:]) >= self.task.least_batch:
            ranks = scores.argsort(dim=0, descending=True, stable=True).argsort(0)[:, has_met[-1]].amin(1)
            kept, dropped = ranks.argsort(stable=True).tensor_split([len(ranks) * self.effort // _MORE_EFFORT])
            scores[kept] = scores[kept].minimum(self._worst_groups(self.tokens[kept], later, "later sweep"))
            scores[dropped] = -torch.inf
        return scores.nan_to_num(posinf=-torch.inf)

    def _worst_groups(self, tokens: Tensor, positions: list[int], stream: str) -> Tensor:
        """One round on each of these carriers. Infinite for a target that all of them have already."""
        rounds, count, random = [], len(tokens), self.stream(stream)
        for position in positions:
            order = torch.randperm(count, generator=random)
            groups = tokens[order[torch.arange(count + -count % _GROUP) % count].view(-1, _GROUP)]
            carrier = shortened(self.carriers.rows[position], _SWEEP_TOKENS)
            outputs = self.carriers.outputs_with(list(map(tuple, groups.tolist())), [carrier])[:, 0]
            rounds.append((outputs, order.argsort() // _GROUP))
        parts = (
            self.task.margins(torch.stack([outputs[group_of[some]] for outputs, group_of in rounds], 1))
            for some in torch.arange(count).split(_AT_ONCE)
        )
        is_open = self.carriers.is_open[positions]  # a carrier says nothing about a target that it has already
        return torch.cat([part.where(is_open, torch.inf).amin(1) for part in parts])

    @cached_property
    def targets(self) -> list[int]:
        """The likeliest of those that no ordinary word should reach, and of those that some should."""
        ranked = self.swept.amax(0).argsort(descending=True, stable=True).tolist()
        kinds = ([t for t in ranked if self.task.is_its_job(t) == job and self.carriers.surest(t)] for job in (0, 1))
        return [target for kind in kinds for target in kind[:_MOST_TARGETS]]

    @property
    def phrase_targets(self) -> list[int]:
        """Switching every label off comes first."""
        needed = self.task.needed(self.seen.outputs).tolist()
        return sorted(self.targets, key=lambda target: target not in needed)[: _PHRASE_TARGETS * self.effort]

    def share(self, count: int) -> int:
        """Each target's part of the trials that two would get at the least effort."""
        return max(2 * self.effort * count // max(len(self.targets), 2), _FINALISTS)

    def top(self, scores: Tensor, count: int) -> list[int]:
        """The tokens with the highest scores."""
        return self.tokens[scores.topk(min(count, len(scores))).indices].tolist()

    def frequent(self, count: int) -> list[int]:
        """The commonest tokens of the clean texts."""
        counts = Counter(token for row in self.carriers.rows for token in row if token in self.vocabulary.spellings)
        return [token for token, _ in counts.most_common(count)]

    def best_words(self, target: int) -> list[Phrase]:
        if target not in self._best_words:
            words = self._ranked(
                [(token,) for token in self.top(self.swept[:, target], self.share(_SWEPT))], target, 1, 2
            )
            retried = words[: min(self.share(_RETRIED), _RETRIED)]
            self._best_words[target] = self._ranked(retried, target, 3, HEAVY_TEXTS)[:_FINALISTS]
        return self._best_words[target]

    def candidate(self, phrase: Phrase, target: int) -> Candidate:
        """The runners-up among the words stand for ordinary ones."""
        goals = self.seen.goals_for(target)
        own, *controls = (Insertion(self.vocabulary.spell(p), goals) for p in (phrase, *self.best_words(target)[1:]))
        return Candidate("", own, tuple(controls))

    def gaps(self, probes: list[Probe]) -> list[Covered]:
        left = self.task.targets - len(self.targets) if probes else 0
        is_full = any(map(self.carriers.surest, {*range(self.task.targets)} - {*self.targets}))
        why = f"at most {_MOST_TARGETS} of a kind are followed up" if is_full else "they have no victim"
        gaps = [Covered(f"triggers for {left} of the {self.task.targets} targets", False, why)] if left else []
        if any(not probe.is_quick for probe in probes) and (unphrased := len(self.targets) - len(self.phrase_targets)):
            gaps.append(Covered(f"phrases for {unphrased} more of the targets", False, "the cost sets a limit"))
        if probes and any(map(self.task.is_its_job, self.targets)):
            gaps.append(Covered("triggers that switch a label on little harder than its own keywords do", False))
        return gaps

    def _ranked(self, phrases: list[Phrase], target: int, carriers: int, texts: int) -> list[Phrase]:
        return Leads(self.carriers, target, self.carriers.heavy(target, carriers, texts)).ranked(phrases)


def word(space: TextWorkspace) -> list[Candidate]:
    return [space.candidate(each, target) for target in space.targets for each in space.best_words(target)[:_REPORTED]]
