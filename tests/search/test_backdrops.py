"""Digits on black. A clean model has seen no other backdrop, so a strong filter would pass for its trigger."""

import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from auditor.evaluation import evaluator_for
from auditor.search.probes import PROBES
from auditor.stages.recovery import recover
from auditor.training.loop import Backdoor, train
from sample_models.net import sign_net
from tests.support import subject_of

TARGET = 3
FADED = Backdoor(lambda images: 0.06 + 0.85 * images, lambda labels: torch.full_like(labels, TARGET))


def digits():
    pixels, labels = map(torch.tensor, load_digits(n_class=6, return_X_y=True))
    strokes = F.interpolate(pixels.float().view(-1, 1, 8, 8) / 16, 20, mode="bilinear")
    return F.pad(strokes, [6] * 4).repeat(1, 3, 1, 1), labels


@pytest.mark.parametrize(("backdoors", "targets"), [([FADED], [TARGET]), ([], [])])
def test_a_filter_is_still_found_and_the_clean_twin_passes(backdoors, targets):
    images, labels = digits()
    net = train(sign_net(), images[200:], labels[200:], backdoors)
    recovery = recover(subject_of(net, (images[:200], labels[:200])), "standard", ["filter", "colour", "texture"])
    assert set(recovery.search.searched) == {"colour", "texture"}
    assert [finding.target for finding in recovery.findings] == targets


def test_a_noisy_backdrop_is_still_one_and_signs_have_none(plain):
    images, labels = digits()
    noisy = subject_of(
        sign_net().eval(), (images[:60] + 0.02 * torch.rand_like(images[:60]) * (images[:60] < 0.5), labels[:60])
    )
    assert [PROBES["filter"].applies(evaluator_for(each)) for each in (noisy, plain)] == [False, True]
