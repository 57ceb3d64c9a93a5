"""A transformers model from its config.json and its weights. A repository's own code never runs."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.core.extras import optional
from auditor.models.choices import Misfit
from auditor.models.kinds import Kind, class_name, kind_of
from auditor.models.outputs import REMEDY
from auditor.models.preprocessing import Hints
from auditor.models.pytorch.adapters import Adapter
from auditor.models.pytorch.budget import within_size_of
from auditor.models.pytorch.contents import State
from auditor.models.pytorch.network import Built
from auditor.models.readout import Readout
from auditor.models.settings import CONFIG

# These make transformers fetch kernels or other repositories, or change only the form of its answer.
_IGNORED_SETTINGS = {
    "attn_implementation", "experts_implementation", "kernel_config", "fusion_config", "distributed_config",
    "quantization_config", "backbone", "backbone_config", "backbone_kwargs", "use_pretrained_backbone",
    "use_timm_backbone", "transformers_weights", "return_dict", "output_hidden_states", "output_attentions",
    "torchscript", "gradient_checkpointing", "mask_ratio",
}  # fmt: skip
_LABEL_MAPS = ("id2label", "label2id")
_EMBEDDINGS = ("image_embeds", "text_embeds", "pooler_output", "last_hidden_state")  # in order of preference


def build_transformer(
    config: Mapping[str, Any], state: State, hints: Hints, readout: Readout | None, adapter: Adapter | None
) -> Built:
    """`readout` is a sentence encoder's own pooling."""
    library = optional("transformers", "a transformers model")
    if config.get("model_type") not in library.CONFIG_MAPPING or "auto_map" in config:
        raise InputError("the model needs its repository's own code, which bdaudit never runs: export it to ONNX")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    classes = adapter.classes if adapter else None
    kind = Kind.ENCODER if readout else Kind.CLASSIFIER if classes else kind_of(config, state)
    with _offline():
        settings = library.CONFIG_MAPPING[config["model_type"]].from_dict(_harmless(config))
        if classes and classes != settings.num_labels:
            settings.num_labels, hints = classes, replace(hints, class_names=None)
        if hasattr(settings, "mask_ratio"):
            settings.mask_ratio = 0.0  # a masked autoencoder would drop patches at random
        model_class = _model_class(library, settings, class_name(config), kind)
        module = _loaded(model_class, settings, state, adapter, kind)
    takes_text = "pixel_values" not in _arguments(module) and "input_ids" in _arguments(module)
    if kind is Kind.CLASSIFIER:
        stated = replace(hints, task=None) if hints.task == "embedding" else hints
        return Built(module, "transformers", stated, call=_logits, takes_text=takes_text)
    call = _image_tower if is_dual_encoder(module) else _tokens if readout else _embedding
    hints = replace(hints, task="embedding", class_names=None)
    return Built(module, "transformers", hints, call=call, takes_text=takes_text, readout=readout)


def is_dual_encoder(module: nn.Module) -> bool:
    return all(hasattr(module, part) for part in ("get_image_features", "get_text_features", "logit_scale"))


def _harmless(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _harmless(value) if isinstance(value, dict) and key not in _LABEL_MAPS else value
        for key, value in config.items()
        if not key.startswith("_") and key not in _IGNORED_SETTINGS
    }


@contextmanager
def _offline() -> Iterator[None]:
    """Some model classes fetch a kernel or another model's config as they are built."""
    constants: Any = optional("huggingface_hub.constants", "a transformers model")
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def _model_class(library: ModuleType, settings: Any, named: str, kind: Kind) -> Any:
    if kind is Kind.CLASSIFIER:
        tables = [library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, library.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING]
    else:
        tables = [library.MODEL_MAPPING]
    found = next((table[type(settings)] for table in tables if type(settings) in table), ())
    choices = list(found) if isinstance(found, tuple) else [found]
    if kind is Kind.ENCODER and named.endswith(("Model", "WithProjection")):
        own = getattr(library, named, None)
        choices += [own] if getattr(own, "config_class", None) is type(settings) else []
    if not choices:
        raise InputError(f"transformers has no {kind.value} of type {settings.model_type}. {REMEDY}")
    model_class = next((choice for choice in choices if choice.__name__ == named), choices[0])
    _require_known_input(model_class)
    return model_class


def _require_known_input(model_class: Any) -> None:
    arguments, name = inspect.signature(model_class.forward).parameters, model_class.__name__
    if {"input_values", "input_features"} & arguments.keys():
        raise InputError(f"not an image or text model: it is an audio model ({name})")
    if "pixel_mask" in arguments:
        raise InputError(f"not a classifier: it is the body of a detector or a segmenter ({name}). {REMEDY}")
    takes_tokens_of_pixels = name.startswith("ImageGPT") or "spatial_shapes" in arguments
    if takes_tokens_of_pixels or not {"pixel_values", "input_ids", "inputs"} & arguments.keys():
        raise InputError(f"{name} takes neither plain pixels nor a text: export it to ONNX with its preprocessing")


def _loaded(model_class: Any, settings: Any, state: State, adapter: Adapter | None, kind: Kind) -> nn.Module:
    with torch.device("meta"), within_size_of(state, CONFIG):
        wanted = len(model_class(settings).state_dict())
    module, report = model_class.from_pretrained(
        None,
        config=settings,
        state_dict=dict(state),
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # they are refused below, unless the adapter replaces them
        dtype=torch.float32,
    )
    misshapen = {entry[0] for entry in report["mismatched_keys"]}
    unfilled = (set(report["missing_keys"]) | misshapen) - (adapter.merge_into(module, state) if adapter else set())
    if kind is Kind.ENCODER and unfilled and all(key.startswith("pooler.") for key in unfilled):
        module.pooler, unfilled = None, set()
    if unfilled:
        key = min(unfilled)
        fault = f"{key} has another shape than {CONFIG} gives it" if key in misshapen else f"they lack {key}"
        raise (Misfit if 2 * len(unfilled) > wanted else InputError)(f"the weights do not fit the model: {fault}")
    loaded: nn.Module = module
    return loaded


def _arguments(module: nn.Module) -> Mapping[str, Any]:
    return inspect.signature(module.forward).parameters


def _answer(module: Any, given: Tensor | dict[str, Tensor]) -> Any:
    if isinstance(given, Tensor):
        return module(given)
    # Only some models have a table of token types. GPT-2 would look them up among its words.
    has_types = getattr(module.config, "type_vocab_size", 0) > 1 or module.config.model_type in ("xlnet", "funnel")
    return module(**{name: given[name] for name in ("input_ids", "attention_mask", "token_type_ids")[: 2 + has_types]})


def _logits(module: nn.Module, given: Any) -> dict[str, Tensor]:
    return {"logits": _answer(module, given).logits}


def _tokens(module: nn.Module, given: Any) -> dict[str, Tensor]:
    return {"token_embeddings": _answer(module, given)[0]}


def _embedding(module: nn.Module, given: Any) -> dict[str, Tensor]:
    answer = _answer(module, given)
    name = next((name for name in _EMBEDDINGS if name in answer), None)
    if name is None:
        raise InputError(f"{type(module).__name__} gives neither scores nor an embedding. {REMEDY}")
    return {name: answer[name]}


def _image_tower(module: Any, images: Tensor) -> dict[str, Tensor]:
    return {"image_embeds": module.get_image_features(pixel_values=images).pooler_output}
