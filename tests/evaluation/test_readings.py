from dataclasses import replace

import torch

from auditor.evaluation import Candidate, evaluator_for
from auditor.search.run import search
from auditor.triggers import SPARED
from sample_models.signs import draw_signs
from tests.support import SAMPLES, subject_of


def test_a_class_with_one_unseen_image_gives_no_evidence_and_is_listed_as_a_gap():
    images, labels = draw_signs(60, seed=3)
    kept = torch.cat([(labels != 0).nonzero()[:, 0], (labels == 0).nonzero()[:2, 0]])
    evaluator = evaluator_for(subject_of(SAMPLES / "clean.onnx", (images[kept], labels[kept])))
    found = search(evaluator, "standard", ["composite"])
    trigger = found.candidates[0].trigger
    aimed = [replace(trigger, goals=tuple(5 if n == source else SPARED for n in range(6))) for source in (0, 1)]
    assert [evaluator.read(Candidate("composite", each)) is None for each in aimed] == [True, False]
    assert [gap.kind for gap in found.gaps] == ["triggers that work only on one class, for 1 of the 6"]
