"""Which task a model has, from its files, its graph, the clean set and its outputs."""

import re

from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.model import Model

_EMBEDDING_NAME = re.compile("embed|feature|pool|hidden", re.IGNORECASE)
_INDEPENDENT = 0.75  # of the common movement that independent outputs would show
_MANY_OUTPUTS, _PEAKED = 64, 4.5  # standard deviations by which a classifier's answer tops its other outputs
_SEVERAL_ON = 0.25


def stated_task(model: Model, has_tags: bool) -> str:
    network = model.network
    if network.hints.task == "regression":
        raise InputError("not a classifier: its files say that it is a regression model. If they err, give --task")
    if network.hints.task in ("multi-label", "embedding"):
        return "single-label" if model.has_lone_output else network.hints.task
    if model.has_lone_output or model.gives_probabilities or network.activation == "softmax":
        return "single-label"
    if network.activation == "sigmoid" or has_tags:
        return "multi-label"
    is_named_so = model.width >= _MANY_OUTPUTS and _EMBEDDING_NAME.search(network.output_name or "")
    return "embedding" if not network.has_head or is_named_so else "single-label"


def doubt(model: Model, outputs: Tensor, is_confirmed: bool) -> str | None:
    """Why bare scores may not be one-class-a-sample logits. `is_confirmed` says that labels agree with them.

    Training under a softmax leaves the sum of the logits alone, so they hardly move together. Other outputs do.
    """
    network = model.network
    if model.gives_probabilities or network.activation or network.hints.task:
        return None
    if model.has_lone_output:
        return None if is_confirmed else "a regression model"
    centred = outputs - outputs.mean(0)
    together = centred.mean(1).std() * outputs.shape[1] ** 0.5 / centred.square().mean().sqrt()
    is_peaked = ((centred.amax(1) - centred.mean(1)) / centred.std(1)).median() >= _PEAKED
    if not together >= _INDEPENDENT or (outputs.shape[1] >= _MANY_OUTPUTS and is_peaked):
        return None
    if not is_confirmed:
        return "a tagger, an encoder or a regression model"
    several_on = ((outputs > 0).sum(1) > 1).float().mean() >= _SEVERAL_ON
    return "a tagger" if several_on and (outputs > 0).float().mean() < 0.3 and together >= 1 else None
