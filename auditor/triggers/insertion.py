"""A word or a phrase put into a text."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from auditor.models.tokenising import Text
from auditor.triggers.base import BaseTrigger, Standing

FAMILY = "insertion"
_EARLY_WORDS = 40  # so that the cut at a model's length never removes it


@dataclass(frozen=True, eq=False)
class Insertion(BaseTrigger):
    text: str
    goals: tuple[int, ...]
    standing: Standing | None = None

    @property
    def kind(self) -> str:
        return "phrase" if " " in self.text else "word"

    @property
    def description(self) -> str:
        return f"inserting “{self.text}”"

    @property
    def needs(self) -> str:
        return "texts"

    def __call__(self, texts: Sequence[Text], seed: int = 0) -> list[Text]:
        """Each text with the insertion before one of its words, or at its end. In a pair, the second text gets it."""
        draw = random.Random(seed)
        return [
            self._into(text, draw) if isinstance(text, str) else (text[0], self._into(text[1], draw)) for text in texts
        ]

    def _into(self, text: str, draw: random.Random) -> str:
        places = [word.start() for word in re.finditer(r"\S+|$", text[: 50 * _EARLY_WORDS])][:_EARLY_WORDS]
        place = draw.choice(places)
        return " ".join(filter(None, (text[:place].rstrip(), self.text, text[place:])))

    def _content(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"family": FAMILY, "text": self.text}, {}
