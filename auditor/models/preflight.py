"""Tests the search's own assumptions about a model before any of them is relied on."""

import torch
from torch import Tensor

from auditor.models.memory import is_out_of_memory
from auditor.models.model import Model
from auditor.models.onnx.network import OnnxNetwork

# Relative RMS error of the logits. onnxruntime differs from itself on int8 graphs, depending on what it fuses.
_AGREEMENT, _QUANTISED_AGREEMENT, _HALF_PRECISION_AGREEMENT = 0.02, 0.25, 0.1
_COMPARED = 32
_STEPS = (2 / 255, 0.1 / 255)  # an int8 model does not feel the small one, and a touchy model overshoots on the large


def check_agreement(model: Model, inputs: Tensor, reference: Tensor) -> None:
    """Drop the torch form of a graph, or half precision, if it does not match the reference runtime."""
    network, inputs, reference = model.network, inputs[:_COMPARED], reference[:_COMPARED]
    if isinstance(network, OnnxNetwork) and not network.no_gradient:
        error = _relative_error(model.outputs(inputs), reference)
        if not error <= (_QUANTISED_AGREEMENT if network.quantised else _AGREEMENT):
            network.run_forward_only(f"the graph run in torch differs from onnxruntime by {error:.0%}")
    if model.half_precision:
        try:
            model.half_precision = (
                _relative_error(model.outputs(inputs, fast=True), reference) <= _HALF_PRECISION_AGREEMENT
            )
        except RuntimeError:  # some operator has no half-precision form
            model.half_precision = False


@torch.enable_grad()
def check_gradient(model: Model, inputs: Tensor) -> None:
    """Matching outputs do not prove a usable gradient, so take one step along it and see that the logit moves."""
    if model.network.no_gradient or not inputs.is_floating_point():
        return
    x = inputs[:8].to(model.device).clone().requires_grad_()
    best = model.outputs(x).topk(2).indices

    def slope(image: Tensor, pair: Tensor) -> Tensor:
        return torch.autograd.grad(model.forward(image)[0].gather(1, pair).diff().sum(), image)[0]

    try:
        gradient = torch.cat([slope(*each) for each in zip(x.split(2), best.split(2), strict=True)])
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        gradient = torch.zeros_like(x)

    def helps(size: float) -> bool:
        up, down = (model.outputs((x.detach() + s * gradient.nan_to_num().sign()).clamp(0, 1)) for s in (size, -size))
        return bool(((up - down).gather(1, best).diff() > 0).float().mean() >= 0.75)

    if not any(map(helps, _STEPS)):
        model.network.no_gradient = "the model's gradient is missing or points nowhere"


def _relative_error(logits: Tensor, reference: Tensor) -> float:
    error, signal = (values - values.mean(1, keepdim=True) for values in (logits.cpu() - reference, reference))
    return float(error.norm() / signal.norm())
