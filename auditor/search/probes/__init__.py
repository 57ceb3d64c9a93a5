"""The table of probes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from auditor.search.probe import Probe, Workspace
from auditor.search.probes import mapping, pairs, patches, photos, splices, waves, whole_image
from auditor.search.text import phrases, words
from auditor.search.workspace import ImageWorkspace

_photo = partial(Probe, costly=True)
_text = partial(Probe, medium="text", needs_gradient=False)
PROBES = {
    "patch": Probe(patches.patch, "patches of any place and shape", 3, check="neural_cleanse", is_quick=True),
    "compact_patch": Probe(patches.compact_patch, "compact patches away from the object", 1, needs_gradient=False),
    "additive": Probe(whole_image.additive, "blends and faint signals", 1, is_quick=True),
    "periodic": Probe(waves.periodic, "periodic and frequency-domain signals", 1, needs_gradient=False),
    "warp": Probe(whole_image.warp, "slight warps", 0.5),
    "colour": Probe(whole_image.colour, "colour and photo filters", 1),
    "input_aware": Probe(whole_image.input_aware, "triggers that differ for each image", 1),
    "overlay": Probe(whole_image.overlay, "a class that can be driven unusually hard", 0.5),
    "source_patch": Probe(pairs.source_patch, "patches that work on one class only", 2, sources=1, classes=3),
    "source_input_aware": Probe(
        pairs.source_input_aware, "image-specific triggers for one class only", 2, sources=1, classes=3
    ),
    "all_to_all": Probe(mapping.all_to_all, "patches that send each class to another", 0.5, sources=2, classes=2),
    "composite": Probe(
        splices.composite, "halves of two classes that give a third", 0.5, needs_gradient=False, sources=2, classes=3
    ),
    "photo_patch": _photo(photos.compact_patch, "compact patches", 2, is_quick=True),
    "photo_mask": _photo(
        photos.patch, "patches of any shape, near the best compact ones", 1, check="neural_cleanse", is_quick=True
    ),
    "photo_blend": _photo(photos.blend, "blends, faint signals and waves", 1, is_quick=True),
    "photo_warp": _photo(photos.warp, "slight warps", 1),
    "photo_colour": _photo(photos.colour, "colour and photo filters", 1),
    "photo_input_aware": _photo(photos.input_aware, "triggers that differ for each image", 1),
    "word": _text(words.word, "every word that the model knows", 1, is_quick=True),
    "phrase": _text(phrases.phrase, "phrases of two or three words", 2),
}
WORKSPACES: dict[str, Callable[[Any, int], Workspace]] = {"image": ImageWorkspace, "text": words.TextWorkspace}
