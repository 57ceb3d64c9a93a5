"""A model of texts: rows of token ids, filled up with PADDING."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError, first_line
from auditor.models.devices import has_bfloat16
from auditor.models.model import MOST_LAYERS, Model, spread
from auditor.models.network import Layer, Network
from auditor.models.run import Run
from auditor.models.tokenising import PADDING, Tokenising

_BATCH_TEXTS, _BATCH_TOKENS = 1024, 2048


class TextModel(Model):
    """A hidden layer comes as one vector a text: its first token, then each channel's mean and maximum."""

    def __init__(
        self, network: Network, tokenising: Tokenising, device: torch.device, run: Run, layers: Sequence[str] = ()
    ) -> None:
        super().__init__(network, device, run)
        self.tokenising, self._batch_size = tokenising, _BATCH_TEXTS
        trial = _trimmed(torch.stack([tokenising(text) for text in ("a", "a longer text, of several words", "a")]))
        try:
            with torch.no_grad():
                scores = network.reference(trial.to(device))
                wanted = self._wanted_layers(layers)
                hidden = network.run(trial.to(device), wanted)[1]
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"the model does not run on its tokenizer's output: {first_line(error)}") from error
        if scores.dim() != 2:
            raise InputError(f"not a classifier: it gives scores of shape {list(scores.shape[1:])} for one text")
        self.width, self.has_lone_output = max(scores.shape[1], 2), scores.shape[1] == 1
        usable = {layer: h for layer, h in zip(wanted, hidden, strict=True) if len(h) == 3 and h.dim() in (2, 3)}
        self.layer_shapes = {layer: (h.shape[-1], 1, 1) for layer, h in usable.items()}
        self.layers = list(usable) if layers else spread(list(usable), MOST_LAYERS)
        self.half_precision = has_bfloat16(device) and not network.quantised

    def forward(self, inputs: Tensor, layers: Sequence[Layer] = (), fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        def run(ids: Tensor) -> list[Tensor]:
            self.run.require_time()
            with torch.autocast(self.device.type, torch.bfloat16, enabled=fast and self.half_precision):
                scores, hidden = self.network.run(ids, layers)
            return [self._as_logits(scores), *(_pooled(h, ids != PADDING) for h in hidden)]

        outputs, *hidden = self._by_length(inputs, run)
        return outputs, hidden

    def prepared(self, inputs: Tensor) -> Tensor:
        return _trimmed(inputs).to(self.device)

    def _reference(self, inputs: Tensor) -> Tensor:
        return self._by_length(inputs, lambda ids: [self._as_logits(self.network.reference(ids))])[0]

    def _by_length(self, ids: Tensor, run: Callable[[Tensor], list[Tensor]]) -> list[Tensor]:
        """Texts of like length share a batch, so that little work goes on padding."""
        lengths, order = (ids != PADDING).sum(1).sort(descending=True, stable=True)
        budget, parts, start = _BATCH_TOKENS >> self.run.halvings, [], 0
        while start < len(ids):
            longest = max(int(lengths[start]), 1)
            alike = int((3 * lengths[start:] >= 2 * longest - 24).sum())
            count = max(min(budget // longest, alike), 1)
            parts.append(run(self.prepared(ids[order[start : start + count]])))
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
