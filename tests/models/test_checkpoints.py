"""Any ordinary checkpoint is read, and nothing in any checkpoint runs."""

import argparse
import collections
import datetime
import enum
import functools
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from auditor import InputError
from auditor.models.opening import open_network
from auditor.models.pytorch.checkpoints import read_checkpoint
from auditor.models.saving import save_model
from auditor.models.sniffing import sniff
from tests.models.building import FACTORY, IMAGES, lively, saved, serves, serves_sample, weights
from tests.support import sample_module

CLEAN, BADNETS = weights(), weights("badnets")


class Colour(enum.Enum):
    RED = 1


class Flags(dict):
    pass


def prefixed(prefix, state=CLEAN):
    return {prefix + key: value for key, value in state.items()}


def adam_state():
    module = sample_module()
    optimiser = torch.optim.Adam(module.parameters())
    module(IMAGES).sum().backward()
    optimiser.step()
    return optimiser.state_dict()


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_whatever_lies_beside_the_weights(protocol, zipped):
    beside = {
        "args": argparse.Namespace(folder=Path("runs"), device=torch.device("cpu"), colour=Colour.RED, lr=0.1),
        "best": np.float64(0.9),
        "order": np.arange(9),
        "random": np.random.default_rng(0),
        "when": datetime.datetime.now(datetime.UTC),
        "counts": collections.defaultdict(list, {(1, 2): {3}}),
        "schedule": functools.partial(max, 1),
        "loss": nn.CrossEntropyLoss(torch.ones(6)),
        "optimizer": adam_state(),
    }
    path = saved({"model": CLEAN, **beside}, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    network = open_network(path, FACTORY)
    assert serves_sample(network)
    assert (network.chosen, network.alternatives) == ("model", ())
    assert "argparse.Namespace" in network.notes[0]


LAYOUTS = {
    "any key, beside loose tensors": ({"netC": CLEAN, "grid": torch.zeros(1, 32, 32, 2)}, "'netC'"),
    "nested keys": ({"run": {"best": [Flags(weights=CLEAN)]}}, "'run.best.0.weights'"),
    "an attribute": (argparse.Namespace(net=CLEAN), "'net'"),
    "a prefix": ({"state_dict": prefixed("model._orig_mod.") | {"loss.weight": torch.ones(6)}}, "'model._orig_mod.'"),
    "a wrapper inside": ({key.replace(".", ".module."): value for key, value in CLEAN.items()}, ""),
    "a profiler's buffers": (CLEAN | {"total_ops": torch.zeros(1), "0.total_params": torch.zeros(1)}, "total_ops"),
    "loose among the weights": (CLEAN | {"epoch": torch.tensor(3), "optimizer": adam_state()}, "epoch"),
    "parameters": ({key: nn.Parameter(value, requires_grad=False) for key, value in CLEAN.items()}, ""),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_are_found_and_what_was_stripped_is_told(layout):
    content, told = LAYOUTS[layout]
    network = open_network(saved(content), FACTORY)
    assert serves_sample(network) and network.alternatives == ()
    assert told in " ".join(network.notes)


def test_a_plain_pickle_of_tensors():
    Path("model.pkl").write_bytes(pickle.dumps({"net": CLEAN}))
    assert serves_sample(open_network("model.pkl", FACTORY))


_DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool, torch.float8_e5m2]
_VIEWS = [lambda t: t, lambda t: t.T, lambda t: t[1:, ::2], lambda t: t[0, 0], lambda t: t[:0]]
_TENSORS = st.builds(
    lambda dtype, view: view(torch.arange(12.0).view(3, 4).to(dtype)), st.sampled_from(_DTYPES), st.sampled_from(_VIEWS)
)
_TREES = st.recursive(
    _TENSORS | st.integers() | st.text(max_size=3) | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


def _plainly(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.float().tolist()
    if isinstance(value, dict):
        return {key: _plainly(item) for key, item in value.items()}
    return type(value)(map(_plainly, value)) if isinstance(value, list | tuple) else value


@given(_TREES, st.sampled_from([2, 3, 4, 5]))
def test_the_reader_gives_back_what_torch_saved(tree, protocol):
    path = saved(tree, pickle_protocol=protocol)
    assert _plainly(read_checkpoint(path, sniff(path)).content) == _plainly(tree)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN | {"16.weight": torch.ones(2, 2)}, r"16\.weight is \[2, 2\] in the file and missing in the model"),
        (CLEAN | {"cls_token": torch.ones(1, 4)}, "cls_token is"),
        (CLEAN | {"0.weight": torch.ones(16, 3, 5, 5)}, r"0\.weight is \[16, 3, 5, 5\] in the file"),
        ({"netG": {"up.weight": torch.ones(2, 2)}, "netD": {"w": torch.ones(2, 2)}}, "Its keys: netG, netD"),
        ({"a": CLEAN, "a.0.weight": BADNETS["0.weight"]}, "two things under the name"),
        ({"0.weight": torch.zeros(1).expand(10**5, 10**5)}, "far more weights than it holds"),
        ({"model": sample_module(), "epoch": 3}, r"a pickled module \(torch\.nn\.modules\.container\.Sequential\)"),
    ],
)
def test_loading_is_strict_and_a_refusal_names_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        open_network(saved(content), FACTORY)


class Payload:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


class Marker:
    """Leaves a mark if it is ever made, or given a state."""

    def __new__(cls, *arguments):
        Path("ran").touch()
        return super().__new__(cls)

    def __setstate__(self, state):
        Path("ran").touch()


PAYLOADS = {
    "posix.system|nt.system": (os.system, ("touch ran",)),
    "builtins.exec": (exec, ("open('ran', 'w')",)),
    "subprocess.Popen": (subprocess.Popen, (["touch", "ran"],)),
    "Path.touch": (Path.touch, (Path("ran"),)),
    "io.open": (open, ("ran", "w")),
    "torch.serialization.load": (torch.load, ("ran",)),
    "pickle.loads": (pickle.loads, (b"cbuiltins\nopen\n(Vran\nVw\ntR.",)),
    "its own making": (functools.partial(os.system, "touch ran"), ()),
}


@pytest.mark.parametrize("named", PAYLOADS)
@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4, "_use_new_zipfile_serialization": False}])
def test_a_payload_beside_good_weights_is_named_and_never_runs(named, options):
    path = saved({"state_dict": CLEAN, "note": Payload(*PAYLOADS[named])}, **options)
    with pytest.raises(InputError, match=f"({named}).*can run code"):
        open_network(path, FACTORY)
    assert not Path("ran").exists()


def test_an_unknown_class_is_named_and_never_made():
    path = saved({"state_dict": CLEAN, "note": Payload(Marker, (1,), {"a": 1})})
    network = open_network(path, FACTORY)
    save_model(network, Path("copy.pt"))
    assert "Marker" in network.notes[0] and serves_sample(open_network("copy.pt", FACTORY))
    assert torch.load("copy.pt", weights_only=True).keys() == {"state_dict", "note"}
    assert not Path("ran").exists()
    open_network(path, FACTORY, trust_code=True)
    assert Path("ran").exists()


def test_a_tensor_whose_values_are_swapped_as_it_loads():
    swapped = Payload(
        torch._utils._rebuild_parameter_with_state, (CLEAN["0.weight"], False, {}, {"data": torch.ones(1)})
    )
    with pytest.raises(InputError, match="swaps the values"):
        open_network(saved(CLEAN | {"0.weight": swapped}), FACTORY)


def _parameters_only(state):
    return {key: value for key, value in state.items() if "running" not in key and "batches" not in key}


TWO_SETS = {
    "an average": ({"state_dict": CLEAN, "state_dict_ema": BADNETS}, "state_dict_ema", "state_dict"),
    "a teacher": ({"teacher": prefixed("module."), "model": BADNETS}, "model", "teacher"),
    "under prefixes": ({"x": prefixed("net.", BADNETS) | prefixed("ema.module.")}, "x.net", "x.ema.module"),
    "among the weights": (BADNETS | prefixed("ema."), "top", "ema"),
    "an ensemble": ({"members": [BADNETS, CLEAN]}, "members.0", "members.1"),
    "parameters alone": ({"model": BADNETS, "shadow": _parameters_only(CLEAN)}, "model", "shadow"),
}


@pytest.mark.parametrize("layout", TWO_SETS)
def test_each_set_of_weights_is_a_candidate(layout):
    content, first, second = TWO_SETS[layout]
    network = open_network(saved(content), FACTORY)
    assert (network.chosen, network.alternatives) == (first, (second,)) and serves_sample(network, "badnets")
    other = open_network("model.pt", FACTORY, weights=second)
    assert (other.chosen, other.alternatives) == (second, ()) and serves_sample(other, "clean")
    with pytest.raises(InputError, match=f"has no 'other'. It has: {first}, {second}"):
        open_network("model.pt", FACTORY, weights="other")


def test_copies_and_other_models_are_no_alternatives():
    copies = {"model": CLEAN, "best": {key: value.clone() for key, value in CLEAN.items()}, "whole": sample_module()}
    network = open_network(saved(copies | {"generator": nn.Linear(4, 4).state_dict()}), FACTORY)
    assert network.alternatives == () and "generator" in network.notes[-1]


def test_a_pickled_module_beside_plain_weights_is_a_candidate_that_needs_trust():
    path = saved({"state_dict": CLEAN, "ema": sample_module("badnets")})
    assert open_network(path, FACTORY).alternatives == ("ema",)
    with pytest.raises(InputError, match="--trust-code"):
        open_network(path, FACTORY, weights="ema")
    assert serves_sample(open_network(path, FACTORY, True, "ema"), "badnets")


def test_a_saved_checkpoint_serves_the_trained_weights_under_every_key():
    path = saved({"state_dict": CLEAN, "state_dict_ema": prefixed("module.", BADNETS), "best": np.float64(1)})
    network, parameters = open_network(path, FACTORY, weights="state_dict").unfrozen()
    parameters[0].data *= 0.5
    save_model(network.frozen(), Path("new.pt"))
    again = open_network("new.pt", FACTORY)
    assert again.alternatives == () and serves(again, network.reference(IMAGES))


def test_a_resnet_with_a_stem_for_small_images():
    net = torchvision.models.resnet18(num_classes=10)
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    names = {key.replace("downsample", "shortcut").replace("fc.", "linear."): v for key, v in net.state_dict().items()}
    network = open_network(saved({"net": prefixed("module.", names)}), "resnet18")
    assert serves(network, net.eval()(IMAGES)) and "3x3 stem" in network.notes[-1]
    save_model(network, Path("new.pt"))
    assert torch.load("new.pt")["net"].keys() == prefixed("module.", names).keys()


@pytest.mark.parametrize(
    ("name", "options", "size", "task"),
    [
        ("test_vit", {"img_size": 32, "num_classes": 5}, (32, 32), None),
        ("test_resnet", {"num_classes": 0}, None, "embedding"),
        ("test_convnext", {"in_chans": 1, "num_classes": 12}, None, None),
    ],
)
def test_timm_weights_give_their_own_sizes(name, options, size, task):
    net, x = lively(timm.create_model(name, **options)), IMAGES[:, : options.get("in_chans", 3)]
    safetensors.torch.save_file(net.state_dict(), "weights")
    network = open_network("weights", name)
    assert serves(network, net(x), x, 1e-3) and (network.hints.size, network.hints.task) == (size, task)


def test_a_body_is_not_audited_without_the_head_that_lies_beside_it():
    body = timm.create_model("test_resnet", num_classes=0).state_dict()
    with pytest.raises(InputError, match="do not fit test_resnet"):
        open_network(saved(prefixed("backbone.", body) | {"head.weight": torch.ones(3, 96)}), "test_resnet")


@pytest.mark.parametrize(
    "data",
    [
        b"K\1r\xff\xff\xff\x7f.",  # a memo index of two billion
        b"}K\1" + b"2\x86" * 200 + b"K\1s.",  # a key that takes 2**200 steps to hash
        b")" + b"\x85" * 50_000 + b".",  # nesting that would overflow the stack
        b"\x8e" + (2**60).to_bytes(8, "little") + b".",  # an exabyte of text
        b"]2a.",  # a list that holds itself
    ],
    ids=["memo", "hash", "depth", "length", "cycle"],
)
def test_a_pickle_that_is_built_to_exhaust_its_reader(data):
    Path("model.pkl").write_bytes(b"\x80\4" + data)
    with pytest.raises(InputError, match=r"holds no weights|damaged"):
        open_network("model.pkl", FACTORY)
