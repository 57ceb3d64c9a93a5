import json
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision

from auditor import InputError
from auditor.models.opening import open_network
from tests.models.test_onnx_forms import assert_same
from tests.support import SAMPLES, Wrapped, sample_module, subject_of

FACTORY = f"{SAMPLES / 'net.py'}:sign_net"


def saved(content, name="model.pt"):
    torch.save(content, name)
    return Path(name)


def test_a_module_behaves_like_its_export_and_is_left_alone(plain):
    module = sample_module().train()
    assert_same(subject_of(module), plain)
    assert module.training
    assert all(parameter.requires_grad for parameter in module.parameters())


def test_a_module_that_ends_in_softmax_or_calls_view(plain):
    module = Wrapped(sample_module(), lambda net, x: net[13:](net[:12](x).view(len(x), -1)).softmax(1))
    assert_same(subject_of(module), plain)


@pytest.mark.parametrize("nest", [None, "state_dict", "model", "net"])
def test_a_nested_checkpoint_with_a_prefix(nest, plain):
    state = {f"module.{key}": value for key, value in sample_module().state_dict().items()}
    assert_same(subject_of(saved({nest: state, "epoch": 3} if nest else state), arch=FACTORY), plain)


def test_safetensors(plain):
    safetensors.torch.save_file(sample_module().state_dict(), "weights")
    assert_same(subject_of("weights", arch=FACTORY), plain)


def test_loading_is_strict():
    state = sample_module().state_dict()
    del state["0.weight"]
    with pytest.raises(InputError, match=r"0\.weight is missing"):
        open_network(saved(state), FACTORY)


def test_a_torchvision_architecture_is_recognised():
    path = saved(torchvision.models.squeezenet1_1(num_classes=7).state_dict())
    assert "squeezenet1_1" in open_network(path).identity.format
    with pytest.raises(InputError, match="--arch"):
        open_network(saved(sample_module().state_dict()))


def code_file(form, sample="clean"):
    module = sample_module(sample)
    with warnings.catch_warnings(action="ignore"):
        if form == "script":
            torch.jit._script.script(module).save("model.pt")
        elif form == "pt2":
            torch.export.save(torch.export.export(module, (torch.rand(2, 3, 32, 32),)), "model.pt2")
        else:
            saved(module)
    return next(Path().glob("model.pt*"))


@pytest.mark.parametrize("form", ["script", "pt2", "pickle"])
def test_formats_that_hold_code_need_trust(form, plain):
    with pytest.raises(InputError, match=r"can run code.*torch\.onnx\.export.*--trust-code"):
        open_network(code_file(form))
    assert_same(subject_of(code_file(form), trust_code=True), plain)


class _Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_code_in_a_checkpoint_does_not_run():
    with pytest.raises(InputError, match="can run code"):
        open_network(saved({"state_dict": _Touch()}), FACTORY)
    assert not Path("ran").exists()


def test_a_timm_folder_gives_its_own_preprocessing_and_names():
    import timm  # noqa: PLC0415

    source = timm.create_model("test_resnet", num_classes=3).eval()
    Path("folder").mkdir()
    safetensors.torch.save_file(source.state_dict(), "folder/model.safetensors")
    settings = {"input_size": [3, 48, 48], "mean": [0.1, 0.2, 0.3], "std": [0.5, 0.5, 0.5], "crop_pct": 0.9}
    config = {"architecture": "test_resnet", "num_classes": 3, "label_names": list("abc"), "pretrained_cfg": settings}
    Path("folder/config.json").write_text(json.dumps(config))
    network, x = open_network("folder"), torch.rand(2, 3, 48, 48)
    assert (network.hints.size, network.hints.mean, network.hints.class_names) == (
        (48, 48),
        (0.1, 0.2, 0.3),
        tuple("abc"),
    )
    assert torch.allclose(network.reference(x), source(x), atol=1e-5)


def transformers_folder(kind="ViTForImageClassification", **changes):
    import transformers  # noqa: PLC0415

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    source = getattr(transformers, kind)(transformers.ViTConfig(image_size=32, id2label={0: "cat", 1: "dog"}, **sizes))
    source.save_pretrained("folder")
    config = Path("folder/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    Path("folder/preprocessor_config.json").write_text(
        json.dumps({"size": 32, "image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    return source.eval()


def test_a_transformers_folder():
    source, x = transformers_folder(), torch.rand(2, 3, 32, 32)
    network = open_network("folder")
    assert (network.hints.size, network.hints.std, network.hints.class_names) == ((32, 32), (0.5,) * 3, ("cat", "dog"))
    assert torch.allclose(network.reference(x), source(x).logits, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("ViTModel", {"architectures": ["Wav2Vec2ForSequenceClassification"]}, "an audio model"),
        ("ViTModel", {"architectures": ["SegformerForSemanticSegmentation"]}, "a segmenter"),
        ("ViTModel", {"architectures": ["GPT2LMHeadModel"]}, "another task"),
        ("ViTModel", {"architectures": ["ViTForImageClassification"]}, "lack classifier"),
        ("ViTForImageClassification", {"num_hidden_layers": 10**6}, "far larger"),
        ("ViTForImageClassification", {"architectures": ["DetrForObjectDetection"]}, "a detector"),
        ("ViTForImageClassification", {"auto_map": {"AutoModel": "code.Model"}}, "never runs"),
        ("ViTForImageClassification", {"intermediate_size": 10**8}, "far larger"),
    ],
)
def test_a_folder_that_cannot_be_audited(kind, changes, message):
    transformers_folder(kind, **changes)
    with pytest.raises(InputError, match=message):
        open_network("folder")
