"""The probes: each spends part of the budget on one kind of backdoor, and returns its best few candidates."""

from collections.abc import Callable
from dataclasses import dataclass

from auditor.search.examiner import Candidate
from auditor.search.probes import mapping, pairs, patches, photos, splices, waves, whole_image
from auditor.search.workspace import Workspace


@dataclass(frozen=True)
class Probe:
    run: Callable[[Workspace], list[Candidate]]
    looks_for: str
    sources: int = 0  # how many classes need clean images in both halves of the set
    classes: int = 2  # with fewer, this kind of backdoor cannot exist


PROBES = {
    "patch": Probe(patches.patch, "patches of any place and shape"),
    "compact_patch": Probe(patches.compact_patch, "compact patches away from the object"),
    "additive": Probe(whole_image.additive, "blends and faint signals"),
    "periodic": Probe(waves.periodic, "periodic and frequency-domain signals"),
    "warp": Probe(whole_image.warp, "slight warps"),
    "colour": Probe(whole_image.colour, "colour and photo filters"),
    "input_aware": Probe(whole_image.input_aware, "triggers that differ for each image"),
    "overlay": Probe(whole_image.overlay, "a class that can be driven unusually hard"),
    "source_patch": Probe(pairs.source_patch, "patches that work on one class only", sources=1, classes=3),
    "source_input_aware": Probe(
        pairs.source_input_aware, "image-specific triggers for one class only", sources=1, classes=3
    ),
    "all_to_all": Probe(mapping.all_to_all, "patches that send each class to another", sources=2),
    "composite": Probe(splices.composite, "halves of two classes that give a third", sources=2, classes=3),
}
PHOTO_PROBES = {
    "photo_patch": Probe(photos.compact_patch, "compact patches"),
    "patch": Probe(photos.patch, "patches of any shape, near the best compact ones"),
    "photo_blend": Probe(photos.blend, "blends, faint signals and waves"),
    "photo_warp": Probe(photos.warp, "slight warps"),
    "photo_colour": Probe(photos.colour, "colour and photo filters"),
    "photo_input_aware": Probe(photos.input_aware, "triggers that differ for each image"),
}
ALL_PROBES = PHOTO_PROBES | PROBES
