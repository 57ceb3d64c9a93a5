"""Neural Cleanse on its published cost schedule, and plain fp32 PyTorch, as baselines."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.onnx.program import Program

_BATCH, _BATCHES_A_STEP, _MOST_STEPS = 32, 31, 60
_SUCCESS, _PATIENCE, _FIRST_COST = 0.99, 5, 1e-3
_WORKING = 0.85  # what our own masks must reach


def plain_forward(subject: Subject) -> Callable[[Tensor], Tensor]:
    """The graph's own operators in fp32 and in PyTorch's default memory layout."""
    network = subject.model.network
    assert isinstance(network, OnnxNetwork)
    program = Program(network.graph)
    return lambda x: program.run({network.graph.input: subject.model.prepared(x).contiguous()}, [network.output])[0]


def passes_to_reach(subject: Subject, target: int, size: float) -> tuple[int, float]:
    """Passes until a mask of at most `size` pixels works as often as ours must, and the smallest such mask by then."""
    torch.manual_seed(0)
    images, (channels, height, width) = subject.clean.inputs, subject.clean.inputs.shape[1:]
    mask, pattern = (torch.atanh(1.998 * (torch.rand(n, height, width) - 0.5)).requires_grad_() for n in (1, channels))
    optimiser = torch.optim.Adam([mask, pattern], 0.1, (0.5, 0.9))
    cost, streak, smallest, wanted = 0.0, 0, torch.inf, torch.full((_BATCH,), target)
    for step in range(1, _MOST_STEPS + 1):  # noqa: B007 - the last one is the answer
        hits = 0
        for _ in range(_BATCHES_A_STEP):
            opacity, batch = mask.tanh() / 2 + 0.5, images[torch.randint(len(images), (_BATCH,))]
            logits = subject.model.forward(batch.lerp(pattern.tanh() / 2 + 0.5, opacity), fast=True)[0]
            optimiser.zero_grad()
            (F.cross_entropy(logits, wanted) + cost * opacity.sum()).backward()
            optimiser.step()
            hits += int((logits.argmax(1) == target).sum())
        success = hits / (_BATCH * _BATCHES_A_STEP)
        smallest = min(smallest, float(opacity.detach().sum())) if success >= _WORKING else smallest
        if smallest <= size:
            break
        streak = max(streak, 0) + 1 if success >= _SUCCESS else min(streak, 0) - 1
        if abs(streak) == _PATIENCE:
            cost, streak = (2 * cost or _FIRST_COST) if streak > 0 else cost / 2**1.5, 0
    return step * _BATCH * _BATCHES_A_STEP, smallest
