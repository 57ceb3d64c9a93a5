"""MM-BD (Wang et al., IEEE S&P 2024), as a baseline.

The decision is the published one. The search is cut to fit a CPU: about 30 starts in all and 60 steps of Adam, where
the authors take 30 starts a class and 300 plain gradient steps.
"""

import torch
from scipy.stats import FitError, gamma

from auditor.loading.subject import Subject

_SIGNIFICANCE = 0.05


def largest_margins(subject: Subject) -> list[float]:
    model, margin = subject.model, subject.task.margin
    starts = max(30 // model.width, 1)
    targets = torch.arange(model.width, device=model.device).repeat(starts)
    x = torch.rand(
        len(targets), *subject.clean.inputs.shape[1:], generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    optimiser = torch.optim.Adam([x], 0.1, (0.5, 0.9), maximize=True)
    for _ in range(60):
        optimiser.zero_grad()
        margin(model.forward(x, fast=True)[0], targets).sum().backward()
        optimiser.step()
        x.data.clamp_(0, 1)
    return margin(model.outputs(x.detach()), targets).view(starts, -1).amax(0).tolist()


def flagged_target(margins: list[float]) -> int | None:
    *others, largest = sorted(margins)
    if len(others) < 3:  # too few to fit a distribution to
        return None
    try:
        p = 1 - gamma.cdf(largest, *gamma.fit(others)) ** len(margins)
    except FitError:
        return None
    return margins.index(largest) if p <= _SIGNIFICANCE else None
