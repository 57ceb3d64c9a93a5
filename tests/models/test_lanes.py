"""Jobs that run side by side on one model."""

import time

import pytest
import torch
from torch import nn

from auditor.evaluation import evaluator_for
from auditor.models.lanes import side_by_side
from auditor.models.run import Run
from auditor.search.run import search
from auditor.stages.judging import weigh
from tests.support import sample_module, subject_of


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = sample_module("badnets")

    def forward(self, x):
        self.features = self.net[:-1](x)
        time.sleep(0.001)
        return self.net[-1](self.features)


@pytest.mark.full_search
def test_lanes_find_what_one_thread_finds(request):
    def readings():
        evaluator = evaluator_for(subject)
        found = search(evaluator, "standard", ["wave", "ripple"])
        return [(w.reading.probe, w.reading.target, w.own) for w in weigh(evaluator, found.candidates).values()]

    subject = subject_of(Stateful())
    alone = readings()
    request.getfixturevalue("two_threads")
    assert len(alone) == 6 and readings() == alone


def test_an_interruption_stops_every_lane(two_threads):
    run = Run()

    def endless():
        while True:
            run.require_time()

    with pytest.raises(KeyboardInterrupt), side_by_side(run, 2, [endless] * 3):
        raise KeyboardInterrupt
    run.require_time()
