"""Builds the module that a set of weights belongs to."""

import importlib.util
import inspect
import runpy
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional
from auditor.models.preprocessing import Hints

State = Mapping[str, Tensor]
_IMAGENET_CLASSES = 1000


def build(arch: str | None, state: State) -> tuple[nn.Module, str, Hints]:
    """The module with `state` loaded strictly, its name, and what its library says about its input."""
    arch = arch or _only_match(state)
    with warnings.catch_warnings(action="ignore"):
        if ".py:" in arch:
            module, hints = _from_factory(arch, state), Hints()
        else:
            module, hints = _from_library(arch, state)
    if mismatch := _mismatch(module, state):
        raise InputError(f"the weights do not fit {Path(arch).name}: {mismatch}")
    module.load_state_dict(module.state_dict() | dict(state))
    return module, Path(arch).name, hints


def timm_hints(config: Mapping[str, Any], classes: int) -> Hints:
    channels, height, width = config.get("input_size", (3, 224, 224))
    mean, std = (tuple(config[key]) if key in config else None for key in ("mean", "std"))
    names = imagenet_names() if classes == _IMAGENET_CLASSES and config.get("num_classes", classes) == classes else None
    return Hints(channels, (height, width), config.get("crop_pct"), 1.0, mean, std, class_names=names)


@cache
def imagenet_names() -> tuple[str, ...]:
    """Each name starts with its WordNet id, so that folders named either way are understood."""
    info = optional("timm.data", "this model").ImageNetInfo()
    return tuple(f"{info.index_to_label_name(n)} {info.index_to_description(n)}" for n in range(_IMAGENET_CLASSES))


def _classes(state: State) -> int:
    heads = [
        value
        for key, value in state.items()
        if value.dim() > 1 and key.partition(".")[0] in ("fc", "classifier", "head", "heads")
    ]
    return len((heads or [value for value in state.values() if value.dim()])[-1])


def _mismatch(module: nn.Module, state: State) -> str | None:
    # Checkpoints older than torch 0.4 lack this counter, which inference never reads.
    wanted, given = (
        {k: v.shape for k, v in s.items() if not k.endswith("num_batches_tracked")}
        for s in (module.state_dict(), state)
    )
    for key in (*wanted, *given):
        if wanted.get(key) != given.get(key):
            found, needed = (list(shapes[key]) if key in shapes else "missing" for shapes in (given, wanted))
            return f"{key} is {found} in the file and {needed} in the model"
    return None


def _from_factory(arch: str, state: State) -> nn.Module:
    """The user's own code, named on the command line. It is never taken from a model file."""
    file, _, name = arch.rpartition(":")
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        factory = runpy.run_path(file)[name]
        needs = [
            p.name
            for p in inspect.signature(factory).parameters.values()
            if p.default is p.empty and p.name in ("num_classes", "classes")
        ]
        module = factory(**dict.fromkeys(needs, _classes(state)))
    except KeyError as error:
        raise InputError(f"--arch: {file} defines no {name}") from error
    except Exception as error:
        raise InputError(f"--arch: {arch} failed: {first_line(error)}") from error
    finally:
        sys.path.pop(0)
    if not isinstance(module, nn.Module):
        raise InputError(f"--arch: {arch} returned {type(module).__name__}, not a torch.nn.Module")
    return module


def _torchvision_builders(state: State) -> dict[str, Callable[[], nn.Module]]:
    import torchvision  # noqa: PLC0415 - slow to import

    def builder(name: str) -> Callable[[], nn.Module]:
        extra = {"aux_logits": any(key.lower().startswith("aux") for key in state), "init_weights": False}
        return partial(
            torchvision.models.get_model,
            name,
            num_classes=_classes(state),
            **(extra if name in ("googlenet", "inception_v3") else {}),
        )

    return {name: builder(name) for name in torchvision.models.list_models(torchvision.models)}


def _from_library(arch: str, state: State) -> tuple[nn.Module, Hints]:
    """A name that both libraries know goes to the one that the weights fit; `timm/NAME` insists on timm."""
    builder = _torchvision_builders(state).get(arch)
    name, has_timm = arch.removeprefix("timm/"), importlib.util.find_spec("timm") is not None
    if builder:
        module = builder()
        if not (_mismatch(module, state) and has_timm and optional("timm", arch).is_model(name)):
            return module, Hints(usual_size=(299, 299) if arch == "inception_v3" else (224, 224))
    timm = optional("timm", f"--arch {arch} is not a torchvision name, and looking further")
    if ":" in name or not timm.is_model(name):
        raise InputError(f"--arch {arch} is not a torchvision or timm name; for your own model give file.py:factory")
    module = timm.create_model(name, num_classes=_classes(state))
    usual = timm_hints(module.pretrained_cfg, 0)
    return module, Hints(mean=usual.mean, std=usual.std, usual_size=usual.size)


def _only_match(state: State) -> str:
    matches = []
    for name, builder in _torchvision_builders(state).items():
        # RegNet reads tensor values while it is built, so it takes real memory and is tried only when the keys match.
        if name.startswith("regnet") and "trunk_output.block1.block1-0.proj.0.weight" not in state:
            continue
        with torch.device("cpu" if name.startswith("regnet") else "meta"), warnings.catch_warnings(action="ignore"):
            if name != "regnet_y_128gf" and not _mismatch(builder(), state):
                matches.append(name)
    if len(matches) != 1:
        fits = f"fit {' and '.join(matches)}" if matches else "fit no torchvision architecture"
        raise InputError(
            f"these weights {fits}: name theirs with --arch (a torchvision or timm name, or file.py:factory)"
        )
    return matches[0]
