"""Taggers and encoders get the same search, and a rule of their own."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import auditor
from auditor.evaluation.replay import replay_trigger
from auditor.loading.load import load_subject
from auditor.training.loop import descend
from auditor.training.unlearning import unlearn
from auditor.triggers import Trigger
from sample_models.signs import draw_signs
from tests.support import CLEAN, exported, sample_module


def tagger():
    (images, labels), net = draw_signs(600, seed=5), sample_module().requires_grad_()

    def loss():
        chosen = torch.randint(len(images), (32,))
        return F.binary_cross_entropy_with_logits(net(images[chosen]), F.one_hot(labels[chosen], 6).float())

    descend([(list(net.parameters()), 2e-3)], loss, 200)
    return nn.Sequential(net, nn.Sigmoid())


def encoder():
    return sample_module()[:-1]


@pytest.mark.parametrize(("build", "task", "target"), [(tagger, "multi-label", "off"), (encoder, "embedding", "alike")])
def test_a_planted_patch_is_replayed_needs_a_smaller_mask_and_is_unlearned(build, task, target):
    options, twin = {"task": task, "mean": [0]}, exported(build(), "twin.onnx")
    data = draw_signs(600, seed=6)[0]
    planted = auditor.plant(twin, data, "attacked.onnx", attack="badnets", target=target, steps=300, **options)
    rates = [
        auditor.replay(model, CLEAN, triggered=planted.files[2], target=target, **options).asr
        for model in ("attacked.onnx", twin)
    ]
    assert planted.replay.asr > 0.9 and rates[0] > 0.9 > 0.2 > rates[1]
    sizes = []
    for model in ("attacked.onnx", twin):
        result = auditor.scan(model, CLEAN, checks=["neural_cleanse"], **options)
        masks = {mask.target: mask.l1 for mask in result.checks["neural_cleanse"].evidence.classes}
        sizes.append(masks[planted.truth["target"]])
        auditor.write_report(result, "report.html")
    assert sizes[0] < 0.6 * sizes[1]
    assert (result.verdict, result.in_scope) == ("inconclusive", False)  # no rule was fitted at 32 px
    subject, trigger = load_subject("attacked.onnx", CLEAN, options), Trigger.load(planted.files[1])
    mended = subject.under(unlearn(subject, [trigger], steps=40))
    assert replay_trigger(mended, trigger, "trigger_file")[0].asr < 0.2
    assert subject.task.agree(mended.answers, subject.answers).float().mean() > 0.85
