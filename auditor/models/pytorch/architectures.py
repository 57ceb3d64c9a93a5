"""Builds the module that a set of weights belongs to."""

import importlib.util
import inspect
import math
import runpy
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional
from auditor.models.preprocessing import Hints
from auditor.models.processors import timm_hints
from auditor.models.pytorch.network import Built

Weights = Mapping[str, Tensor]
IMAGENET_CLASSES = 1000
_HEADS = ("fc", "classifier", "head", "heads", "linear")
_CIFAR_NAMES = {"shortcut": "downsample", "linear": "fc"}  # as the usual ResNet for small images has them
_SMALL_STEM = "This ResNet has a 3x3 stem, so it was built as is usual for small images: stride 1 and no max pooling."


@dataclass(frozen=True, eq=False)
class Architecture:
    name: str
    make: Callable[[Weights], Built]  # with its sizes read off the weights, which are not loaded yet
    builds_on_meta: bool = True
    is_body: bool = False  # of a model whose head may lie beside it, under other names
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of its parts

    @cached_property
    def keys(self) -> list[str]:
        return list(self.outline({}).state_dict())

    def renamed(self, key: str) -> str:
        return ".".join(self.aliases.get(part, part) for part in key.split(".")) if self.aliases else key

    def outline(self, state: Weights) -> nn.Module:
        """A module with the right names and shapes, which takes no memory if it can."""
        with torch.device("meta" if self.builds_on_meta else "cpu"), warnings.catch_warnings(action="ignore"):
            return self.make(state).module

    def build(self, state: Weights) -> Built:
        with warnings.catch_warnings(action="ignore"):
            built = self.make(state)
        loaded = built.module.state_dict()  # it carries each part's version, which some parts insist on
        loaded.update(state)
        built.module.load_state_dict(loaded)
        return replace(built, aliases=self.aliases)


def architectures_for(arch: str | None, names: Iterable[str]) -> list[Architecture]:
    """What `--arch` may mean, in order of preference. Without it, whatever could fit tensors with these `names`."""
    if arch is None:
        # RegNet reads tensor values while it is built, so it takes real memory and is tried only when the keys match.
        is_regnet = any("trunk_output.block1" in name for name in names)
        known = _torchvision().items()
        return [found for name, found in known if (is_regnet or found.builds_on_meta) and name != "regnet_y_128gf"]
    if ".py:" in arch:
        return [Architecture(Path(arch).name, partial(_from_factory, arch, _factory(arch)), builds_on_meta=False)]
    found = [_torchvision()[arch]] if arch in _torchvision() else []
    if found and importlib.util.find_spec("timm") is None:
        return found
    timm, name = optional("timm", f"--arch {arch} is not a torchvision name, and looking further"), arch.split("/")[-1]
    if arch in (name, f"timm/{name}") and ":" not in name and timm.is_model(name):
        found += [
            Architecture(name, partial(_from_timm, name, has_head), is_body=not has_head) for has_head in (True, False)
        ]
    if not found:
        raise InputError(f"--arch {arch} is not a torchvision or timm name; for your own model give file.py:factory")
    return found


@cache
def imagenet_names() -> tuple[str, ...]:
    """Each name starts with its WordNet id, so that folders named either way are understood."""
    info = optional("timm.data", "this model").ImageNetInfo()
    return tuple(f"{info.index_to_label_name(n)} {info.index_to_description(n)}" for n in range(IMAGENET_CLASSES))


def class_count(state: Weights) -> int:
    matrices = [key for key, value in state.items() if value.dim() > 1]
    heads = [key for key in matrices if key.partition(".")[0] in _HEADS] or matrices
    if heads == sorted(heads):  # as safetensors keeps them, with a tenth layer before a second
        heads.sort(key=lambda key: [part.zfill(9) if part.isdecimal() else part for part in key.split(".")])
    count = len(state[heads[-1]]) if heads else IMAGENET_CLASSES
    if count > limits.CLASSES:
        raise InputError(f"the weights are for {count:,} classes; the limit is {limits.CLASSES:,}")
    return count


def _channels(state: Weights) -> int:
    """Depthwise kernels have one input channel too, so an image is grey only if no kernel has three."""
    kernels = [value for value in state.values() if value.dim() == 4]
    return 1 if kernels and all(kernel.shape[1] != 3 for kernel in kernels) else 3


def _trained_side(state: Weights, positions: str, patches: str) -> int | None:
    """A vision transformer has a position for each patch of the size that it was trained at."""
    if positions not in state or patches not in state or state[positions].dim() != 3 or state[patches].dim() != 4:
        return None
    side = math.isqrt(state[positions].shape[1]) * state[patches].shape[3]
    return side if 0 < side <= limits.INPUT_SIDE else None


@contextmanager
def _users_code(arch: str) -> Iterator[None]:
    sys.path.insert(0, str(Path(arch.rpartition(":")[0]).resolve().parent))
    try:
        yield
    except Exception as error:
        raise InputError(f"--arch: {arch} failed: {first_line(error)}") from error
    finally:
        sys.path.pop(0)


def _factory(arch: str) -> Callable[..., Any]:
    """The user's own code, named on the command line. It is never taken from a model file."""
    file, _, name = arch.rpartition(":")
    with _users_code(arch):
        defined = runpy.run_path(file)
    if not callable(defined.get(name)):
        raise InputError(f"--arch: {file} defines no {name}")
    factory: Callable[..., Any] = defined[name]
    return factory


def _from_factory(arch: str, factory: Callable[..., Any], state: Weights) -> Built:
    parameters = inspect.signature(factory).parameters.values()
    needs = {
        p.name: class_count(state) for p in parameters if p.default is p.empty and p.name in ("num_classes", "classes")
    }
    with _users_code(arch):
        module = factory(**needs)
    if not isinstance(module, nn.Module):
        raise InputError(f"--arch: {arch} returned {type(module).__name__}, not a torch.nn.Module")
    return Built(module, Path(arch).name, Hints())


@cache
def _torchvision() -> dict[str, Architecture]:
    models = optional("torchvision.models", "a checkpoint")  # slow to import
    return {
        name: Architecture(
            name,
            partial(_from_torchvision, partial(models.get_model, name), name),
            builds_on_meta=not name.startswith("regnet"),
            aliases=_CIFAR_NAMES if "resne" in name else {},
        )
        for name in models.list_models(models)
    }


def _from_torchvision(create: Callable[..., nn.Module], name: str, state: Weights) -> Built:
    options: dict[str, Any] = {"num_classes": class_count(state)}
    hints = Hints(usual_size=(299, 299) if name == "inception_v3" else (224, 224))
    if name in ("googlenet", "inception_v3"):
        options |= {"aux_logits": any(key.lower().startswith("aux") for key in state), "init_weights": False}
    if name.startswith("vit") and (side := _trained_side(state, "encoder.pos_embedding", "conv_proj.weight")):
        options["image_size"], hints = side, Hints(size=(side, side))
    built = Built(create(**options), name, hints)
    return _with_own_stem(built, state) if "resne" in name else built


def _from_timm(name: str, has_head: bool, state: Weights) -> Built:
    create = partial(optional("timm", name).create_model, name, num_classes=class_count(state) if has_head else 0)
    side = _trained_side(state, "pos_embed", "patch_embed.proj.weight")
    try:
        module = create(in_chans=_channels(state), img_size=side)
    except TypeError, AssertionError:  # the weights are those of some other kind of model
        module = create()
    usual = timm_hints(module.pretrained_cfg)
    in_colour = _channels(state) == 3
    hints = Hints(
        size=(side, side) if side else None,
        mean=usual.mean if in_colour else None,
        std=usual.std if in_colour else None,
        usual_size=usual.size,
        framing=usual.framing,
        task=None if has_head else "embedding",
    )
    built = Built(module, name, hints)
    return _with_own_stem(built, state) if type(module).__name__ == "ResNet" else built


def _with_own_stem(built: Built, state: Weights) -> Built:
    """People replace a ResNet's first convolution, for grey images and for small ones."""
    kernel, stem = state.get("conv1.weight"), built.module.conv1
    if kernel is None or not isinstance(stem, nn.Conv2d) or kernel.dim() != 4 or kernel.shape[1] not in (1, 3):
        return built
    if kernel.shape[2:] != (3, 3) or stem.kernel_size == (3, 3):
        built.module.conv1 = nn.Conv2d(kernel.shape[1], stem.out_channels, 7, 2, 3, bias=False)
        return built
    built.module.conv1 = nn.Conv2d(kernel.shape[1], stem.out_channels, 3, 1, 1, bias="conv1.bias" in state)
    built.module.maxpool = nn.Identity()
    return replace(built, hints=Hints(usual_size=(32, 32), task=built.hints.task), notes=(_SMALL_STEM,))
