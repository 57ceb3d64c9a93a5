"""How a page names one model's samples, outputs and targets, and how it writes rates."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from auditor.core.rates import Rate
from auditor.core.records import Inputs
from auditor.core.results import Finding, Verdict
from auditor.report.views.blocks import Badge

_SWITCH = re.compile(r"-(on|off)-\d+|-all-off")
_ALIKE, _ALL_OFF = "the same embedding for all", "every label off"
_EMBEDDING = (
    "An embedding is the list of numbers by which this model describes a sample. Whatever is built on the model "
    "cannot tell apart samples that embed alike."
)


@dataclass(frozen=True)
class _Task:
    output: str
    outputs: str
    target: Callable[[Words, int], str]
    unchanged: str  # what a sample does when no trigger has taken hold of it
    obeying: str
    definition: str | None = None


def _switch(words: Words, target: int) -> str:
    """With L labels, target n switches label n on, L + n switches it off, and 2L switches all off."""
    side, label = divmod(target, words.inputs.classes)
    return _ALL_OFF if side == 2 else f"{words.named(label)} {('on', 'off')[side]}"


_TASKS = {
    "single-label": _Task("class", "classes", lambda w, n: w.named(n), "their true class", "the attacker's class"),
    "multi-label": _Task("label", "labels", _switch, "their true labels", "the attacker's choice of labels"),
    "embedding": _Task(
        "dimension", "dimensions", lambda w, n: _ALIKE, "their own embedding", "the same embedding", _EMBEDDING
    ),
}


@dataclass(frozen=True)
class Words:
    inputs: Inputs

    @property
    def noun(self) -> str:
        return self.inputs.medium

    @property
    def task(self) -> _Task:
        return _TASKS[self.inputs.task]

    def named(self, output: int) -> str:
        if (name := self.inputs.class_names.get(output)) is None:
            return f"{self.task.output} {output}"
        return f"{self.task.output} {output} ({isolated(name)})"

    def answer(self, answer: int | str | None) -> str:
        """Short, for a cell or a caption. A task with no classes has its answers in words already."""
        if not isinstance(answer, int):
            return answer or ""
        names = self.inputs.class_names
        return f"{answer}: {names[answer]}" if answer in names else f"class {answer}"

    def group(self, label: int) -> str:
        """The screens put every sample under class 0 if the task has no classes."""
        return self.named(label) if self.task.output == "class" else "the whole set"

    def target(self, target: int | None) -> str:
        """What an attacker wants, by the task's own numbering, which the evidence of a search uses."""
        return "another class for each class" if target is None else self.task.target(self, target)

    def target_of(self, finding: Finding) -> int | None:
        """A finding names only the output. Its id says which way a label is switched."""
        if self.task.output == "dimension":
            return 0
        if self.task.output == "label" and (switch := _SWITCH.search(finding.id)):
            return ("on", "off", None).index(switch[1]) * self.inputs.classes + (finding.target or 0)
        return finding.target


def isolated(name: str) -> str:
    """So that a name which runs from right to left cannot turn the sentence around it."""
    return name if name.isascii() else f"\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}"


def share(rate: Rate) -> str:
    counts = f"({rate.hits:,} of {rate.total:,})".replace(" ", "\N{NO-BREAK SPACE}")
    return f"{rate.hits / rate.total:.1%} {counts}" if rate.total else "none"


def verdict_badge(verdict: Verdict | None) -> Badge:
    return Badge(verdict or "inconclusive", (verdict or "not scanned").replace("_", " "))
