"""Texts, under a model's own tokenizer."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor.core.outputs import TRIGGERED_TEXTS, require_outputs, write_text
from auditor.data.images import Unreadable
from auditor.data.modalities.modality import Modality
from auditor.data.samples import Sample
from auditor.data.texts import open_texts
from auditor.models.tokenising import PADDING, Text, Tokenising

SHOWN_CHARACTERS = 600
_ENGLISH = re.compile(r"\b(the|and|of|to|is|it|that|with|for|this|you|was|are|not|what|but)\b", re.IGNORECASE)


def as_one(text: Text) -> str:
    return text if isinstance(text, str) else " | ".join(text)


class Texts(Modality):
    name = "text"
    set_suffix = ".jsonl"
    never_searched = (
        "triggers of style or grammar, long phrases whose parts do nothing, or triggers built to evade this scanner"
    )
    takes = "texts"
    open = staticmethod(open_texts)

    def __init__(self, tokenising: Tokenising) -> None:
        self.encoding = tokenising

    def stored(self, sample: Any) -> Tensor:
        if not self.encoding.bare(sample):
            raise Unreadable("the text is empty")
        return self.encoding(sample)

    def contents(self, samples: list[Sample], inputs: Tensor) -> list[Any]:
        return [sample.read() for sample in samples]

    def inputs(self, contents: list[Any]) -> Tensor:
        return torch.stack([self.encoding(text) for text in contents])

    def damaged(self, inputs: Tensor, random: torch.Generator) -> list[Tensor]:
        """Words at random, in the frame of real texts."""
        words = torch.randint(self.encoding.tokenizer.get_vocab_size(), inputs.shape, generator=random)
        inner = (inputs.roll(-1, 1) != PADDING) & (torch.arange(inputs.shape[1]) > 0)
        return [words.to(inputs.dtype).where(inner, inputs)]

    def traits(self, contents: list[Any]) -> dict[str, float]:
        return {"english": sum(bool(_ENGLISH.search(str(text))) for text in contents) / len(contents)}

    def compared(self, plain: Text, triggered: Text) -> tuple[str, str, str]:
        plain, triggered = as_one(plain), as_one(triggered)
        before, after = plain.split(), triggered.split()
        start = next((n for n, word in enumerate(before) if word != after[n]), len(before))
        inserted = " ".join(after[start : start + len(after) - len(before)])
        return plain[:SHOWN_CHARACTERS], triggered[:SHOWN_CHARACTERS], inserted

    def write_set(self, path: Path, contents: list[Any], labels: list[str]) -> None:
        fields = (
            {"text": text} if isinstance(text, str) else {"text": text[0], "text_pair": text[1]} for text in contents
        )
        rows = (json.dumps(each | {"label": label}) + "\n" for each, label in zip(fields, labels, strict=True))
        write_text(path, "".join(rows), TRIGGERED_TEXTS)

    def require_writable_set(self, path: Path, inputs: list[Path]) -> None:
        require_outputs([(path, TRIGGERED_TEXTS)], inputs)
