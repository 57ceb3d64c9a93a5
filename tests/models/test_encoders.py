"""Encoders give one embedding a sample, as their own libraries compute it."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch import nn

from auditor import InputError
from auditor.models.opening import open_network
from auditor.models.saving import save_model
from tests.models.building import (
    IMAGES,
    SMALL,
    TEXTS,
    WORDS,
    bert,
    edit_json,
    feeds_of,
    folder_of,
    ids_of,
    lively,
    serves,
    tokenizer,
    traced,
    vit,
)
from tests.models.test_folders import timm_folder

CLASSES = ["cat", "dog", "a dog ran"]


def assert_trains_and_saves(network, x, **options):
    twin, weights = network.unfrozen()
    twin.run(x)[0][:, 0].sum().backward()
    assert all(weight.grad is not None for weight in weights)
    for weight in weights:
        weight.data += 0.05 * weight.grad.sign()
    trained = twin.frozen()
    save_model(trained, Path("trained"))
    assert serves(open_network("trained", **options), trained.reference(x), x, 1e-3)
    assert not serves(network, trained.reference(x), x, 1e-3)


def _resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    return lively(transformers.ResNetModel(config))


@pytest.mark.parametrize(
    ("build", "embedding"),
    [
        (lambda: vit("ViTModel"), lambda model: model(IMAGES).pooler_output),
        (lambda: vit("ViTForMaskedImageModeling"), None),
        (_resnet, lambda model: model(IMAGES).pooler_output.flatten(1)),
        (
            lambda: lively(transformers.Dinov2Model(transformers.Dinov2Config(image_size=32, patch_size=8, **SMALL))),
            lambda model: model(IMAGES).pooler_output,
        ),
    ],
    ids=["ViT", "ViT with no pooler", "ResNet", "DINOv2"],
)
def test_a_transformers_backbone(build, embedding):
    model = build()
    network = open_network(folder_of(model))
    assert serves(network, embedding(model) if embedding else model.vit(IMAGES).last_hidden_state[:, 0])
    assert (network.hints.task, network.has_head, network.hints.class_names) == ("embedding", False, None)
    assert_trains_and_saves(network, IMAGES)


def test_a_timm_backbone():
    net = timm_folder("test_resnet", num_classes=0)
    network = open_network("folder")
    assert serves(network, net(IMAGES), tolerance=1e-2) and (network.hints.task, network.has_head) == (
        "embedding",
        False,
    )
    save_model(network, Path("copy"))
    assert serves(open_network("copy"), network.reference(IMAGES))


@pytest.mark.parametrize(
    ("settings", "task"),
    [
        ({}, None),
        ({"problem_type": "single_label_classification"}, "single-label"),
        ({"problem_type": "multi_label_classification"}, "multi-label"),
        ({"problem_type": "regression", "num_labels": 1}, "regression"),
    ],
)
def test_the_task_that_a_config_states(settings, task):
    network = open_network(folder_of(bert(**settings), tokenizer()))
    assert (network.hints.task, network.has_head, network.gives_logits) == (task, True, True)


def dual_encoder(family):
    text = SMALL | {"vocab_size": len(WORDS), "max_position_embeddings": 12, "eos_token_id": 3, "bos_token_id": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config=text | {"pad_token_id": 0}, vision_config=SMALL | {"image_size": 32, "patch_size": 8}
    )
    return lively(getattr(transformers, f"{family}Model")(config))


@pytest.mark.parametrize(
    ("family", "padding"), [("CLIP", {"padding": True}), ("Siglip", {"padding": "max_length", "max_length": 12})]
)
def test_a_dual_encoder_is_an_image_tower_or_a_zero_shot_classifier(family, padding):
    model = dual_encoder(family)
    tower = open_network(folder_of(model, tokenizer()))
    assert serves(tower, model.get_image_features(IMAGES).pooler_output) and tower.hints.task == "embedding"
    prompts = tokenizer()([f"This is a photo of {name}." for name in CLASSES], **padding)
    network = open_network("folder", class_names=CLASSES)
    assert serves(network, model(torch.tensor(prompts.input_ids), IMAGES).logits_per_image)
    assert (network.hints.task, network.hints.class_names, network.has_head) == ("single-label", tuple(CLASSES), True)
    assert_trains_and_saves(network, IMAGES, class_names=CLASSES)


class Exported(nn.Module):
    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *values):
        answer = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(answer[name] for name in self.outputs)


def export(model, feeds, outputs, name="model.onnx"):
    model.set_attn_implementation("eager")
    axes = [0] if "pixel_values" in feeds else [0, 1]
    return traced(Exported(model, list(feeds), outputs), tuple(feeds.values()), name, list(feeds), outputs, axes)


@pytest.mark.parametrize("outputs", [["last_hidden_state"], ["last_hidden_state", "pooler_output"]])
def test_the_export_of_a_backbone(outputs):
    model = vit("ViTModel")
    network, answer = open_network(export(model, {"pixel_values": IMAGES}, outputs)), model(IMAGES)
    assert serves(network, answer.pooler_output if outputs[1:] else answer.last_hidden_state[:, 0])
    assert (network.hints.task, network.has_head, network.output_name) == ("embedding", False, outputs[-1])
    assert_trains_and_saves(network, IMAGES)


def test_the_export_of_both_towers():
    model, feeds = dual_encoder("CLIP"), {"input_ids": feeds_of().input_ids, "pixel_values": IMAGES}
    network = open_network(export(model, feeds, ["logits_per_image", "text_embeds", "image_embeds"]))
    assert serves(network, model(**feeds).image_embeds) and network.hints.task == "embedding"


def sentence_model(*after, **options):
    folder_of(bert("BertModel"), tokenizer(), name="body")
    model = SentenceTransformer(modules=[modules.Transformer("body"), *after], device="cpu", **options)
    model.save("folder", create_model_card=False)


def library_embeddings(texts=TEXTS, folder="folder"):
    return SentenceTransformer(folder, device="cpu").encode(texts, convert_to_tensor=True).clone()


def test_a_sentence_encoder_with_its_own_modules():
    pooling = modules.Pooling(16, modules.Pooling.POOLING_MODES)
    after = [modules.Dense(96, 8), modules.Dense(8, 4, False, nn.Identity(), use_residual=True), modules.LayerNorm(4)]
    sentence_model(pooling, *after, modules.Normalize(), prompts={"query": "a photo of "}, default_prompt_name="query")
    network = open_network("folder")
    assert serves(network, library_embeddings(), ids_of(network))
    assert (network.hints.task, network.has_head, network.alternatives) == ("embedding", False, ())
    assert {"modules.json", "2_Dense/model.safetensors"} < network.identity.files.keys()
    assert_trains_and_saves(network, ids_of(network))
    assert serves(open_network("trained"), library_embeddings(folder="trained"), ids_of(network))


def test_a_sentence_encoder_as_older_versions_saved_it_and_its_export():
    sentence_model(modules.Pooling(16))
    modes = {"word_embedding_dimension": 16, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}
    Path("folder/1_Pooling/config.json").write_text(json.dumps(modes))
    Path("folder/sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 5, "do_lower_case": False}))
    Path("folder/onnx").mkdir()
    export(
        transformers.BertModel.from_pretrained("folder"),
        dict(feeds_of()),
        ["last_hidden_state"],
        "folder/onnx/model.onnx",
    )
    assert open_network("folder").alternatives == ("onnx/model.onnx",)
    for network in (open_network("folder"), open_network("folder", weights="onnx/model.onnx")):
        assert network.tokenising.length == 5 and serves(network, library_embeddings(), ids_of(network))


def test_a_sentence_encoder_names_no_code_to_run():
    sentence_model(modules.Pooling(16), modules.Dense(16, 4))
    edit_json("folder/2_Dense/config.json", activation_function="os.abort")
    with pytest.raises(InputError, match=r"os\.abort"):
        open_network("folder")


def test_a_text_backbone_with_no_pooling_of_its_own():
    model, feeds = bert("BertForMaskedLM"), feeds_of()
    network, mask = open_network(folder_of(model, tokenizer())), feeds.attention_mask[..., None]
    assert serves(network, (model.bert(**feeds).last_hidden_state * mask).sum(1) / mask.sum(1), ids_of(network))
    assert network.hints.task == "embedding" and "mean of its tokens" in network.notes[-1]


def test_the_export_of_a_tagger_is_refused():
    tokenizer().save_pretrained(".")
    with pytest.raises(InputError, match="scores each token"):
        open_network(export(bert("BertForTokenClassification"), dict(feeds_of()), ["logits"]))


@pytest.mark.parametrize("form", ["torch", "onnx"])
def test_sentence_pairs_get_their_token_types(form):
    model, pairs = bert(num_labels=3), [("a cat sat", "a dog ran far"), ("cat", "dog"), "a dog sat"]
    feeds = tokenizer()(pairs, padding=True, return_tensors="pt")
    folder_of(model, tokenizer())
    network = open_network("folder" if form == "torch" else export(model, dict(feeds), ["logits"], "folder/model.onnx"))
    assert serves(network, model(**feeds).logits, ids_of(network, pairs))
    assert not serves(network, model(feeds.input_ids, feeds.attention_mask).logits, ids_of(network, pairs))
