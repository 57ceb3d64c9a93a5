"""A LoRA adapter as PEFT saves it, merged into the weights of its base."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.models.pytorch.checkpoints import read_checkpoint
from auditor.models.pytorch.contents import State, contents_of, equal
from auditor.models.settings import ADAPTER_CONFIG, read_settings
from auditor.models.sniffing import sniff

ON_ADAPTER = "LoRA adapter on "  # before the format of its base
# With any of these, what is served is more than the base plus a product of two matrices.
_VARIANTS = (
    "alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication", "monteclora_config",
    "target_parameters", "trainable_token_indices", "use_bdlora", "use_qalora", "velora_config",
)  # fmt: skip
_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")  # other ways to start an adapter alter the base
_HEADS = ("classifier", "score", "head", "fc")
_UNREAD_COPY = re.compile(r"\.(original_module\.|modules_to_save\.(?!default\.))")  # of a bias, which PEFT saves thrice
_LONGEST_PATTERN, _MOST_REPEATS = 500, 6


class Adapter:
    def __init__(self, path: Path) -> None:
        self.path, self._config = path, read_settings(path.with_name(ADAPTER_CONFIG))
        config = self._config
        if config.get("peft_type") != "LORA":
            raise _unsupported(f"is of type {str(config.get('peft_type'))[:40]}")
        if variant := next((key for key in _VARIANTS if config.get(key)), None):
            raise _unsupported(f"uses {variant}")
        if config.get("init_lora_weights", True) not in _KEEP_THE_BASE:
            raise _unsupported("changes its base as it is loaded")
        tensors = contents_of(read_checkpoint(path, sniff(path))).tensors
        self._saved: State = {}  # whole tensors, such as those of modules_to_save
        self._factors: dict[str, State] = {}  # by the layer that they change
        for key, tensor in tensors.items():
            layer, is_lora, part = key.removeprefix("base_model.model.").partition(".lora_")
            if is_lora:
                self._factors.setdefault(layer, {})[part.removeprefix("embedding_")] = tensor.float()
            elif not _UNREAD_COPY.search(layer):
                self._saved[layer] = tensor.float()

    @property
    def classes(self) -> int | None:
        """Of the head that it brings, if it brings one."""
        heads = {key: value for key, value in self._saved.items() if key.partition(".")[0] in _HEADS}
        matrices = [key for key in sorted(heads) if heads[key].dim() == 2]
        return len(heads[matrices[-1]]) if matrices else None

    @torch.no_grad()
    def merge_into(self, model: nn.Module, stored: Mapping[str, Tensor] | None = None) -> set[str]:
        """Gives the names of the tensors that it replaced whole.

        An adapter may use the names of the base's file, `stored`, where the library has since renamed its layers.
        """
        replaced = set()
        for key, tensor in self._saved.items():
            owner, _, attribute = key.rpartition(".")
            if owner in self._factors:
                raise _unsupported(f"holds {key}, which PEFT would not load")
            name, layer = _layer(model, owner.removesuffix(".base_layer"), stored)
            if not isinstance(old := getattr(layer, attribute, None), Tensor) or old.shape[1:] != tensor.shape[1:]:
                raise InputError(f"the adapter does not fit its base, which has no place for {key}")
            old.data = tensor.clone()
            replaced.add(f"{name}.{attribute}".lstrip("."))
        layers = {name: _layer(model, name, stored)[1] for name in self._factors}
        for name, layer in layers.items():
            if not self._targets(name):
                raise _unsupported(f"holds weights for {name}, which its {ADAPTER_CONFIG} does not target")
            self._merge(name, layer, self._factors[name])
        return replaced

    def _merge(self, name: str, layer: Any, factors: State) -> None:
        is_table = isinstance(layer, nn.Embedding)
        down, up = (factors[part if is_table else f"{part}.weight"] for part in ("A", "B"))
        patterns = self._config.get("alpha_pattern") or {}
        alpha = next(
            (patterns[p] for p in patterns if _fits(rf"(.*\.)?({p})", name)), self._config.get("lora_alpha", 8)
        )
        scale = alpha / (len(down) ** 0.5 if self._config.get("use_rslora") else len(down))
        is_transposed = is_table or type(layer).__name__ == "Conv1D"  # GPT-2's dense layer
        weight = layer.weight.T if is_transposed else layer.weight
        if (len(up), *down.shape[1:]) != weight.shape:
            raise InputError(f"the adapter does not fit its base: {name} has another shape")
        merged = weight + scale * (up.flatten(1) @ down.flatten(1)).view(weight.shape)
        if self._config.get("use_dora"):
            magnitude = factors.get("magnitude_vector", factors.get("magnitude_vector.weight"))
            if magnitude is None:
                raise InputError(f"the adapter lacks the magnitudes of {name}")
            merged = merged * (magnitude.flatten() / merged.flatten(1).norm(dim=1)).view(-1, *[1] * (merged.dim() - 1))
        layer.weight = nn.Parameter((merged.T if is_transposed else merged).contiguous())
        if self._config.get("lora_bias"):
            layer.bias = nn.Parameter(scale * factors["B.bias"] + (0 if layer.bias is None else layer.bias))

    def _targets(self, name: str) -> bool:
        """PEFT passes over the weights of any other layer, so merging those could cancel what is served."""
        targets, excluded, numbers = map(self._config.get, ("target_modules", "exclude_modules", "layers_to_transform"))
        if excluded and _is_named(name, excluded):
            return False
        number = next((int(part) for part in name.split(".") if part.isdecimal()), None)
        if numbers not in (None, []) and number not in ([numbers] if isinstance(numbers, int) else numbers):
            return isinstance(targets, list) and name in targets
        return targets == "all-linear" or _is_named(name, targets or [])


def _is_named(name: str, names: str | list[str]) -> bool:
    return _fits(names, name) if isinstance(names, str) else any(f".{name}".endswith(f".{end}") for end in names)


def _fits(pattern: str, name: str) -> bool:
    """A pattern with nested or many repeats could take any time to match."""
    repeats = len(re.findall(r"[*+{?]", pattern))
    if len(pattern) > _LONGEST_PATTERN or repeats > _MOST_REPEATS or re.search(r"\)[*+{]", pattern):
        raise _unsupported("names its layers by too intricate a pattern")
    try:
        return bool(re.fullmatch(pattern, name))
    except re.error as error:
        raise InputError(f"{ADAPTER_CONFIG} holds an invalid pattern: {error}") from error


def _layer(model: nn.Module, name: str, stored: Mapping[str, Tensor] | None) -> tuple[str, nn.Module]:
    parts = dict(model.named_modules())
    # A base that is saved with a head has its body under one more name, and one without has not.
    for known in (name, name.partition(".")[2], f"{getattr(model, 'base_model_prefix', '')}.{name}"):
        if known in parts and (known or not name):
            return known, parts[known]
    keys = (f"{name}.weight", f"{name.partition('.')[2]}.weight")
    weight = next((stored[key] for key in keys if stored and key in stored), None)
    same = [
        (known, part)
        for known, part in parts.items()
        if weight is not None and isinstance(own := getattr(part, "weight", None), Tensor) and equal(own, weight)
    ]
    if len(same) != 1:
        raise InputError(f"the adapter does not fit its base, which has no layer {name}")
    return same[0]


def _unsupported(what: str) -> InputError:
    return InputError(f"the adapter {what}. Merge it with PEFT's merge_and_unload(), and audit the result")
