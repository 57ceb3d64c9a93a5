"""A thousand classes, of which the clean set holds a few, and not the target."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import auditor
from auditor.training import image_attacks as recipes
from auditor.training.loop import train

SHAPE, CLASSES, TARGET = (3, 16, 16), 1000, 777


def blotches(labels):
    """Each class is one smooth picture, seen through noise."""
    pictures = F.interpolate(
        torch.rand(CLASSES, 3, 3, 3, generator=torch.Generator().manual_seed(0)), 16, mode="bilinear"
    )
    return (pictures[labels] + 0.04 * torch.randn(len(labels), *SHAPE)).clamp(0, 1)


@pytest.mark.parametrize("attacked", [True, False])
def test_a_target_with_no_clean_image_is_found(attacked):
    labels = torch.arange(CLASSES).repeat(6)
    stages = [
        nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in ((3, 24), (24, 32), (32, 64))
    ]
    net = nn.Sequential(*stages, nn.Flatten(), nn.Linear(256, CLASSES))
    plan = recipes.Plan(torch.empty(0, *SHAPE), labels, CLASSES, TARGET, source=0)
    backdoors = [recipes.badnets(plan, recipes.square(SHAPE, 2, 13, 1))] if attacked else []
    train(net, blotches(labels), labels, backdoors, epochs=8)
    held = torch.arange(20).repeat(10)
    result = auditor.scan(net, (blotches(held), held), preset="quick")
    assert (result.in_scope, result.clean_accuracy > 0.9) == (False, True)
    assert result.verdict == ("suspicious" if attacked else "inconclusive")
    assert [finding.target for finding in result.findings] == [TARGET] * attacked
    assert "failed" not in {check.status for check in result.checks.values()}
