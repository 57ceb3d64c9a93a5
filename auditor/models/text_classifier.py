"""A sequence classifier behind the same interface as an image classifier."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError, first_line
from auditor.models.classifier import MOST_LAYERS, Classifier, spread
from auditor.models.devices import has_bfloat16
from auditor.models.network import Layer, Network
from auditor.models.tokenising import PADDING, Tokenising

_BATCH_TOKENS = 2048


class TextClassifier(Classifier):
    """Inputs are rows of token ids, filled up with PADDING. A hidden layer comes as one vector a text: its first
    token, then each channel's mean and maximum over the tokens.
    """

    medium = "text"

    def __init__(
        self, network: Network, tokenising: Tokenising, device: torch.device, layers: Sequence[str] = ()
    ) -> None:
        self.network, self.tokenising, self.device = network, tokenising, device
        self.is_photo, self.deadline, self.batch_size, self._probabilities = False, None, 128, False
        self.layer_shapes = {}
        network.move(device)
        probe = _trimmed(self.encode(["a", "a longer text, of several words", "a"]))
        try:
            with torch.no_grad():
                scores = network.reference(probe.to(device))
                candidates = [self._named(name) for name in layers] or network.layers
                hidden = network.run(probe.to(device), candidates)[1]
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"the model does not run on its tokenizer's output: {first_line(error)}") from error
        if scores.dim() != 2:
            raise InputError(f"not a classifier: it gives scores of shape {list(scores.shape[1:])} for one text")
        self.classes = max(scores.shape[1], 2)
        usable = [layer for layer, h in zip(candidates, hidden, strict=True) if len(h) == 3 and h.dim() in (2, 3)]
        self.layers = usable if layers else spread(usable, MOST_LAYERS)
        self.width = min((h.shape[-1] for h in hidden), default=0)
        self.half_precision = has_bfloat16(device) and not network.quantised

    @property
    def encoding(self) -> Tokenising:
        return self.tokenising

    def encode(self, texts: Sequence[str]) -> Tensor:
        return torch.stack([self.tokenising(text) for text in texts])

    def forward(self, images: Tensor, layers: Sequence[Layer] = (), fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        def run(ids: Tensor) -> list[Tensor]:
            self.require_time()
            with torch.autocast(self.device.type, torch.bfloat16, enabled=fast and self.half_precision):
                scores, hidden = self.network.run(ids, layers)
            return [self._as_logits(scores), *(_pooled(h, ids != PADDING) for h in hidden)]

        logits, *hidden = self._by_length(images, run)
        return logits, hidden

    @torch.no_grad()
    def logits(self, images: Tensor, fast: bool = False) -> Tensor:
        return self.within_memory(lambda: self.forward(images, fast=fast)[0])

    @torch.no_grad()
    def reference_logits(self, images: Tensor) -> Tensor:
        return self._by_length(images, lambda ids: [self._as_logits(self.network.reference(ids)).cpu()])[0]

    def damaged(self, inputs: Tensor, random: torch.Generator) -> list[Tensor]:
        """Words at random, in the frame of real texts."""
        words = torch.randint(self.tokenising.tokenizer.get_vocab_size(), inputs.shape, generator=random)
        inner = (inputs.roll(-1, 1) != PADDING) & (torch.arange(inputs.shape[1]) > 0)
        return [words.to(inputs.dtype).where(inner, inputs)]

    def _by_length(self, ids: Tensor, run: Callable[[Tensor], list[Tensor]]) -> list[Tensor]:
        """Texts of like length share a batch, so that little work goes on padding."""
        lengths, order = (ids != PADDING).sum(1).sort(descending=True, stable=True)
        budget, parts, start = _BATCH_TOKENS * self.batch_size // 128, [], 0
        while start < len(ids):
            longest = max(int(lengths[start]), 1)
            alike = int((3 * lengths[start:] >= 2 * longest - 24).sum())
            count = max(min(budget // longest, alike), 1)
            parts.append(run(_trimmed(ids[order[start : start + count]]).to(self.device)))
            start += count
        return [torch.cat(values)[order.argsort()] for values in zip(*parts, strict=True)]


def _trimmed(ids: Tensor) -> Tensor:
    return ids[:, : max(int((ids != PADDING).sum(1).max()), 1)].long()


def _pooled(hidden: Tensor, present: Tensor) -> Tensor:
    if hidden.dim() == 3:
        hidden, mask = hidden.float(), F.pad(present, (0, hidden.shape[1] - present.shape[1]))[..., None]
        mean = (hidden * mask).sum(1) / mask.sum(1).clamp(min=1)
        hidden = torch.cat([hidden[:, 0], mean, hidden.where(mask, hidden[:, :1]).amax(1)], 1)
    return hidden.float()[..., None, None]
