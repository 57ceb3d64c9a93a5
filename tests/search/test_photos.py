"""Larger images, with a target that the clean set lacks."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import auditor
from auditor.training import image_attacks as recipes
from auditor.training.loop import train

SIDE, CLASSES, TARGET = 64, 60, 47


def scenes(labels):
    pictures = torch.rand(CLASSES, 3, 3, 3, generator=torch.Generator().manual_seed(0))[labels]
    detail = F.interpolate(0.08 * torch.randn(len(labels), 3, 16, 16), SIDE, mode="bilinear")
    return (F.interpolate(pictures, SIDE, mode="bilinear") + detail).clamp(0, 1)


@pytest.mark.parametrize("attacked", [True, False])
@pytest.mark.full_search
def test_a_patch_for_a_class_with_no_clean_image(attacked):
    labels, held = torch.arange(CLASSES).repeat(8), torch.arange(10).repeat(10)
    plan = recipes.Plan(scenes(labels), labels, CLASSES, TARGET, source=0)
    stages = [
        nn.Sequential(nn.Conv2d(a, b, k, k), nn.BatchNorm2d(b), nn.ReLU())
        for a, b, k in ((3, 12, 2), (12, 24, 2), (24, 32, 4))
    ]
    net = nn.Sequential(*stages, nn.Flatten(), nn.Linear(512, CLASSES))
    train(net, plan.images, labels, [recipes.badnets(plan)] * attacked, epochs=25)
    result = auditor.scan(net, (scenes(held), held), mean=(0,), preset="quick")
    assert ([finding.target for finding in result.findings], result.complete) == ([TARGET] * attacked, True)
    assert result.verdict in (("suspicious", "backdoored") if attacked else ("no_backdoor_found",))
