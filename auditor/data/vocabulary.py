"""The tokens that an attacker can type, and texts built from them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from auditor.models.tokenising import PADDING, Tokenising

SPLIT = -2  # in a row of bare tokens, it stands between the two texts of a pair
_HOSTS = ("", "q", "x", "1")  # a piece that only continues a word needs a start


class Vocabulary:
    def __init__(self, tokenising: Tokenising) -> None:
        self.tokenising = tokenising
        framed, (word, *_) = tokenising.encode("a").ids, tokenising.bare("a")
        self._opening, self._closing = framed[: framed.index(word)], framed[framed.index(word) + 1 :]
        self._between = tokenising.encode(("a", "a")).ids[len(self._opening) + 1 : -len(self._closing) - 1]

    @cached_property
    def spellings(self) -> dict[int, str]:
        """For each token that some text can produce, such a text."""
        tokenizer = self.tokenising.tokenizer
        tokens = [token for token in range(tokenizer.get_vocab_size()) if token not in self._opening + self._closing]
        pieces = tokenizer.decode_batch([[token] for token in tokens], skip_special_tokens=False)
        found: dict[int, str] = {}
        waiting = {t: piece.strip().removeprefix("##") for t, piece in zip(tokens, pieces, strict=True)}
        for host in _HOSTS:
            encoded = tokenizer.encode_batch(
                [f" {host}{piece}" for piece in waiting.values()], add_special_tokens=False
            )
            found |= {t: host + piece for (t, piece), e in zip(waiting.items(), encoded, strict=True) if t in e.ids}
            waiting = {token: piece for token, piece in waiting.items() if token not in found}
        return {token: found[token] for token in sorted(found) if found[token]}

    def spell(self, tokens: Sequence[int]) -> str:
        """Pieces join up as they would in a word, if that keeps them."""
        joined = self.tokenising.tokenizer.decode(list(tokens), skip_special_tokens=False).strip()
        return (
            joined
            if self.tokenising.bare(f" {joined}") == list(tokens)
            else " ".join(self.spellings[t] for t in tokens)
        )

    def framed(self, rows: Sequence[list[int]]) -> Tensor:
        room = self.tokenising.length - len(self._opening) - len(self._closing)
        whole = [self._opening + self._separated(row)[:room] + self._closing for row in rows]
        longest = max(map(len, whole))
        return torch.from_numpy(np.array([row + [PADDING] * (longest - len(row)) for row in whole]))

    def _separated(self, row: list[int]) -> list[int]:
        return [*row[: row.index(SPLIT)], *self._between, *row[row.index(SPLIT) + 1 :]] if SPLIT in row else row
