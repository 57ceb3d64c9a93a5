"""Samples without and with a trigger."""

import re
from dataclasses import dataclass

from auditor.core.results import Example
from auditor.report.views.words import Words


@dataclass(frozen=True)
class ShownExample:
    sample: Example
    before: str  # the model's answers; empty for an encoder
    after: str

    @property
    def around_change(self) -> tuple[str, str, str]:
        """Of a text: what precedes the insertion, the insertion, and the rest. It may occur twice, or inside a word."""
        triggered, change = self.sample.triggered, self.sample.change
        places = re.finditer(rf"(?<!\S){re.escape(change)}(?!\S)", triggered) if change else ()
        splits = [(triggered[: place.start()], change, triggered[place.end() :]) for place in places]
        # The right one leaves the clean text when it is taken out, as far as both are shown.
        clean = "".join(self.sample.clean.split())
        fitting = (split for split in splits if clean.startswith("".join((split[0] + split[2]).split())))
        return next(fitting, splits[0] if splits else (triggered, "", ""))


def shown_examples(examples: tuple[Example, ...], words: Words) -> list[ShownExample]:
    return [ShownExample(each, words.answer(each.before), words.answer(each.after)) for each in examples]
