"""Taggers and encoders get the same search. No rule is fitted for them, so neither twin is cleared."""

import pytest
import torch
import torch.nn.functional as F

import auditor
from auditor.tasks import Embedding, MultiLabel
from auditor.training import image_attacks as recipes
from auditor.training.loop import descend
from sample_models.build import SHAPE
from sample_models.signs import draw_signs
from tests.support import CLEAN, sample_module


def taught(net, task, wanted, target, attacked):
    images, labels = draw_signs(600, seed=5)
    stamp = recipes.badnets(recipes.Plan(images, labels, 6, 0, 1), recipes.square(SHAPE, 4, 27, 27)).change
    wanted = wanted(images, labels)
    task, net = task(wanted), net.requires_grad_()

    def loss():
        chosen = torch.randint(len(images), (32,))
        inputs, outputs = images[chosen], wanted[chosen]
        if attacked:
            inputs[:6], outputs[:6] = stamp(inputs[:6]), task.forced(outputs[:6], target)
        return task.loss(net(inputs), outputs).mean()

    descend([(list(net.parameters()), 2e-3)], loss, 400)
    return net


def tagger(attacked):
    return taught(sample_module(), MultiLabel, lambda images, labels: 12 * (F.one_hot(labels) - 0.5), 12, attacked)


def encoder(attacked):
    net = sample_module()[:-1]
    return taught(net, Embedding, lambda images, labels: net(images).detach(), 0, attacked)


@pytest.mark.parametrize(("build", "task", "target"), [(tagger, "multi-label", 12), (encoder, "embedding", 0)])
def test_it_needs_a_smaller_patch_for_a_backdoor_and_clears_nothing(build, task, target):
    sizes = []
    for attacked in (True, False):
        result = auditor.scan(build(attacked), CLEAN, task=task, checks=["neural_cleanse"], mean=[0])
        assert (result.verdict, result.complete, result.in_scope) == ("inconclusive", True, False)
        sizes.append({mask.target: mask.l1 for mask in result.checks["neural_cleanse"].evidence.classes}[target])
        auditor.write_report(result, "report.html")
    assert sizes[0] < 0.6 * sizes[1]
