"""A LoRA adapter gives what PEFT serves."""

import copy
import shutil
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers

from auditor import InputError
from auditor.models.opening import open_network
from auditor.models.saving import save_model
from auditor.report.verify import differences
from tests.models.building import (
    IMAGES,
    WORDS,
    bert,
    edit_json,
    feeds_of,
    folder_of,
    ids_of,
    serves,
    tokenizer,
    vit,
)
from tests.models.test_folders import stated


def adapted(model, **settings):
    """It saves the adapter, after a stand-in for training."""
    tuned = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(r=2, lora_alpha=6, **settings))
    for parameter in tuned.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    tuned.save_pretrained("adapter", save_embedding_layers=False)
    return tuned.eval()


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["query", "value"]},
        {"target_modules": r".*\.(key|dense)", "use_rslora": True, "bias": "all"},
        {"target_modules": ["query", "word_embeddings"], "rank_pattern": {"query": 3}, "alpha_pattern": {"query": 1}},
        {"target_modules": "all-linear", "use_dora": True},
        {"target_modules": ["value"], "lora_bias": True, "modules_to_save": ["pooler"]},
    ],
    ids=["plain", "rsLoRA", "patterns", "DoRA", "modules to save"],
)
def test_an_adapter_with_a_new_head_on_a_headless_base(settings):
    folder_of(bert("BertModel"), tokenizer(), name="base")
    headed = transformers.BertForSequenceClassification.from_pretrained("base", num_labels=3)
    tuned = adapted(headed, task_type="SEQ_CLS", **settings)
    network = open_network("adapter", base="base")
    assert serves(network, tuned(**feeds_of()).logits, ids_of(network))
    assert (network.hints.task, network.has_head, network.claimed_base) == (None, True, "base")
    assert "base:model.safetensors" in network.identity.files and differences(stated(network), "adapter") == []


def test_an_adapter_on_transposed_layers():
    config = transformers.GPT2Config(
        vocab_size=len(WORDS), n_embd=8, n_layer=1, n_head=2, n_positions=16, pad_token_id=0
    )
    model = transformers.GPT2ForSequenceClassification(config)
    tuned = adapted(model, task_type="SEQ_CLS", target_modules=["c_proj"], fan_in_fan_out=True)
    network, feeds = open_network("adapter", base=folder_of(model, tokenizer())), feeds_of()
    assert serves(network, tuned(feeds.input_ids, feeds.attention_mask).logits, ids_of(network))


def test_an_image_adapter_that_replaces_the_head_is_saved_merged():
    folder_of(vit(num_labels=7), name="base")
    model = transformers.ViTForImageClassification.from_pretrained("base", num_labels=3, ignore_mismatched_sizes=True)
    expected = adapted(model, target_modules=["q_proj", "projection"], modules_to_save=["classifier"])(IMAGES).logits
    network = open_network("adapter", base="base")
    assert serves(network, expected) and network.hints.class_names is None
    save_model(network, Path("merged"))
    assert serves(open_network("merged"), expected)


def test_an_adapter_with_the_layer_names_of_its_bases_file():
    model = vit()
    expected = adapted(model, target_modules=["q_proj"])(IMAGES).logits
    tensors = safetensors.torch.load_file("adapter/adapter_model.safetensors")
    old = "encoder.layer.0.attention.attention.query"
    renamed = {key.replace("layers.0.attention.q_proj", old): value.clone() for key, value in tensors.items()}
    safetensors.torch.save_file(renamed, "adapter/adapter_model.safetensors")
    edit_json("adapter/adapter_config.json", target_modules=["query"])
    assert renamed.keys() != tensors.keys() and serves(open_network("adapter", base=folder_of(model)), expected)


def test_an_adapter_beside_full_weights_and_those_weights_are_both_candidates():
    model = vit()
    adapted(model, target_modules=["v_proj"])
    shutil.copytree("adapter", folder_of(model), dirs_exist_ok=True)
    network = open_network("folder")
    assert (network.chosen, network.alternatives) == ("adapter_model.safetensors", ("model.safetensors",))
    served = transformers.AutoModelForImageClassification.from_pretrained("folder")(IMAGES).logits
    assert serves(network, served) and not serves(open_network("folder", weights="model.safetensors"), served)
    on_another = open_network("folder", base=folder_of(vit(), name="another"))
    assert serves(open_network("folder", weights=on_another.alternatives[0], base="another"), served)


def test_the_claimed_base_is_suggested_and_never_fetched():
    adapted(vit(), target_modules=["v_proj"])
    edit_json("adapter/adapter_config.json", base_model_name_or_path="owner/name")
    with pytest.raises(InputError, match="--base hf://owner/name"):
        open_network("adapter")


@pytest.mark.parametrize(
    "stated_as", ["base_model: owner/name", "base_model:\n- 'owner/name'", "base_model: [owner/name]"]
)
def test_the_base_that_a_card_claims(stated_as):
    (folder_of(vit()) / "README.md").write_text(f"---\nlicense: mit\n{stated_as}\n---\nbase_model: no/other\n")
    assert open_network("folder").claimed_base == "owner/name"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "of type IA3"),
        ({"init_lora_weights": "pissa"}, "changes its base"),
        ({"target_modules": ["k_proj"]}, "does not target"),
        ({"layers_to_transform": [3]}, "does not target"),
        ({"target_modules": "(.*)*x"}, "too intricate"),
    ],
)
def test_an_adapter_that_peft_would_serve_otherwise(changes, message):
    adapted(model := vit(), target_modules=["v_proj"])
    edit_json("adapter/adapter_config.json", **changes)
    with pytest.raises(InputError, match=message):
        open_network("adapter", base=folder_of(model))
