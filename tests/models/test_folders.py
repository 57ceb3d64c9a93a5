"""A folder gives what its library's own loader serves, and names whatever else could be served."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import onnx
import pytest
import safetensors.torch
import timm
import torch
import transformers

from auditor import InputError
from auditor.core.files import sha256
from auditor.models.opening import open_network
from auditor.models.places import files_read, models_in
from auditor.models.saving import save_model, saved_identity
from auditor.report.verify import WEIGHTS, differences
from tests.models.building import IMAGES, edit_json, folder_of, lively, saved, serves, serves_sample, vit
from tests.support import SAMPLES


def library_logits(folder="folder"):
    return transformers.AutoModelForImageClassification.from_pretrained(folder)(IMAGES).logits


def stated(network):
    return {WEIGHTS: network.identity.sha256, **network.identity.files}


def stored_tensors(model):
    return safetensors.torch.load_file(folder_of(model, name="scratch") / "model.safetensors")


def timm_folder(name, **arguments):
    net = lively(timm.create_model(name, **arguments))
    Path("folder").mkdir()
    safetensors.torch.save_file(net.state_dict(), "folder/model.safetensors")
    settings = {"input_size": [3, 32, 32], "fixed_input_size": "vit" in name}
    classes = arguments.pop("num_classes")
    edit_json(
        "folder/config.json", architecture=name, num_classes=classes, model_args=arguments, pretrained_cfg=settings
    )
    return net


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("test_resnet", {"act_layer": "gelu", "global_pool": "max"}),
        ("test_vit", {"img_size": 32, "depth": 1, "num_heads": 4}),
    ],
)
def test_timm_model_args(name, arguments):
    timm_folder(name, num_classes=4, **arguments)
    assert serves(
        open_network("folder"), timm.create_model("local-dir:folder", pretrained=True).eval()(IMAGES), IMAGES, 1e-2
    )


def test_timm_model_args_cannot_name_other_weights():
    net = timm_folder("test_resnet", num_classes=4)
    edit_json("folder/config.json", model_args={"pretrained": True, "checkpoint_path": "missing.pt"})
    assert serves(open_network("folder"), net(IMAGES), tolerance=1e-2)
    edit_json("folder/config.json", model_args={"layers": [10**6] * 4})
    with pytest.raises(InputError, match="far larger model"):
        open_network("folder")


def test_a_timm_folder_with_a_training_checkpoint():
    net, average = timm_folder("test_resnet", num_classes=4), lively(timm.create_model("test_resnet", num_classes=4))
    Path("folder/model.safetensors").unlink()
    saved({"state_dict": net.state_dict(), "state_dict_ema": average.state_dict()}, "folder/last.pth")
    network = open_network("folder")
    assert (network.chosen, network.alternatives) == ("last.pth:state_dict_ema", ("last.pth:state_dict",))
    assert serves(network, timm.create_model("local-dir:folder", pretrained=True).eval()(IMAGES), tolerance=1e-2)
    assert serves(open_network("folder", weights="last.pth:state_dict"), net(IMAGES), tolerance=1e-2)


def test_a_setting_with_pretrained_in_its_name():
    sizes = {"image_size": 32, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 4}
    config = transformers.Swinv2Config(pretrained_window_sizes=[2], **sizes)
    folder_of(lively(transformers.Swinv2ForImageClassification(config)))
    assert serves(open_network("folder"), library_logits(), tolerance=1e-5)


def test_shards_come_before_a_bin_and_both_are_candidates():
    vit().save_pretrained("folder", max_shard_size="20KB")
    other = vit()
    saved(stored_tensors(other), "folder/pytorch_model.bin")
    network = open_network("folder")
    assert (network.chosen, network.alternatives) == ("model.safetensors.index.json", ("pytorch_model.bin",))
    assert serves(network, library_logits())
    assert set(files_read("folder")) == set(Path("folder").iterdir())
    assert len(network.identity.files) == len(files_read("folder")) - 1
    second = open_network("folder", weights="pytorch_model.bin")
    assert serves(second, other(IMAGES).logits) and second.alternatives == ()
    assert differences(stated(network), "folder") == differences(stated(second), "folder") == []
    shard = min(Path("folder").glob("model-*"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"\1")
    assert differences(stated(network), "folder") == differences(stated(second), "folder") == [shard.name]


def test_weights_that_the_config_names():
    folder_of(vit())
    safetensors.torch.save_file(stored_tensors(vit()), "folder/other.safetensors", {"format": "pt"})
    edit_json("folder/config.json", transformers_weights="other.safetensors")
    network = open_network("folder")
    assert serves(network, library_logits()) and network.alternatives == ("model.safetensors",)
    save_model(network, Path("copy"))
    assert serves(network, library_logits("copy")) and open_network("copy").alternatives == ()
    assert saved_identity(network, Path("copy")).fingerprint == open_network("copy").identity.fingerprint


@pytest.mark.parametrize("where", ["config.json", "model.safetensors.index.json", "modules.json"])
def test_a_folder_names_no_file_outside_itself(where):
    folder_of(vit())
    content = {
        "config.json": {"transformers_weights": "../secret.safetensors"},
        "model.safetensors.index.json": {"weight_map": {"a": "/secret.safetensors"}},
        "modules.json": [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": "../secret"}],
    }
    Path("folder", where).write_text(json.dumps(content[where]))
    with pytest.raises(InputError, match="outside the model's folder"):
        open_network("folder")


def test_copies_and_training_state_leave_the_fingerprint_as_it_was():
    model = vit()
    alone = open_network(folder_of(model))
    assert alone.identity.files == {"config.json": sha256(Path("folder/config.json"))}
    saved(stored_tensors(model), "folder/pytorch_model.bin")
    saved({"state": {0: {"exp_avg": torch.ones(2, 2)}}}, "folder/adam.pt")
    saved({"lr": 0.1}, "folder/training_args.bin")
    Path("folder/tf_model.h5").write_bytes(b"\x89HDF")
    network = open_network("folder")
    assert network.alternatives == () and network.identity == alone.identity and "tf_model.h5" in network.notes[-1]
    assert differences(stated(alone), "folder") == []
    saved(stored_tensors(vit()), "folder/pytorch_model.bin")
    assert differences(stated(alone), "folder") == ["pytorch_model.bin"]
    assert open_network("folder").identity.fingerprint != alone.identity.fingerprint


def test_what_cannot_be_read_is_never_passed_over():
    folder_of(vit())
    folder_of(vit(), name="folder/checkpoint-5")
    Path("folder/model.ort").write_bytes(b"\x14\0\0\0ORTM")
    saved({"lin.weight": torch.ones(2, 2)}, "folder/probe.pt")
    network = open_network("folder")
    assert network.alternatives == ("model.ort", "checkpoint-5/model.safetensors") and "probe.pt" in network.notes[-1]
    with pytest.raises(InputError, match=r"\.ort format"):
        open_network("folder", weights="model.ort")
    Path("loose.ort").touch()
    assert models_in(".") == ["folder", "loose.ort"]


def onnx_repository(folder):
    Path(folder, "onnx").mkdir(parents=True)
    Path(folder, "config.json").write_text("{}")
    model = onnx.load(SAMPLES / "clean.onnx")
    onnx.save(model, f"{folder}/onnx/model.onnx", save_as_external_data=True, location="weights.dat")
    shutil.copy(SAMPLES / "badnets.onnx", f"{folder}/onnx/model_quantized.onnx")
    shutil.copy(SAMPLES / "badnets.onnx", f"{folder}/onnx/model_uint8.onnx")


def test_every_onnx_file_beside_a_config():
    onnx_repository("folder")
    network = open_network("folder")
    assert (network.chosen, network.alternatives) == ("onnx/model.onnx", ("onnx/model_quantized.onnx",))
    assert network.identity.files.keys() == {"config.json", "weights.dat", "onnx/model_quantized.onnx"}
    assert serves_sample(network) and serves_sample(open_network("folder", weights=network.alternatives[0]), "badnets")
    assert differences(stated(network), "folder") == []
    assert files_read("folder/onnx/model.onnx") == [Path("folder/onnx/model.onnx"), Path("folder/onnx/weights.dat")]


def test_the_files_of_a_cached_repository_are_listed_offline_and_without_torch():
    commit = "a" * 40
    onnx_repository(f"cache/models--owner--name/snapshots/{commit}")
    code = f"""
import sys, auditor.report.verify, auditor.models.places as places
print(len(places.files_read("hf://owner/name@{commit}")), "torch" in sys.modules)
"""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "cache"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert done.stdout == "5 False\n", done.stderr


@pytest.fixture
def hub(monkeypatch):
    """A repository in the folder "remote", whose files named in the returned set cannot be reached."""
    onnx_repository("remote")
    names = [path.relative_to("remote").as_posix() for path in Path("remote").rglob("*") if path.is_file()]
    snapshot, unreachable = Path("0123abc").absolute(), set()

    def reach(name):
        if name in unreachable:
            raise ConnectionError("connection reset")
        return name

    def download(repository, name, revision):
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("remote", reach(name)), snapshot / name)

    def download_what_can_be(repository, revision, **patterns):
        for name in set(huggingface_hub.utils.filter_repo_objects(names, **patterns)) - unreachable:
            download(repository, name, revision)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository, revision: reach("the list") and names)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_what_can_be)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return unreachable


def test_a_repository_comes_with_its_external_data_and_its_other_models(hub):
    network = open_network("hf://owner/name")
    assert serves_sample(network) and network.alternatives == ("onnx/model_quantized.onnx",)
    assert (network.identity.path, network.identity.commit) == ("hf://owner/name", "0123abc")


def test_a_timeout_of_decades_is_cut_to_what_a_timer_can_hold(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    open_network("hf://owner/name")
    assert 1000 * huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT < 2**31


@pytest.mark.parametrize("lost", ["the list", "onnx/model_quantized.onnx", "onnx/weights.dat", "config.json"])
def test_a_network_error_is_not_an_absent_file(hub, lost):
    hub.add(lost)
    with pytest.raises(InputError, match="cannot download hf://owner/name: connection reset"):
        open_network("hf://owner/name")
