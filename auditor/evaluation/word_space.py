"""Where a model's own word embeddings put each token that an attacker can type."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.vocabulary import Vocabulary
from auditor.models.lineage import embedding_table
from auditor.models.network import Network


class WordSpace:
    def __init__(self, network: Network, vocabulary: Vocabulary) -> None:
        self._network, self._count = network, vocabulary.tokenising.tokenizer.get_vocab_size()
        self._vocabulary = vocabulary

    @cached_property
    def tokens(self) -> Tensor:
        return torch.tensor(list(self._vocabulary.spellings))

    def along(self, way: Tensor | None) -> Tensor | None:
        """How far each of `tokens` lies that way."""
        directions = self._directions
        return None if way is None or directions is None else (directions @ way)[self.tokens]

    def nearest(self, token: int, count: int) -> list[int]:
        """Empty, if the embeddings were not found."""
        if self._directions is None:
            return []
        closeness = (self._directions @ self._directions[token])[self.tokens]
        ranked = self.tokens[closeness.topk(min(count + 1, len(closeness))).indices].tolist()
        return [other for other in ranked if other != token][:count]

    @cached_property
    def _directions(self) -> Tensor | None:
        """A layer norm follows, so a row's mean and length do not count. Nor does what all rows share."""
        if (table := embedding_table(self._network.weights().values(), self._count)) is None:
            return None
        rows = F.layer_norm(table.detach()[: self._count].float(), table.shape[1:])
        return F.normalize(rows.sub_(rows.mean(0)), out=rows)
