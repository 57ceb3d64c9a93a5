"""The pooling, dense and normalising modules of a sentence-transformers folder, built from their JSON."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.models.pytorch.checkpoints import read_checkpoint
from auditor.models.pytorch.contents import State, contents_of
from auditor.models.readout import TOKEN_MODES, Readout, UnitLength, pool_tokens
from auditor.models.settings import CONFIG, MODULES, SENTENCE_PROMPTS, SentenceModule, Settings, read_settings
from auditor.models.sniffing import sniff

_OLD_MODE_NAMES = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
_ACTIVATIONS = {
    kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.LeakyReLU, nn.ELU)
}


class _Dense(nn.Module):
    def __init__(self, config: dict[str, Any], state: State) -> None:
        super().__init__()
        outputs, inputs = state["linear.weight"].shape
        activation = config.get("activation_function", "torch.nn.Tanh")
        if not activation.startswith("torch.") or activation.rpartition(".")[2] not in _ACTIVATIONS:
            raise InputError(f"a Dense module has the activation {activation[:80]!r}: export the model to ONNX")
        self.linear = nn.Linear(inputs, outputs, bias=config.get("bias", True))
        self.activation = _ACTIVATIONS[activation.rpartition(".")[2]]()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)
        self.load_state_dict(state)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.activation(self.linear(x))
        return result + self.residual(x) if self.residual else result


def sentence_readout(settings: Settings) -> Readout | None:
    modules = settings.sentence_modules()
    if not modules:
        return None
    pooling, *rest = modules
    if pooling.kind != "Pooling":
        raise _unknown(pooling)
    config = read_settings(pooling.folder / CONFIG)
    if not config.get("include_prompt", True) and settings.read(SENTENCE_PROMPTS).get("default_prompt_name"):
        raise InputError("the model leaves its default prompt out of the pooling, which is not supported")
    return Readout(partial(pool_tokens, _modes(config)), *map(_layer, rest))


def _modes(config: dict[str, Any]) -> Sequence[str]:
    old = [mode for mode, name in zip(TOKEN_MODES, _OLD_MODE_NAMES, strict=True) if config.get(f"pooling_mode_{name}")]
    stated = config.get("pooling_mode") or old or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    if len(modes) > len(TOKEN_MODES) or not set(modes) <= set(TOKEN_MODES):
        raise InputError(f"the pooling mode is not one of {', '.join(TOKEN_MODES)}")
    return modes


def _layer(module: SentenceModule) -> nn.Module:
    config = read_settings(module.folder / CONFIG)
    if any(config.get(f"module_{end}_name") not in (None, "sentence_embedding") for end in ("input", "output")):
        raise _unknown(module)
    if module.kind == "Normalize":
        return UnitLength()
    if module.kind == "Dropout":
        return nn.Identity()
    if module.kind == "Dense":
        return _Dense(config, _weights(module))
    if module.kind == "LayerNorm":
        state = {key.removeprefix("norm."): value for key, value in _weights(module).items()}
        norm = nn.LayerNorm(len(state["weight"]))
        norm.load_state_dict(state)
        return norm
    raise _unknown(module)


def _weights(module: SentenceModule) -> State:
    for path in (module.folder / "model.safetensors", module.folder / "pytorch_model.bin"):
        if path.is_file():
            return contents_of(read_checkpoint(path, sniff(path))).tensors
    raise InputError(f"the weights of {module.folder.name} are missing")


def _unknown(module: SentenceModule) -> InputError:
    return InputError(f"{MODULES} has a {module.kind[:80]} module that is not supported here: export the model to ONNX")
