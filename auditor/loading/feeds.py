"""The ways in which a network might be fed, likeliest first: one function a modality."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from auditor.data.images import Unreadable
from auditor.data.modalities import Images, Modality, Texts
from auditor.data.samples import SampleSet
from auditor.loading.recipes import geometries, recipes
from auditor.models.image_model import ImageModel, WrongShape
from auditor.models.model import Model
from auditor.models.network import Network
from auditor.models.preprocessing import Hints
from auditor.models.run import Run
from auditor.models.text_model import TextModel

_SURVEYED = 32
_USUAL_FORM = (224, 224), False


@dataclass(frozen=True, eq=False)
class Feed:
    model: Model
    modality: Modality


# Each list shares one input size, and differs in the recipe.
Feeds = Callable[[Network, SampleSet | None, Hints, torch.device, Run, Sequence[str]], Iterator[list[Feed]]]


def _image_feeds(
    network: Network, samples: SampleSet | None, given: Hints, device: torch.device, run: Run, layers: Sequence[str]
) -> Iterator[list[Feed]]:
    refusals, shapes = [], geometries(given, network.hints, *_commonest_form(samples))
    for geometry in shapes:
        candidates = recipes(geometry, given, network.hints)
        try:
            model = ImageModel(network, candidates[0], device, run, layers)
        except WrongShape as error:
            refusals.append(error)
        else:
            yield [Feed(model.with_preprocessing(recipe), Images(recipe)) for recipe in candidates]
    if len(refusals) == len(shapes):
        raise refusals[0]


def _text_feeds(
    network: Network, samples: SampleSet | None, given: Hints, device: torch.device, run: Run, layers: Sequence[str]
) -> Iterator[list[Feed]]:
    tokenising = network.tokenising
    assert tokenising is not None
    yield [Feed(TextModel(network, tokenising, device, run, layers), Texts(tokenising))]


def _commonest_form(samples: SampleSet | None) -> tuple[tuple[int, int], bool]:
    """The images' size, and whether they are grey."""
    forms = []
    for sample in samples.samples[:: max(len(samples.samples) // _SURVEYED, 1)] if samples else ():
        with contextlib.suppress(Unreadable):
            image = sample.read()
            forms.append(((image.height, image.width), image.mode == "L"))
    return Counter(forms).most_common(1)[0][0] if forms else _USUAL_FORM


MEDIA: dict[str, tuple[type[Modality], Feeds]] = {"image": (Images, _image_feeds), "text": (Texts, _text_feeds)}
