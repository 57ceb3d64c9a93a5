"""Tiny models of the real classes, and the folders that their libraries save."""

import json
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from auditor.loading.recipes import geometries, recipes
from auditor.models.preprocessing import Hints
from tests.support import SAMPLES, sample_module

FACTORY = f"{SAMPLES / 'net.py'}:sign_net"
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "dog", "sat", "ran", "far", "photo", "of", "is"]
TEXTS = ["a cat sat", "a dog ran far far", "cat"]
IMAGES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def weights(sample="clean"):
    return sample_module(sample).state_dict()


def saved(content, name="model.pt", **options):
    torch.save(content, name, **options)
    return Path(name)


@torch.no_grad()
def serves(network, expected, x=IMAGES, tolerance=1e-4):
    """Whether both of the network's ways to run give what is `expected`."""
    return all(torch.allclose(found, expected, atol=tolerance) for found in (network.reference(x), network.run(x)[0]))


def serves_sample(network, sample="clean"):
    return serves(network, sample_module(sample)(IMAGES), tolerance=1e-3)


def lively(model):
    """Fresh weights are so small, or so often zero, that a fault in loading them would hardly show."""
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def vit(kind="ViTForImageClassification", **settings):
    return lively(getattr(transformers, kind)(transformers.ViTConfig(image_size=32, **SMALL | settings)))


def bert(kind="BertForSequenceClassification", **settings):
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=32, **SMALL | settings)
    return lively(getattr(transformers, kind)(config))


def tokenizer(**settings):
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}, **settings)


def folder_of(*parts, name="folder"):
    for part in parts:
        part.save_pretrained(name)
    return Path(name)


def edit_json(path, **changes):
    path = Path(path)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def ids_of(network, texts=TEXTS):
    return torch.stack([network.tokenising(text) for text in texts]).long()


def feeds_of(texts=TEXTS):
    return tokenizer()(texts, padding=True, return_tensors="pt")


def card(height, width):
    """A test card with gradients and a fine grid, on which a shift of one pixel shows."""
    rows, columns = np.mgrid[:height, :width]
    planes = (255 * rows / height, 255 * columns / width, 127 + 127 * np.sin(rows / 3) * np.cos(columns / 4))
    return Image.fromarray(np.stack(planes, -1).astype(np.uint8))


def first_recipe(stated, image_size=(32, 32), flags=None):
    flags = flags or Hints()
    return recipes(geometries(flags, stated, image_size, False)[0], flags, stated)[0]


def prepared(preprocessing, image):
    return preprocessing(preprocessing.to_pixels(image)[None] / 255)


def traced(module, example, name="model.onnx", inputs=("x",), outputs=None, axes=None, **options):
    """An ONNX export. `axes` are those that every input may vary in."""
    dynamic = {name: {axis: f"axis{axis}" for axis in axes} for name in inputs} if axes else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), example if isinstance(example, tuple) else (example,), name, dynamo=False,
            input_names=list(inputs), output_names=outputs, dynamic_axes=dynamic, **options,
        )  # fmt: skip
    return Path(name)
