"""Which task a model has, from its files, its graph, the clean set and its outputs."""

import re

from scipy.special import ndtri
from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.model import Model

_EMBEDDING_NAME = re.compile("embed|feature|pool|hidden", re.IGNORECASE)
_INDEPENDENT = 0.75  # of the common movement that independent outputs would show
_MANY_OUTPUTS, _PEAKED = 64, 4.5  # standard deviations by which a classifier's answer tops its other outputs
_PEAKED_OVER_CHANCE = 1.25  # the same among fewer outputs, as a multiple of what normal values would show
_SEVERAL_ON, _MOST_TAGS = 0.25, 3  # a share of the samples, and an average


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

    Training under a softmax mostly leaves the sum of the logits alone, so they hardly move together. Where they do, one
    of them still stands out, and zero means nothing to the rest.
    """
    network = model.network
    if model.gives_probabilities or network.activation or network.hints.task:
        return None
    if model.has_lone_output:
        return None if is_confirmed else "a regression model"
    centred = outputs - outputs.mean(0)
    together = centred.mean(1).std() * outputs.shape[1] ** 0.5 / centred.square().mean().sqrt()
    if not together >= _INDEPENDENT:
        return None
    on, width = (outputs > 0).sum(1).float(), outputs.shape[1]
    is_sparse = on.mean() <= _MOST_TAGS and outputs.mean() < -outputs.std(1).mean()
    peak = ((centred.amax(1) - centred.mean(1)) / centred.std(1)).median()
    if width >= _MANY_OUTPUTS and peak >= _PEAKED:
        return None
    if is_confirmed:
        return "a tagger" if is_sparse and (on > 1).float().mean() >= _SEVERAL_ON else None
    is_peaked = width < _MANY_OUTPUTS and peak >= _PEAKED_OVER_CHANCE * ndtri((width - 0.375) / (width + 0.25))
    return None if is_peaked and not is_sparse else "a tagger, an encoder or a regression model"
