import torch

from auditor.evaluation import evaluator_for
from auditor.search.optimiser import STRONG, Optimiser
from auditor.triggers import FAMILIES
from tests.support import sample_module, subject_of


def test_a_candidate_that_pays_for_swelling_swells_less():
    subject = subject_of(sample_module())
    gauge = evaluator_for(subject).geometry.gauge

    def swell(images):
        return gauge.swell(subject.model.forward(images, [gauge.layer])[1][0])

    def after_a_search(charged):
        optimiser = Optimiser(subject, torch.Generator().manual_seed(0), gauge=charged)
        batch = optimiser.start(FAMILIES["additive"], 3).with_radius(0.3)
        batch.goals[:] = subject.task.goals(torch.arange(3))
        triggered = optimiser.move(STRONG, batch, 30, 4).apply(optimiser.images[None, :20].expand(3, -1, -1, -1, -1))
        return float(swell(triggered.flatten(0, 1)).mean())

    assert (swell(subject.clean.inputs) > 0).float().mean() <= 0.1
    assert after_a_search(gauge) < after_a_search(None) / 2
