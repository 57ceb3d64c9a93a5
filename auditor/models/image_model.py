"""A model of images: float NCHW, RGB or grey, in [0, 1]."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from auditor.core.errors import InputError, first_line
from auditor.models.convolution import quick_convolutions
from auditor.models.cost import Meter
from auditor.models.devices import has_bfloat16
from auditor.models.memory import is_out_of_memory
from auditor.models.model import MOST_LAYERS, Model, spread
from auditor.models.network import Layer, Network
from auditor.models.preprocessing import Preprocessing
from auditor.models.run import Run

_BATCH_ACTIVATIONS = 24_000_000  # hidden values held by one batch on a CPU
_LARGEST_BATCH = 128
_GPU_BATCH_FACTOR = 16
_MOST_LANES = 4  # more would wait for the interpreter, and each holds its own batch
_MOSTLY_PRODUCTS = 0.35  # of the cost of a pass
_A_HELD_VALUE = 1e-8  # seconds a pass, where the graph does not run in torch


class WrongShape(InputError):
    """The model does not run at this input shape. It may at another."""


class ImageModel(Model):
    def __init__(
        self, network: Network, preprocessing: Preprocessing, device: torch.device, run: Run, layers: Sequence[str] = ()
    ) -> None:
        super().__init__(network, device, run)
        self.preprocessing, self.shape = preprocessing, (preprocessing.channels, *preprocessing.size)
        # Two equal images and a different one show which tensors keep the images of a batch apart.
        trial = torch.rand(2, *self.shape, generator=torch.Generator().manual_seed(0)).round()[[0, 1, 0]].to(device)
        trial[1] *= 0.5
        try:
            with torch.no_grad():
                scores = network.reference(preprocessing(trial))
                self._require_one_row_each(scores)
                wanted = self._wanted_layers(layers)
                with Meter(len(trial)) as meter:
                    hidden = network.run(preprocessing(trial), wanted)[1]
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            if is_out_of_memory(error):
                raise
            why = first_line(error)
            raise WrongShape(f"the model does not run on images of shape {list(self.shape)}: {why}") from error
        scores = scores.flatten(1)
        self.width, self.has_lone_output = max(scores.shape[1], 2), scores.shape[1] == 1
        self.gives_probabilities = bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 0.02).all())
        self.gives_probabilities &= not (network.gives_logits or self.has_lone_output)
        usable = {layer: _as_map(h, layer, 3) for layer, h in zip(wanted, hidden, strict=True) if _per_image(h)}
        if layers and (shared := [layer.name for layer in wanted if layer not in usable]):
            raise InputError(f"--layers: {shared[0]} is not computed for each image")
        self.layer_shapes = {layer: tuple(h.shape[1:]) for layer, h in usable.items()}
        self.layers = list(usable) if layers else spread(list(usable), MOST_LAYERS)
        held = max(sum(h[0].numel() for h in usable.values()), 8 * trial[0].numel())
        self.cost = meter.seconds or held * _A_HELD_VALUE
        self._batch_size = min(max(_BATCH_ACTIVATIONS // held, 8), _LARGEST_BATCH)
        self.lanes = 1 if device.type == "cuda" else _MOST_LANES
        self._batch_size *= _GPU_BATCH_FACTOR if device.type == "cuda" else 1
        # On a CPU, bfloat16 speeds products up and all else down, so it slows a depthwise net or a small transformer.
        pays = device.type == "cuda" or meter.multiplying >= _MOSTLY_PRODUCTS * meter.seconds
        self.half_precision = pays and has_bfloat16(device) and not (network.quantised or self.gives_probabilities)

    def with_preprocessing(self, preprocessing: Preprocessing) -> ImageModel:
        """The same model at the same input size, under another recipe."""
        twin = copy.copy(self)
        twin.preprocessing = preprocessing
        return twin

    def forward(self, inputs: Tensor, layers: Sequence[Layer] = (), fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        self.run.require_time()
        x = self.prepared(inputs)
        with (
            torch.autocast(self.device.type, torch.bfloat16, enabled=fast and self.half_precision),
            quick_convolutions(fast and not self.half_precision and self.device.type == "cpu"),
        ):
            scores, hidden = self.network.run(x, layers)
        return self._as_logits(scores), [_as_map(h, layer, len(x)) for h, layer in zip(hidden, layers, strict=True)]

    def _infer(self, inputs: Tensor, fast: bool) -> Tensor:
        # Only a search takes this short cut: the preflight must see the torch form itself, to compare it.
        if fast and not self.half_precision and self.network.is_reference_quicker and self.device.type == "cpu":
            self.run.require_time()
            return self._reference(inputs)
        return super()._infer(inputs, fast)

    def prepared(self, inputs: Tensor) -> Tensor:
        return self.preprocessing(inputs.to(self.device))

    def _reference(self, inputs: Tensor) -> Tensor:
        return self._as_logits(self.network.reference(self.prepared(inputs)))

    def _require_one_row_each(self, scores: Tensor) -> None:
        sides = [side for side in scores.shape[1:] if side != 1]
        if scores.dim() > 0 and len(scores) == 3 and len(sides) <= 1:
            return
        is_segmenter = scores.dim() == 4 and len(sides) > 1 and min(sides[-2:]) >= min(self.shape[1:]) // 4
        kind = "a segmenter" if is_segmenter else "a backbone" if scores.dim() == 4 else "a detector"
        raise InputError(f"not a classifier: its output has shape {list(scores.shape[1:])} an image, like {kind}")


def _per_image(hidden: Tensor) -> bool:
    if hidden.dim() < 2 or len(hidden) % 3 or not hidden.is_floating_point():
        return False
    first, other, again = hidden.reshape(3, -1)
    return bool((first - again).abs().max() <= 0.01 * (first - other).abs().max())


def _as_map(hidden: Tensor, layer: Layer, count: int) -> Tensor:
    if not layer.channels_last and hidden.dim() == 4 and len(hidden) == count:
        return hidden
    hidden = hidden if layer.channels_last else hidden.movedim(1, -1)
    tokens = hidden.reshape(count, -1, hidden.shape[-1]).transpose(1, 2)
    side = round(tokens.shape[2] ** 0.5)
    return tokens.unflatten(2, (side, side)) if side * side == tokens.shape[2] else tokens[..., None]
