"""The table of probes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from auditor.search.image_kinds import has_fine_tune_size, withstands_filters
from auditor.search.probe import Probe, Workspace
from auditor.search.probes import mapping, pairs, patches, splices, whole_image
from auditor.search.text import moved, phrases, words
from auditor.search.workspace import ImageWorkspace

_rare = partial(Probe, is_rare=True)
_forward = partial(Probe, needs_gradient=False)
_text = partial(Probe, medium="text", needs_gradient=False)
PROBES = {
    "compact_patch": _forward(patches.compact_patch, "compact patches and stickers", 5, is_quick=True),
    "patch": Probe(
        patches.patch, "patches of any place and shape", 3, check="neural_cleanse", is_quick=True, shrinks=True
    ),
    "texture": _forward(whole_image.texture, "blended pictures", 1.2, is_quick=True),
    # On smaller images, other probes cover these two.
    "reflection": _forward(whole_image.reflection, "soft pictures and reflections", 0.9, suits=has_fine_tune_size),
    "ink": _forward(whole_image.ink, "dots, lines and logos", 0.9, suits=has_fine_tune_size),
    "additive": _rare(whole_image.additive, "faint noise", 1.5, is_quick=True, shrinks=True),
    "wave": _forward(whole_image.wave, "waves", 0.7),
    "periodic": _rare(whole_image.periodic, "frequency-domain signals", 1, shrinks=True),
    "ripple": Probe(whole_image.ripple, "fine warps", 0.4),
    "warp": _rare(whole_image.warp, "smooth warps", 0.8),
    "filter": _forward(whole_image.photo_filter, "photo filters", 0.9, suits=withstands_filters),
    "colour": _rare(whole_image.colour, "changes of colour", 1, shrinks=True),
    "input_aware": _rare(whole_image.input_aware, "triggers that differ for each image", 2.5),
    "source_patch": Probe(pairs.source_patch, "patches that work on one class only", 5, sources=1, classes=3),
    "source_input_aware": _rare(
        pairs.source_input_aware, "image-specific triggers for one class only", 4, sources=1, classes=3
    ),
    "all_to_all": Probe(mapping.all_to_all, "patches that send each class to another", 1, sources=2, classes=2),
    "composite": _rare(
        splices.composite, "halves of two classes that give a third", 0.5, needs_gradient=False, sources=2, classes=3
    ),
    "word": _text(words.word, "every word that the model knows", 1, is_quick=True),
    "phrase": _text(phrases.phrase, "phrases of two or three words", 2),
    "moved": _text(moved.moved, "words and phrases that the base does not obey", 1, is_quick=True, needs_base=True),
}
WORKSPACES: dict[str, Callable[[Any, int], Workspace]] = {"image": ImageWorkspace, "text": words.TextWorkspace}
