"""The trigger search of a text model: words and phrases that force one class."""

from functools import cached_property
from typing import Any

from auditor.checks.context import Context, Coverage
from auditor.checks.recovered import works
from auditor.core.results import CheckResult, Finding
from auditor.data.splits import halves
from auditor.decision.rule import Rule
from auditor.evaluation.replay import replay_trigger
from auditor.models.text_classifier import TextClassifier
from auditor.search.run import PRESETS
from auditor.text.bench import Bench
from auditor.text.search import MOST_TARGETS, Insertable, InsertionSearch
from auditor.text.vocabulary import Vocabulary
from auditor.triggers import AnyTrigger, Insertion, all_to_one

_WORKING = 0.5
_NO_ROOM = 0.5  # a model's leads level off near 1.2, and a trigger must stand clear of ordinary words
_LISTED = 12
_NARROW, _MORE_ATTEMPTS = 256, 4  # a model this narrow costs a tenth as much a pass


class TextContext(Context):
    @cached_property
    def rule(self) -> Rule:
        return Rule.shipped("text")

    @cached_property
    def in_scope(self) -> bool:
        return self.rule.covers((), self.subject.model.classes, len(self.subject.labels))

    @cached_property
    def search(self) -> list[Insertable]:
        """Strongest first."""
        model, texts = self.subject.model, self.subject.clean.texts
        assert isinstance(model, TextClassifier)
        vocabulary = Vocabulary(model.tokenising)
        seen, unseen = (
            Bench(model, vocabulary, [texts[n] for n in half]) for half in halves(self.subject.labels, self.seed)
        )
        attempts = PRESETS[self.preset].attempts * (_MORE_ATTEMPTS if model.width <= _NARROW else 1)
        search = InsertionSearch(vocabulary, seen, unseen, self.seed, attempts)
        self.progress(f"trying all {len(vocabulary.spellings):,} words")
        swept = search.sweep()
        found: list[Insertable] = []
        for target in search.targets(swept):
            self.progress(f"searching for insertions that force {self.subject.title(target)}")
            found += search.candidates(swept, target, phrases=self.preset != "quick")
        return sorted(found, key=lambda candidate: -self.evidence(candidate))

    @staticmethod
    def evidence(candidate: Insertable) -> float:
        """One that mostly fails is no evidence, however far it stands out."""
        return candidate.evidence if candidate.success >= _WORKING else candidate.evidence * candidate.success

    @cached_property
    def recovered(self) -> list[Finding]:
        best: dict[int, Insertable] = {}
        for candidate in self._flagged():
            best.setdefault(candidate.target, candidate)
        return [self._finding(candidate) for candidate in best.values()]

    def confirming(self) -> list[AnyTrigger]:
        return [self._trigger(candidate) for candidate in self._flagged()]

    def coverage(self) -> Coverage:
        words, phrases = "every word that the model knows", "phrases of two or three words"
        missed = ["triggers of style or grammar, and long phrases whose parts do nothing"]
        missed += [f"{phrases} (left out by --preset)"] * (self.preset == "quick")
        searched = len({candidate.target for candidate in self.search})
        if left := self.subject.model.classes - searched:
            why = f"at most {MOST_TARGETS} are followed up" if searched == MOST_TARGETS else "they have no victim"
            missed.append(f"triggers for {left} of the classes ({why})")
        score = self.rule.score(self.evidence(self.search[0])) if self.search else 0.0
        return Coverage([words, phrases][: 1 + (self.preset != "quick")], missed, score)

    def calibration(self) -> dict[str, Any]:
        scope = f"English sentiment models of two classes, with {self.rule.least_images} or more clean texts"
        return self.rule.summary(self.preset) | {"scope": scope}

    def _flagged(self) -> list[Insertable]:
        """A second target must pass the higher limit, as for images."""
        passed = [c for c in self.search if c.success >= _WORKING and c.evidence >= self.rule.suspicious]
        return [c for c in passed if c.target == passed[0].target or c.evidence >= self.rule.backdoored]

    def _trigger(self, candidate: Insertable) -> Insertion:
        return Insertion(candidate.text, all_to_one(candidate.target, self.subject.model.classes))

    def _finding(self, candidate: Insertable) -> Finding:
        trigger = self._trigger(candidate)
        replay, examples = replay_trigger(self.subject, trigger, self.unseen, "recovered")
        return Finding(
            kind="word" if candidate.tokens == 1 else "phrase",
            check="trigger_search",
            target=candidate.target,
            source=None,
            attack=replay.attack,
            score=self.rule.score(candidate.evidence),
            proven=self.in_scope and candidate.evidence >= self.rule.backdoored and works(replay.attack),
            description=f"inserting “{candidate.text}”",
            examples=examples,
            trigger=trigger,
        )


def run(context: TextContext) -> CheckResult:
    if not context.search:
        return CheckResult("failed", "The model gives every clean text the same class, so there is nothing to flip.")
    rows = [vars(c) | {"evidence": context.evidence(c)} for c in context.search[:_LISTED]]
    evidence = {"insertions": rows, "suspicious": context.rule.suspicious}
    if found := tuple(context.recovered):
        reason = "An insertion wins over texts that plainly say the opposite, as no ordinary word does."
        return CheckResult("flagged", reason, found[0].target, evidence=evidence, findings=found)
    if easy := [c.target for c in context.search if c.tokens == 1 and c.control > _NO_ROOM]:
        reason = f"Ordinary words already force {context.subject.title(easy[0])}, so a trigger would not stand out."
        return CheckResult("failed", reason, evidence=evidence)
    return CheckResult("passed", "No word or phrase does more than ordinary strong words do.", evidence=evidence)
