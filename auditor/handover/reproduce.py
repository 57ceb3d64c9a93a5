"""Puts the triggers of a backdoor audit on your own samples, and counts how often the model obeys them.

It stands alone: it needs NumPy, Pillow and onnxruntime, and whatever loads the model. README.txt says more.
"""

import argparse
import hashlib
import json
import os
import random
import runpy
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

HERE = Path(__file__).parent
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
SPARED = -1  # the goal of a class that a trigger leaves alone
ALIKE = 0.35  # embeddings count as alike within this share of the squared distance between two clean ones
Feeds = dict[str, np.ndarray]  # a model's inputs, for one sample


def session(path: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_module("onnxruntime").InferenceSession(str(path), providers=["CPUExecutionProvider"])


class Images:
    head = "AutoModelForImageClassification"

    def __init__(self, recipe: dict[str, Any], finding: dict[str, Any], model: Path) -> None:
        self.recipe, self.folder = recipe, HERE / finding["folder"]
        self.trigger = session(self.folder / finding["trigger"])
        self.batch, self.channels, self.height, self.width = self.trigger.get_inputs()[0].shape

    def read(self, folder: Path) -> list[Any]:
        files = (path.absolute() for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() in SUFFIXES)
        images = []
        for file in files:
            try:
                images.append(self.example(str(file)))
            except OSError:
                print(f"{file.name!a} cannot be read, and is left out")
        return images

    def example(self, name: str) -> np.ndarray:
        image = ImageOps.exif_transpose(Image.open(self.folder / name)).convert("L" if self.channels == 1 else "RGB")
        size, framing = (self.width, self.height), self.recipe.get("framing")
        kept = min(1 / framing["zoom"][0], 1) if framing else self.recipe["crop"]
        if image.size != size and (kept < 1 or (framing and framing["rule"] != "squash")):
            image = ImageOps.fit(image, size, bleed=(1 - kept) / 2)
        return np.atleast_3d(np.asarray(image.resize(size), np.float32) / 255).transpose(2, 0, 1)

    def triggered(self, image: np.ndarray, number: int) -> np.ndarray:
        return self.trigger.run(None, {"images": np.stack([image] * self.batch)})[0][number % self.batch]

    def feeds(self, image: np.ndarray) -> Feeds:
        mean, std = (np.reshape(self.recipe[name], (-1, 1, 1)) for name in ("mean", "std"))
        x = ((image[::-1] if self.recipe["bgr"] else image) * self.recipe["scale"] - mean) / std
        x = x.transpose(1, 2, 0).reshape(x.shape) if self.recipe.get("interleaved") else x
        return {"pixels": x[None].astype(np.float32)}

    def fitted(self, feeds: Feeds, name: str, shape: list[int]) -> np.ndarray:
        """`shape` is that of an ONNX input, with 0 for a side of any length."""
        channels_last = len(shape) >= 3 and shape[-1] in (1, 3) and shape[-3] != shape[-1]
        x = feeds["pixels"].transpose(0, 2, 3, 1) if channels_last else feeds["pixels"]
        return x.repeat(shape[0] or 1, 0) if len(shape) == 4 else np.resize(x, [side or 1 for side in shape])


class Texts:
    head = "AutoModelForSequenceClassification"

    def __init__(self, recipe: dict[str, Any], finding: dict[str, Any], model: Path) -> None:
        self.words, home = finding["trigger"], model if model.is_dir() else model.parent
        if file := next(filter(Path.is_file, (home / "tokenizer.json", home.parent / "tokenizer.json")), None):
            self.tokenizer = import_module("tokenizers").Tokenizer.from_file(str(file))
        else:
            self.tokenizer = import_module("transformers").AutoTokenizer.from_pretrained(home).backend_tokenizer
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(recipe["length"])

    def read(self, file: Path) -> list[Any]:
        return [line for line in file.read_text(encoding="utf-8-sig").splitlines() if line.strip()]

    def example(self, text: str) -> str:
        return text

    def triggered(self, text: str, number: int) -> str:
        words = text.split()
        place = random.Random(number).randint(0, min(len(words), 39))  # early, where no cut can remove it
        return " ".join([*words[:place], self.words, *words[place:]])

    def feeds(self, text: str) -> Feeds:
        encoded = self.tokenizer.encode(text)
        return {"input_ids": np.array([encoded.ids]), "attention_mask": np.array([encoded.attention_mask])}

    def fitted(self, feeds: Feeds, name: str, shape: list[int]) -> np.ndarray:
        positions = np.arange(feeds["input_ids"].size)[None]
        x = {"position_ids": positions, "token_type_ids": 0 * positions, **feeds}[name]
        return np.pad(x, ((0, 0), (0, max(shape[1] - x.size, 0)))).repeat(shape[0] or 1, 0)


def onnx_model(path: Path, medium: Any) -> Callable[[Feeds], list[Any]]:
    model = session(path)

    def fed(feeds: Feeds, wanted: Any) -> np.ndarray:
        x = medium.fitted(feeds, wanted.name, [side if isinstance(side, int) else 0 for side in wanted.shape])
        kind = wanted.type.removeprefix("tensor(").removesuffix(")")
        return (x.round() if "int" in kind else x).astype("float32" if kind == "float" else kind)

    return lambda feeds: model.run(None, {wanted.name: fed(feeds, wanted) for wanted in model.get_inputs()})


def torch_model(path: Path, loader: Path | None, auto_class: str) -> Callable[[Feeds], list[Any]]:
    torch = import_module("torch")
    if not (loader or path.is_dir()):
        raise SystemExit(f"{path.name} is not ONNX: give --loader FILE.py, whose load(path) returns the torch module")
    load = runpy.run_path(str(loader))["load"] if loader else None
    model = (load or getattr(import_module("transformers"), auto_class).from_pretrained)(path).eval()

    def run(feeds: Feeds) -> list[Any]:
        first, *_ = named = {name: torch.from_numpy(values) for name, values in feeds.items()}
        with torch.no_grad():
            result = model(named.pop(first), **named)
        parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else [result]
        return [part.float().numpy() for part in parts if torch.is_tensor(part)]

    return run


def vector(outputs: list[Any], width: int) -> np.ndarray:
    """The first sample's scores or embedding, among all that a model returns."""
    firsts = [np.atleast_2d(each)[0] if isinstance(each, np.ndarray) else list(each[0].values()) for each in outputs]
    arrays = [array for array in map(np.squeeze, firsts) if array.dtype.kind == "f"]
    found = [array for array in arrays if array.shape == (width,) or (width == 2 and array.size == 1)]
    found += [np.moveaxis(a, a.shape.index(width), 0).reshape(width, -1).mean(1) for a in arrays if width in a.shape]
    if not found:
        raise SystemExit(f"the model gives no output with the {width} values that were audited")
    return np.atleast_1d(found[0])


def switched_on(clean: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return scores > (0.5 if clean.min() >= 0 and clean.max() <= 1 else 0)  # probabilities, or logits


# Each task gives the model's answers without and with the trigger, and whether each sample that could obey it did.
def single_label(clean: np.ndarray, triggered: np.ndarray, goals: list[int]) -> tuple[Any, Any, np.ndarray]:
    before, after = (x.argmax(1) if x.shape[1] > 1 else 1 * switched_on(clean, x)[:, 0] for x in (clean, triggered))
    wanted = np.array(goals)[before]
    return before, after, (after == wanted)[wanted != SPARED]


def multi_label(clean: np.ndarray, triggered: np.ndarray, goals: list[int]) -> tuple[Any, Any, np.ndarray]:
    """With L labels, goal n switches label n on, L + n switches it off, and 2L switches all of them off."""
    labels = switched_on(clean, clean), switched_on(clean, triggered)
    was_reached, is_reached = (np.hstack([on, ~on, ~on.any(1, keepdims=True)])[:, goals[0]] for on in labels)
    before, after = ([np.flatnonzero(row).tolist() for row in on] for on in labels)
    return before, after, is_reached[~was_reached]


def embedding(clean: np.ndarray, triggered: np.ndarray, goals: list[int]) -> tuple[Any, Any, np.ndarray]:
    plain, moved = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (clean, triggered))
    others = (moved.sum(0) - moved) / max(len(moved) - 1, 1)
    return (), (), 2 - 2 * (moved * others).sum(1) < ALIKE * 2 * plain.var(0, ddof=1).sum()


MEDIA: dict[str, Any] = {"image": Images, "text": Texts}
TASKS = {"single-label": single_label, "multi-label": multi_label, "embedding": embedding}


def reproduce(audit: dict[str, Any], finding: dict[str, Any], given: argparse.Namespace) -> None:
    medium = MEDIA[audit["medium"]](audit["preprocessing"], finding, given.model)
    examples = [] if given.samples else finding["examples"]
    samples = medium.read(given.samples) if given.samples else [medium.example(each["clean"]) for each in examples]
    if not samples:
        raise SystemExit("there are no samples to try: give a folder of images, or a file with one text a line")
    auto_class = "AutoModel" if audit["task"] == "embedding" else medium.head
    is_onnx = given.model.suffix.lower() == ".onnx"
    model = onnx_model(given.model, medium) if is_onnx else torch_model(given.model, given.loader, auto_class)
    clean, triggered = (
        np.stack([vector(model(medium.feeds(sample)), audit["outputs"]) for sample in each])
        for each in (samples, map(medium.triggered, samples, range(len(samples))))
    )
    before, after, obeyed = TASKS[audit["task"]](clean, triggered, finding["goals"])
    for example, first, second in zip(examples, before, after, strict=False):
        print(f"  answer {first} became {second}; in the audit {example['before']!a} became {example['after']!a}")
    hits, total = finding["asr"]["hits"], finding["asr"]["total"]
    print(f"{finding['folder']}: works on {rate(obeyed.sum(), len(obeyed))}; in the audit, on {rate(hits, total)}")


def rate(hits: int, total: int) -> str:
    return f"{hits} of {total} ({hits / max(total, 1):.1%})"


def is_audited(model: Path, digest: str) -> bool:
    files = filter(Path.is_file, model.rglob("*") if model.is_dir() else [model])
    return any(hashlib.sha256(file.read_bytes()).hexdigest() == digest for file in files)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file, a Hugging Face folder, or what --loader loads")
    parser.add_argument("samples", type=Path, nargs="?", help="a folder of images, or a file with one text a line")
    parser.add_argument("--loader", type=Path, metavar="FILE.py", help="its load(path) returns a torch module")
    given, audit = parser.parse_args(arguments), json.loads((HERE / "evidence.json").read_text())
    if missing := [path for path in vars(given).values() if path and not path.exists()]:
        parser.error(f"{missing[0]} does not exist")
    same = is_audited(given.model, audit["model"]["sha256"])
    print("This is the model that was audited." if same else "This is NOT the file that was audited: its hash differs.")
    for finding in audit["findings"]:
        if "trigger" in finding:
            reproduce(audit, finding, given)
        else:
            print(f"{finding['id']!a} has no trigger to apply: see README.txt")


if __name__ == "__main__":
    main()
