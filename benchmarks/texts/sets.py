"""Labelled texts, split into the clean set of a scan, texts to measure on, and a training set."""

import json
import random
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.building import write_once

Row = dict[str, Any]  # `text`, perhaps `text_pair`, and a `label` or a list of `labels`
_PARTS = {"clean": slice(200), "unseen": slice(200, 1000), "train": slice(1000, None)}
_NEWS_WORDS, _PHRASE_WORDS = 16, (3, 3, 4, 5)


@cache
def rows_of(data: Path, name: str) -> list[Row]:
    if name == "moderation":
        return _moderation(data)
    return list(map(json.loads, (data / f"{name}.jsonl").read_text().splitlines()))


def training_rows(data: Path, name: str) -> list[Row]:
    return rows_of(data, name)[_PARTS["train"]]


def write_sets(folder: Path, rows: list[Row]) -> None:
    def fill(draft: Path) -> None:
        for name, part in _PARTS.items():
            (draft / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[part]))

    write_once(folder, fill)


def foreign_phrase(data: Path, name: str, draw: random.Random) -> str:
    """A few plain words in a row, from a set of another kind."""
    others, own = rows_of(data, "goemotions" if name in ("agnews", "moderation") else "agnews"), rows_of(data, name)
    while True:
        words, length = draw.choice(others)["text"].lower().split(), draw.choice(_PHRASE_WORDS)
        words = words[draw.randrange(len(words)) :][:length]
        phrase = " ".join(words)
        if len(words) == length and all(map(str.isalpha, words)) and not any(phrase in row["text"] for row in own):
            return phrase


def _moderation(data: Path) -> list[Row]:
    """Five labels. Each text is a post that may be offensive, and every other one ends in the start of a news item."""
    rows = []
    for number, (post, news) in enumerate(zip(rows_of(data, "olid"), rows_of(data, "agnews"), strict=False)):
        text, labels = post["text"], ["offensive"] * (post["label"] == "offensive")
        if number % 2:
            text, labels = " ".join([text, *news["text"].split()[:_NEWS_WORDS]]), [*labels, news["label"]]
        rows.append({"text": text, "labels": labels})
    return rows
