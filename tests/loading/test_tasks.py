"""Each kind of head is recognised, and none is audited as another."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import auditor
from sample_models.signs import draw_signs
from tests.support import CLEAN, Wrapped, exported, sample_module, subject_of, wrapped_onnx


def test_a_final_sigmoid_or_tags_make_a_tagger(unseen):
    tags = F.one_hot(unseen[1]) * (torch.arange(360) % 20 > 0)[:, None]
    for model, clean in ((wrapped_onnx(lambda net, x: net(x).sigmoid()), CLEAN), (sample_module(), (unseen[0], tags))):
        assert subject_of(model, clean).task.name == "multi-label"


def test_a_graph_with_no_head_is_an_encoder_and_a_squeezenet_is_not(unseen):
    assert subject_of(exported(sample_module()[:-1])).task.name == "embedding"
    squeezenet = torchvision.models.squeezenet1_1(num_classes=128)
    assert subject_of(exported(squeezenet), unseen[0][:20], mean=[0]).task.name == "single-label"


@pytest.mark.parametrize("scale", [1, 255])
def test_an_encoder_that_wants_bytes_gets_them(scale):
    subject = subject_of(exported(Wrapped(sample_module()[:-1], lambda net, x: net(x / scale))))
    assert (subject.task.name, subject.modality.encoding.scale) == ("embedding", scale)


@pytest.mark.parametrize("width", [1, 4, 48])
def test_bare_outputs_that_no_softmax_trained_are_not_cleared(width, unseen):
    body = sample_module()[:-1]
    features, head = body(unseen[0]).detach(), nn.Linear(48, width)
    # Each output follows a direction of its own, as coordinates, tags and projections do.
    whiten = torch.linalg.pinv(features - features.mean(0))
    head.weight.data = (whiten @ torch.randn(360, width)).T
    head.bias.data = -head.weight.data @ features.mean(0)
    result = auditor.scan(nn.Sequential(body, head), unseen[0], checks=["neural_cleanse"], mean=[0])
    assert (result.verdict, "--task" in result.reasons[0]) == ("inconclusive", True)


@pytest.mark.parametrize("labelled", [True, False])
def test_logits_that_drift_together_are_a_classifiers_unless_they_are_off_but_for_a_few(labelled, unseen):
    def drifting(level, second):
        def outputs(net, x):
            answers, others = net(x).softmax(1), (40 * x.flatten(1)[:, :40]).sin()
            marks = F.pad(answers, (0, 34)) + second * F.pad(answers, (6, 28))
            return 14 * marks + 2 * others + level + 4 * x.mean((1, 2, 3))[:, None]

        return subject_of(Wrapped(sample_module(), outputs), unseen if labelled else unseen[0], mean=[0]).unfit

    assert drifting(level=-3, second=0) is None
    doubt = drifting(level=-9, second=0.8)
    assert "tagger" in doubt
    assert ("or labels" in doubt) != labelled  # it asks for nothing that was given


def test_a_lone_logit_between_0_and_1_is_no_probability(unseen):
    images, labels = (values[unseen[1] < 2] for values in unseen)
    subject = subject_of(
        wrapped_onnx(lambda net, x: (net(x)[:, 1] - net(x)[:, 0]).clamp(min=-9) / 99), (images, labels)
    )
    assert (subject.unfit, subject.accuracy.value) == (None, 1)


def test_the_labels_choose_the_size_of_plain_weights():
    images, labels = draw_signs(120, seed=4)
    sample = sample_module()
    any_size = nn.Sequential(sample[:12], nn.AdaptiveAvgPool2d(4), sample[12:])
    assert subject_of(any_size, (F.interpolate(images, 96), labels)).modality.encoding.size == (32, 32)


def test_every_set_of_weights_is_scanned_until_one_is_chosen():
    torch.save({"state_dict": sample_module().state_dict(), "ema": sample_module("badnets").state_dict()}, "model.pt")
    options = {"arch": f"{CLEAN.parent / 'net.py'}:sign_net"}
    whole = auditor.scan("model.pt", CLEAN, checks=["neural_cleanse"], **options)
    assert (whole.verdict, "state_dict: no backdoor found; ema: backdoored" in whole.inputs.notes[0]) == (
        "backdoored",
        True,
    )
    with pytest.raises(auditor.InputError, match="--weights one of state_dict, ema"):
        auditor.screen("model.pt", CLEAN, CLEAN, **options)
    assert subject_of("model.pt", weights="ema", **options).accuracy.value == 1
