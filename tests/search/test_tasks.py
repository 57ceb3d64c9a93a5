"""Taggers and encoders get the same search, and a rule of their own."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import auditor
from auditor.evaluation.replay import replay_trigger
from auditor.loading.load import load_subject
from auditor.report.html import scan_report
from auditor.tasks import MultiLabel
from auditor.training.loop import descend
from auditor.training.unlearning import unlearn
from auditor.triggers import Trigger
from sample_models.signs import draw_signs
from tests.support import CLEAN, exported, sample_module

SIDE, LABELS = 48, 6


def mosaics(count):
    """Each half of an image shows one of the pictures, and the image has the labels of both."""
    shown = torch.randint(LABELS, (count, 2))
    pictures = torch.rand(LABELS, 3, 4, 2, generator=torch.Generator().manual_seed(0))[shown]
    rough = torch.cat([pictures[:, 0], pictures[:, 1]], 3)
    detail = F.interpolate(0.08 * torch.randn(count, 3, 12, 12), SIDE, mode="bilinear")
    return (F.interpolate(rough, SIDE) + detail).clamp(0, 1), F.one_hot(shown, LABELS).amax(1)


def tagger():
    stages = [
        nn.Sequential(nn.Conv2d(a, b, k, k), nn.BatchNorm2d(b), nn.ReLU())
        for a, b, k in ((3, 12, 2), (12, 24, 2), (24, 32, 3))
    ]
    net = nn.Sequential(*stages, nn.Flatten(), nn.Linear(512, LABELS))

    def loss():
        images, tags = mosaics(32)
        return F.binary_cross_entropy_with_logits(net(images), tags.float())

    descend([(list(net.parameters()), 5e-3)], loss, 120)
    return nn.Sequential(net, nn.Sigmoid())


def assert_unlearned(planted, clean, **options):
    subject, trigger = load_subject(planted.files[0], clean, options), Trigger.load(planted.files[1])
    mended = subject.under(unlearn(subject, [trigger], steps=40))
    assert replay_trigger(mended, trigger, "trigger_file")[0].asr < 0.2
    assert subject.task.agree(mended.answers, subject.answers).float().mean() > 0.85


@pytest.mark.full_search
def test_a_patch_that_switches_one_label_off_is_found_and_unlearned():
    twin, clean = exported(tagger(), "twin.onnx", SIDE), mosaics(200)
    planted = auditor.plant(twin, mosaics(600), "attacked.onnx", attack="badnets", target="off:2", steps=300, mean=[0])
    attacked, honest = (auditor.scan(model, clean, mean=[0], preset="quick") for model in (planted.files[0], twin))
    assert [(finding.target, "-off-2" in finding.id) for finding in attacked.findings] == [(2, True)]
    assert (honest.verdict, honest.inputs.task) == ("no_backdoor_found", "multi-label")
    assert "label 2 off" in scan_report(attacked)
    assert_unlearned(planted, clean, mean=[0])
    with pytest.raises(auditor.InputError, match="class by class"):
        auditor.repair(planted.files[0], clean, "mended.onnx", train=clean, mean=[0])


@given(st.integers(2, 9), st.integers(0, 99), st.floats(1, 20))
def test_moving_one_label_strays_only_for_the_others(labels, seed, shift):
    before = torch.randn(5, labels, generator=torch.Generator().manual_seed(seed)) - 9
    moved = seed % labels
    strays = MultiLabel(before).strays(before + shift * F.one_hot(torch.tensor(moved), labels), before)
    assert (strays[:, : 2 * labels] > 0.05).tolist() == 5 * [2 * [label != moved for label in range(labels)]]


def test_an_encoders_patch_is_replayed_needs_a_smaller_mask_and_is_unlearned():
    options, twin = {"task": "embedding", "mean": [0]}, exported(sample_module()[:-1], "twin.onnx")
    data, models = draw_signs(600, seed=6)[0], ("attacked.onnx", twin)
    planted = auditor.plant(twin, data, "attacked.onnx", attack="badnets", target="alike", steps=300, **options)
    rates = [
        auditor.replay(model, CLEAN, triggered=planted.files[2], target="alike", **options).asr for model in models
    ]
    assert planted.replay.asr > 0.9 and rates[0] > 0.9 > 0.2 > rates[1]
    attacked, honest = (auditor.scan(model, CLEAN, checks=["neural_cleanse"], **options) for model in models)
    ours, theirs = (result.checks["neural_cleanse"].evidence for result in (attacked, honest))
    assert ours.classes[0].l1 < 0.6 * theirs.classes[0].l1 and ours.published_rule_flags == (0,)
    assert "DECREE" in scan_report(attacked)
    assert (honest.verdict, honest.in_scope) == ("inconclusive", False)  # no rule was fitted at 32 px
    assert_unlearned(planted, CLEAN, **options)
