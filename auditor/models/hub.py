"""One model of a Hugging Face repository or folder. Only weights and JSON are read: its own code never runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from auditor.core.errors import InputError, first_line
from auditor.core.files import sha256
from auditor.models.choices import Misfit, unknown_choice
from auditor.models.copies import read_weights
from auditor.models.kinds import require_auditable, task_hints
from auditor.models.memory import is_out_of_memory
from auditor.models.network import Identity, Network, Storage
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.outputs import EMBEDDING_NAMES
from auditor.models.preprocessing import Hints
from auditor.models.processors import transformers_hints
from auditor.models.pytorch.adapters import Adapter
from auditor.models.pytorch.architectures import architectures_for
from auditor.models.pytorch.candidates import TOP, Selection, preference, select
from auditor.models.pytorch.contents import Contents, same_weights
from auditor.models.pytorch.network import TorchNetwork
from auditor.models.pytorch.sentence_modules import sentence_readout
from auditor.models.pytorch.timm_models import select_timm, stated_hints
from auditor.models.pytorch.transformers_models import build_transformer, is_dual_encoder
from auditor.models.pytorch.trusted import load_trusted
from auditor.models.pytorch.zero_shot import with_zero_shot_head
from auditor.models.settings import CONFIG, Settings
from auditor.models.sniffing import Format, sniff
from auditor.models.tokenising import load_tokenising


@dataclass(frozen=True)
class Request:
    """How the user wants a model opened."""

    arch: str | None = None
    trust_code: bool = False
    class_names: Sequence[str] | None = None
    key: str | None = None  # of a set of weights in a checkpoint
    output: str | None = None
    adapter: Adapter | None = None


def load_file(file: Path, settings: Settings, request: Request) -> Network:
    """A file that was given by itself has no `settings`. Its `chosen` and `alternatives` are keys in the file."""
    found = _format_of_shards(file) if file.suffix == ".json" else sniff(file)
    with _faults_of(file):
        require_auditable(settings.read(CONFIG))
        if found in (Format.SAFETENSORS, Format.PICKLE):
            network: Network = _load_weights(file, found, settings, request)
        else:
            network = _load_graph(file, found, settings, request)
        network.storage = Storage(file, settings)
        if network.takes_text:
            _add_tokenizer(network, settings if settings.folders else Settings((file.parent,)))
    network.examine()
    return network


def _format_of_shards(index: Path) -> Format:
    return Format.SAFETENSORS if ".safetensors" in index.name else Format.PICKLE


@contextmanager
def _faults_of(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError, OSError:
        raise
    except Exception as error:  # the libraries raise whatever a stranger's file leads them to
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"cannot build a model from {file.name}: {type(error).__name__}: {first_line(error)}"
        ) from error


def _load_graph(file: Path, found: Format, settings: Settings, request: Request) -> Network:
    if request.key:
        raise unknown_choice(request.key, file.name, ())
    if request.adapter:
        raise InputError(f"an adapter cannot be merged into a {found.value} file: give --base its PyTorch weights")
    if found is not Format.ONNX:
        return load_trusted(file, found, request.trust_code, request.output)
    network = OnnxNetwork.open(file, _stated(settings), request.output, sentence_readout(settings))
    if network.has_head and "logit" in str(network.output_name) and network.hints.task == "embedding":
        network.hints = replace(network.hints, task=None)  # the config is that of the body that it was tuned from
    elif network.readout or (not network.has_head and network.output_name in EMBEDDING_NAMES):
        network.hints = replace(network.hints, task="embedding", class_names=None)
    return network


def _load_weights(file: Path, found: Format, settings: Settings, request: Request) -> TorchNetwork:
    config, contents = settings.read(CONFIG), read_weights(file, request.trust_code)
    if "model_type" in config and "architecture" not in config:
        selection = _select_transformer(contents, settings, request)
    else:
        if "architecture" in config:
            selection = select_timm(config, contents, request.key)
        else:
            known = architectures_for(request.arch, contents.tensors) if contents.groups() else []
            selection = select(contents, known, request.key, guessed=request.arch is None)
        if request.adapter:
            request.adapter.merge_into(selection.built.module)
    built = selection.built
    form = f"{found.value} ({built.name})" if built.name else found.value
    network = TorchNetwork(built, Identity(str(file), sha256(file), form), request.output)
    network.chosen = None if selection.chosen == TOP and not selection.alternatives else selection.chosen
    network.alternatives = selection.alternatives
    return network


def _select_transformer(contents: Contents, settings: Settings, request: Request) -> Selection:
    states = {home or TOP: _unwrapped(state) for home, state in contents.groups().items()}
    name = contents.checkpoint.path.name
    if not states:
        raise (InputError if contents.modules else Misfit)(f"{name} holds no plain weights. {contents.outline()}")
    names = sorted(states, key=lambda key: (key != TOP, preference(key)))  # transformers reads only the top
    if request.key and request.key not in states:
        raise unknown_choice(request.key, name, names)
    chosen = request.key or names[0]
    state = states[chosen]
    others = [key for key in names if state.keys() <= states[key].keys() and not same_weights(states[key], state)]
    config = settings.read(CONFIG)
    built = build_transformer(config, state, _stated(settings), sentence_readout(settings), request.adapter)
    if request.class_names and is_dual_encoder(built.module):
        built = with_zero_shot_head(built, request.class_names, settings)
    notes = (*contents.checkpoint.notes(), *built.notes)
    return Selection(replace(built, notes=notes), chosen, tuple(key for key in others if key != chosen))


def _unwrapped(state: Mapping[str, Any]) -> dict[str, Any]:
    while prefix := next((p for p in ("module.", "_orig_mod.") if all(key.startswith(p) for key in state)), None):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return dict(state)


def _stated(settings: Settings) -> Hints:
    config = settings.read(CONFIG)
    if "architecture" in config:
        return stated_hints(config)
    image_config = config | (config.get("vision_config") or {})
    return task_hints(config).over(transformers_hints(image_config, settings.processor()))


def _add_tokenizer(network: Network, settings: Settings) -> None:
    config = settings.read(CONFIG)
    network.tokenising = load_tokenising(settings, network.fixed_length)
    network.padding_id = int(config.get("pad_token_id") or 0)
    if network.hints.task is None and network.has_head:
        stated = task_hints(config)
        network.hints = network.hints.over(Hints() if stated.task == "embedding" else stated)
