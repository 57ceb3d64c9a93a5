"""Damages model files at random, and opens each under a cap on memory: python -m tests.models.fuzzing SEED ROUNDS

It prints how often each outcome came. Anything but a model that runs or an InputError ends it with a traceback.
"""

import json
import random
import resource
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch
from torch import nn

from auditor import InputError
from auditor.models.opening import open_network
from auditor.models.places import files_read
from auditor.models.shrinking import SHAPE_FAULTS
from sample_models.export import export_onnx

SPARE_MEMORY = 2**31
FACTORY = f"{__file__}:tiny_net"
ODD_VALUES = [None, True, -1, 0, 10**12, 1e308, "", "../x", "x" * 300, [], [[]], {}, {"a": None}, [10**9] * 3]
ODD_NUMBERS = [-(2**40), -2, -1, 0, 1, 2, 7, 2**20, 2**40]


def tiny_net():
    front = [nn.Upsample((8, 8), mode="bilinear"), nn.Conv2d(3, 2, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*front, nn.Flatten(), nn.Linear(18, 3), nn.Softmax(1))


def damaged_bytes(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        start, length = draw.randrange(len(data)), draw.choice([1, 1, 1, 4, 8])
        other = draw.randrange(len(data))
        data[start : start + length] = draw.choice(
            [draw.randbytes(length), data[other : other + length], b"\xff" * length]
        )
    return bytes(data[: draw.randrange(len(data))] if draw.random() < 0.1 else data)


def damaged_json(value, draw):
    if not (isinstance(value, dict | list) and value) or draw.random() < 0.1:
        return draw.choice(ODD_VALUES)
    value = value.copy()
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = damaged_json(value[key], draw)
    return value


def damaged_graph(data, draw):
    """Still valid protobuf, which random bytes seldom are."""
    model = onnx.load_model_from_string(data)
    node, names = draw.choice(model.graph.node), ["", *(name for n in model.graph.node for name in n.output)]
    field = draw.choice([node.input, node.output, model.graph.input[0].type.tensor_type.shape.dim, node.attribute])
    if draw.random() < 0.3 or not field:
        node.op_type = draw.choice(["TopK", "If", "Gather", "Slice", "Resize", "Div", "Constant", "Pad", "FusedGemm"])
    elif draw.random() < 0.3:
        del field[draw.randrange(len(field))]
    elif isinstance(item := field[place := draw.randrange(len(field))], str):
        field[place] = draw.choice(names)
    elif isinstance(item, onnx.AttributeProto):
        number = draw.choice(ODD_NUMBERS)
        values = [number, [number] * draw.randint(1, 4), "x", onnx.numpy_helper.from_array(np.array([1, 3, number, 8]))]
        item.CopyFrom(onnx.helper.make_attribute(item.name, draw.choice(values)))
    else:
        item.dim_value = draw.choice(ODD_NUMBERS)
    return model.SerializeToString()


def damaged_archive(path, draw):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, damaged_bytes(data, draw) if name.endswith("data.pkl") else data)


def write_originals():
    """Each source, with the file of it that is damaged."""
    state = tiny_net().state_dict()
    content = {"model": state, "best": np.float64(1), "where": Path("runs"), "history": [1.0, (2, "a")]}
    torch.save(content, "zipped.pt")
    torch.save(content, "old.pt", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(state, "model.safetensors")
    export_onnx(tiny_net().eval(), torch.rand(2, 3, 16, 16), Path("model.onnx"))
    Path("folder").mkdir()
    safetensors.torch.save_file(state, "folder/shard.safetensors")
    settings = {
        "model.safetensors.index.json": {"weight_map": dict.fromkeys(state, "shard.safetensors")},
        "config.json": {"transformers_weights": "model.safetensors.index.json", "architectures": ["Net"]},
        "modules.json": [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": "1"}],
    }
    for name, value in settings.items():
        Path("folder", name).write_text(json.dumps(value))
    files = ["zipped.pt", "old.pt", "model.safetensors", "model.onnx"]
    return [*((name, Path(name)) for name in files * 2), *(("folder", Path("folder", name)) for name in settings)]


def damage(file, draw):
    data = file.read_bytes()
    if file.suffix == ".json":
        file.write_text(json.dumps(damaged_json(json.loads(data), draw)))
    elif file.suffix == ".onnx" and draw.random() < 0.7:
        file.write_bytes(damaged_graph(data, draw))
    elif file.name == "zipped.pt" and draw.random() < 0.7:
        damaged_archive(file, draw)
    else:
        file.write_bytes(damaged_bytes(data, draw))


def outcome(source):
    try:
        files_read(source)
        network = open_network(source, FACTORY)
        x = torch.rand(2, network.hints.channels or 3, *network.hints.size or (16, 16))
        try:
            network.reference(x)
            network.run(x, network.layers)
        except SHAPE_FAULTS:  # which the caller reports as a model that does not run at this size
            return "does not run"
    except InputError:
        return "refused"
    return "runs"


def main(seed, rounds):
    draw, outcomes = random.Random(seed), Counter()
    torch.manual_seed(seed)
    originals = write_originals()
    assert {outcome(source) for source, _ in originals} == {"runs"}
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_MEMORY,) * 2)
    for _ in range(rounds):
        source, file = draw.choice(originals)
        whole = file.read_bytes()
        damage(file, draw)
        outcomes[outcome(source)] += 1
        file.write_bytes(whole)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
