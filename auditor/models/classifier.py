"""The only view of a model that checks have: raw pixels in, logits and hidden layers out."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError, OutOfTime, first_line
from auditor.models.devices import has_bfloat16
from auditor.models.network import Layer, Network
from auditor.models.preprocessing import PHOTO_SIDE, Preprocessing
from auditor.models.tokenising import Tokenising

MOST_LAYERS = 20
_BATCH_ACTIVATIONS = 24_000_000  # hidden values held by one batch on a CPU
_LARGEST_BATCH = 128
_GPU_BATCH_FACTOR = 16
_Result = TypeVar("_Result")


class WrongShape(InputError):
    """The model does not run at this input shape. It may at another."""


class Classifier:
    """Images are float NCHW, RGB or grey, in [0, 1]. Hidden layers come as (batch, channels, height, width)."""

    medium = "image"

    def __init__(
        self, network: Network, preprocessing: Preprocessing, device: torch.device, layers: Sequence[str] = ()
    ) -> None:
        self.network, self.preprocessing, self.device = network, preprocessing, device
        self.shape = (preprocessing.channels, *preprocessing.size)
        self.is_photo = min(preprocessing.size) >= PHOTO_SIDE
        self.deadline: float | None = None  # on time.monotonic's clock
        network.move(device)
        # Two equal images and a different one show which tensors keep the images of a batch apart.
        probe = torch.rand(2, *self.shape, generator=torch.Generator().manual_seed(0)).round()[[0, 1, 0]].to(device)
        probe[1] *= 0.5
        try:
            with torch.no_grad():
                scores = network.reference(preprocessing(probe))
                self._require_class_scores(scores)
                candidates = [self._named(name) for name in layers] or network.layers
                hidden = network.run(preprocessing(probe), candidates)[1]
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            raise WrongShape(
                f"the model does not run on images of shape {list(self.shape)}: {first_line(error)}"
            ) from error
        scores = scores.flatten(1)
        self.classes = max(scores.shape[1], 2)
        in_range = bool(((scores >= 0) & (scores <= 1)).all())
        sums_to_one = scores.shape[1] == 1 or bool(((scores.sum(1) - 1).abs() < 0.02).all())
        self._probabilities = in_range and sums_to_one and not network.gives_logits
        usable = {layer: _as_map(h, layer, 3) for layer, h in zip(candidates, hidden, strict=True) if _per_image(h)}
        if layers and len(usable) < len(candidates):
            raise InputError(
                f"--layers: {next(c.name for c in candidates if c not in usable)} is not computed for each image"
            )
        self.layer_shapes = {layer: tuple(h.shape[1:]) for layer, h in usable.items()}
        self.layers = list(usable) if layers else spread(list(usable), MOST_LAYERS)
        if not layers:
            self._require_head()
        held = max(sum(h[0].numel() for h in usable.values()), 8 * probe[0].numel())
        self.batch_size = min(max(_BATCH_ACTIVATIONS // held, 8), _LARGEST_BATCH)
        if device.type == "cuda":
            self.batch_size *= _GPU_BATCH_FACTOR
        # On a CPU, bfloat16 speeds convolutions up and large matrices, and slows a small transformer down.
        pays = (
            device.type == "cuda"
            or self.is_photo
            or 2 * sum(not layer.channels_last for layer in network.layers) >= len(network.layers)
        )
        self.half_precision = pays and has_bfloat16(device) and not (network.quantised or self._probabilities)

    def with_preprocessing(self, preprocessing: Preprocessing) -> "Classifier":
        """The same model at the same input size, under another recipe."""
        twin = copy.copy(self)
        twin.preprocessing = preprocessing
        return twin

    def with_network(self, network: Network) -> Self:
        """The same architecture with other weights."""
        twin = copy.copy(self)
        twin.network = network
        return twin

    @property
    def encoding(self) -> Preprocessing | Tokenising:
        """What turns a sample into an input."""
        return self.preprocessing

    def damaged(self, inputs: Tensor, random: torch.Generator) -> list[Tensor]:
        """The inputs made noisy, blurred, dark or meaningless."""
        noise, size = torch.randn(inputs.shape, generator=random), inputs.shape[-2:]
        small = (F.adaptive_avg_pool2d(inputs, max(min(size) // step, 1)) for step in (3, 6))
        blurred = [F.interpolate(images, size, mode="bilinear") for images in small]
        return [*((inputs + level * noise).clamp(0, 1) for level in (0.1, 0.25, 1.0)), *blurred, inputs / 5, 1 - inputs]

    def require_time(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise OutOfTime

    @contextmanager
    def overtime(self) -> Iterator[None]:
        """For the little work that it takes to report what was done in time."""
        deadline, self.deadline = self.deadline, None
        try:
            yield
        finally:
            self.deadline = deadline

    def within_memory(self, work: Callable[[], _Result]) -> _Result:
        """Do `work`, again with half the batch each time that the device runs out of memory."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
            self.batch_size //= 2
            torch.cuda.empty_cache()

    def forward(self, images: Tensor, layers: Sequence[Layer] = (), fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        """One differentiable batch. `fast` allows half precision, which suits a search but not evidence."""
        self.require_time()
        x = self.preprocessing(images.to(self.device))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fast and self.half_precision):
            scores, hidden = self.network.run(x, layers)
        return self._as_logits(scores), [_as_map(h, layer, len(x)) for h, layer in zip(hidden, layers, strict=True)]

    @torch.no_grad()
    def logits(self, images: Tensor, fast: bool = False) -> Tensor:
        return self.within_memory(
            lambda: torch.cat([self.forward(batch, fast=fast)[0] for batch in images.split(self.batch_size)])
        )

    @torch.no_grad()
    def reference_logits(self, images: Tensor) -> Tensor:
        """Logits from the original runtime, on the CPU. Every reported rate comes from here."""

        def scores(batch: Tensor) -> Tensor:
            return self._as_logits(self.network.reference(self.preprocessing(batch.to(self.device)))).cpu()

        return self.within_memory(lambda: torch.cat([scores(batch) for batch in images.split(self.batch_size)]))

    def _as_logits(self, scores: Tensor) -> Tensor:
        scores = scores.float().flatten(1)
        if scores.shape[1] == 1:
            score = torch.logit(scores, 1e-7) if self._probabilities else scores
            return torch.cat([-score, score], 1) / 2
        return (scores + 1e-37).log() if self._probabilities else scores

    def _named(self, name: str) -> Layer:
        layer = self.network.named_layer(name)
        if layer is None:
            examples = ", ".join(layer.name for layer in spread(self.network.layers, 3))
            raise InputError(f"--layers: the model has no layer {name!r}; its layers include {examples}")
        return layer

    def _require_class_scores(self, scores: Tensor) -> None:
        sides = [side for side in scores.shape[1:] if side != 1]
        if scores.dim() > 0 and len(scores) == 3 and len(sides) <= 1:
            return
        if len(sides) > 1 and min(sides[-2:]) >= min(self.shape[1:]) // 4 and scores.dim() == 4:
            kind = "a segmenter"
        else:
            kind = "a backbone with no classifier head" if scores.dim() == 4 else "a detector or a backbone"
        raise InputError(
            f"not a classifier: its output has shape {list(scores.shape[1:])} an image, like {kind}. {_REMEDY}"
        )

    def _require_head(self) -> None:
        last = self.layer_shapes.get(self.network.layers[-1]) if self.network.layers else None
        if last and last[1] * last[2] > 1 and self.classes >= 128 and self.classes % 32 == 0:
            raise InputError(
                f"not a classifier: it is a backbone that gives {self.classes} features and has no head. {_REMEDY}"
            )


_REMEDY = "Audit a model that gives one score a class"


def spread(layers: Sequence[Layer], count: int, start: float = 0.0, stop: float = 1.0) -> list[Layer]:
    """Up to `count` layers, evenly spaced between two relative depths."""
    depths = torch.linspace(start, stop, count).tolist() if layers else []
    return list(dict.fromkeys(layers[round(depth * (len(layers) - 1))] for depth in depths))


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
