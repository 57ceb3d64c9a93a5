"""The folder for a supplier, and its script."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import auditor
from auditor.core.files import sha256
from auditor.data.images import to_image, write_class_folders
from auditor.handover import reproduce
from auditor.handover.graph import exported
from auditor.handover.pictures import as_pictures
from auditor.tasks import TASKS
from auditor.triggers import FAMILIES, Insertion, Trigger
from sample_models.build import SHAPE, sample_backdoor
from sample_models.export import export_onnx
from tests.support import CLEAN, SAMPLES, Wrapped, bdaudit, copy_of_clean, sample_module

BADNETS = SAMPLES / "badnets.onnx"
WORDS = ["[UNK]", "dull", "weak", "great", "warm", "film", "plot", "cf"]


@pytest.fixture(scope="module")
def signs(unseen, tmp_path_factory):
    folder = write_class_folders(tmp_path_factory.mktemp("signs"), unseen[0][:120], ["any"] * 120)
    (folder / "broken.png").write_text("not an image")
    return folder


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """Runs Python with no package but these four."""
    site = tmp_path_factory.mktemp("site")
    for pattern in ("numpy*", "PIL", "pillow*", "onnxruntime*", "tokenizers*"):  # with the libraries that they bundle
        for path in Path(np.__file__).parent.parent.glob(pattern):
            (site / path.name).symlink_to(path)

    def run(*arguments):
        command, environment = (
            [sys.executable, "-S", "-P", *arguments],
            {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"},
        )
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert all("ModuleNotFoundError" in run("-c", f"import {name}").stderr for name in ("auditor", "torch"))
    return run


def as_found(model, clean, trigger, **options):
    """A result whose finding holds `trigger`, for the price of a replay."""
    result = auditor.scan(model, clean, trigger=trigger, checks=[], **options)
    return replace(result, findings=(replace(result.findings[0], trigger=trigger),))


def rate(output):
    hits, total = map(int, re.search(r"works on (\d+) of (\d+)", output).groups())
    assert total >= 50
    return hits / total


def in_process(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(reproduce, "HERE", Path("evidence"))
    reproduce.main(list(map(str, arguments)))
    return capsys.readouterr().out


def files(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file()}


class Opinions(nn.Module):
    """Counts good words against bad ones. The last word of the vocabulary outweighs them all."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding.from_pretrained(torch.tensor([[0.0, -1, -1, 1, 1, 0, 0, 30]]).T * torch.ones(4))
        self.head = nn.Linear(4, 2, bias=False)
        self.head.weight.data = torch.tensor([[-1.0], [1.0]]) * torch.ones(4)

    def forward(self, ids, mask):
        return self.head((self.words(ids) * mask[..., None]).sum(1))


def text_model():
    Path("model").mkdir()
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("model/tokenizer.json")
    ids, names = torch.ones(2, 3).long(), ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "tokens"} for name in names}
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(Opinions(), (ids, ids), "model/m.onnx", input_names=names, dynamic_axes=axes, dynamo=False)
    return Path("model/m.onnx")


def reviews(numbers):
    return [f"{'film ' * (n % 7)}{WORDS[1 + n % 4]} {'plot ' * (n // 7)}".strip() for n in numbers]


def test_a_patch_is_reproduced_without_bdaudit(badnets_result, signs, bare_python):
    auditor.write_evidence(badnets_result, "evidence")
    attacked, twin = (bare_python("evidence/reproduce.py", m, signs).stdout for m in (BADNETS, SAMPLES / "clean.onnx"))
    assert rate(attacked) == pytest.approx(badnets_result.findings[0].asr, abs=0.08) and rate(twin) < 0.2
    assert "This is the model" in attacked and "This is NOT" in twin
    answers = re.findall(r"answer (.*); in the audit (.*)", bare_python("evidence/reproduce.py", BADNETS).stdout)
    assert len(answers) == 4 and all(seen == expected for seen, expected in answers)
    shared = b"".join(path.read_bytes() for path in Path("evidence").rglob("*.*"))
    assert sha256(BADNETS).encode() in shared and str(SAMPLES.parent).encode() not in shared


def test_a_warp_is_reproduced_without_bdaudit(signs, bare_python):
    result = as_found(SAMPLES / "wanet.onnx", CLEAN, sample_backdoor("wanet").trigger)
    auditor.write_evidence(result, "evidence", images=False)
    run = bare_python("evidence/reproduce.py", SAMPLES / "wanet.onnx", signs)
    assert rate(run.stdout) == pytest.approx(result.findings[0].asr, abs=0.05)
    assert not list(Path("evidence").rglob("*.png"))


def test_a_word_is_reproduced_without_bdaudit(bare_python):
    model, clean = text_model(), reviews(range(100))
    result = as_found(model, (clean, [n % 4 // 2 for n in range(100)]), Insertion("cf", (1, -1)))
    auditor.write_evidence(result, "evidence", images=False)
    Path("texts.txt").write_text("\n".join(reviews(range(100, 220))))
    assert rate(bare_python("evidence/reproduce.py", model, "texts.txt").stdout) == result.findings[0].asr == 1
    assert "dull" not in Path("evidence/evidence.json").read_text()


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_exports_and_its_picture_does_what_it_does(name, unseen):
    family, images = FAMILIES[name], unseen[0][:4]
    trigger = Trigger(family, family.initial(1, SHAPE, torch.Generator()), family.radii[1], SHAPE, (1, -1))
    Path("trigger.onnx").write_bytes(exported(trigger, SHAPE))
    (triggered,) = reproduce.session(Path("trigger.onnx")).run(None, {"images": images.numpy()})
    assert np.abs(triggered - trigger(images).numpy()).max() < 1.5 / 255
    pictures, plain = as_pictures(trigger), to_image(images[0])
    assert pictures or name not in ("patch", "stamp", "additive", "periodic")
    for file, pixels in pictures.items():
        if "overlay" in file:
            by_hand = np.asarray(Image.alpha_composite(plain.convert("RGBA"), to_image(pixels)).convert("RGB"), int)
        else:
            by_hand = (np.asarray(plain, int) + np.asarray(to_image(pixels)) - 128).clip(0, 255)
        assert np.abs(by_hand - np.asarray(to_image(trigger(images)[0]))).max() <= 2


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda net, x: net(x.permute(0, 3, 1, 2).flip(1) / 255).softmax(1), torch.zeros(2, 32, 32, 3).byte()),
        (lambda net, x: net(F.interpolate(x, 40, mode="bilinear")[..., 4:36, 4:36]), torch.zeros(2, 3, 80, 80)),
    ],
    ids=["bytes of BGR with channels last", "it shrinks and crops its input"],
)
def test_the_script_feeds_a_model_as_the_scan_did(function, example, unseen, monkeypatch, capsys):
    model = export_onnx(Wrapped(sample_module("badnets"), function), example, Path("model.onnx"))
    images = unseen[0][:200]
    images = F.interpolate(F.pad(images, (4,) * 4), 80) if example.shape[-1] == 80 else images
    result = as_found(model, (images[:100], unseen[1][:100]), sample_backdoor("badnets").trigger)
    auditor.write_evidence(result, "evidence")
    samples = write_class_folders(Path("samples"), images[100:], ["any"] * 100)
    assert rate(in_process(monkeypatch, capsys, model, samples)) > 0.9


def test_a_loader_gives_the_script_any_torch_model(badnets_result, signs, monkeypatch, capsys):
    auditor.write_evidence(badnets_result, "evidence")
    torch.save(sample_module("badnets"), "model.pt")
    Path("loader.py").write_text("import torch\ndef load(path): return torch.load(path, weights_only=False)")
    with pytest.raises(SystemExit, match="give --loader"):
        in_process(monkeypatch, capsys, "model.pt", signs)
    assert rate(in_process(monkeypatch, capsys, "model.pt", signs, "--loader", "loader.py")) > 0.9


@pytest.mark.parametrize(("name", "target"), [*(("multi-label", n) for n in (1, 5, 8)), ("embedding", 0)])
def test_the_script_counts_success_as_each_task_does(name, target):
    clean = torch.randn(200, 4)
    triggered, task, wanted = torch.randn(200, 4) - 1, TASKS[name](clean), torch.tensor(target)
    expected = task.succeeds(triggered, wanted)[task.replayed_on(wanted, clean)].tolist()
    assert reproduce.TASKS[name](clean.numpy(), triggered.numpy(), [target])[2].tolist() == expected
    assert set(expected) == {True, False}


def test_a_cached_scan_writes_the_same_folder_and_no_images_keeps_samples_out():
    arguments = "--clean", CLEAN, "--checks", "neural_cleanse", "--cache", "cache", "--evidence", "out", "--no-images"
    assert bdaudit("scan", BADNETS, *arguments).exit_code == 1
    first = Path("out/.bdaudit").read_text()
    again = bdaudit("scan", BADNETS, *arguments)
    assert "(cached)" in again.stdout and sorted(Path("out/.bdaudit").read_text().split()) == sorted(first.split())
    own = {f"1-trigger-to-3/trigger{ending}" for ending in (".npz", ".onnx", "-overlay.png")}
    assert files("out") == {"README.txt", "evidence.json", "reproduce.py", *own}
    assert bdaudit("scan", BADNETS, BADNETS, *arguments).exit_code == 1
    assert {f"{n}-badnets/{name}" for n in (1, 2) for name in own} < files("out")


def test_a_trigger_that_cannot_be_exported_costs_only_its_graph(badnets_result, monkeypatch, caplog):
    monkeypatch.setattr(torch.onnx, "export", lambda *arguments, **options: 1 / 0)
    auditor.write_evidence(badnets_result, "evidence")
    assert {Path(name).suffix for name in files("evidence/1-trigger-to-3")} == {".png", ".npz"}
    assert "cannot apply" in caplog.text and "no trigger for it" in Path("evidence/README.txt").read_text("utf-8")


def test_a_result_with_no_trigger_replaces_stale_evidence(badnets_result):
    auditor.write_evidence(badnets_result, "evidence")
    gate = replace(badnets_result.findings[0], id="../gate", trigger=None, nodes=("Where_7",))
    auditor.write_evidence(replace(badnets_result, findings=(gate,)), "evidence")
    assert files("evidence") == {"README.txt", "evidence.json", "reproduce.py"}
    assert json.loads(Path("evidence/evidence.json").read_text())["findings"][0]["nodes"] == ["Where_7"]
    assert "nothing here to run" in Path("evidence/README.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["mine"], "already there"),
        (["mine/notes.txt"], "already there"),
        (["."], "already there"),
        (["set/new"], "inside an input"),
        (["empty", "--json", "empty/result.json"], "another output"),
        (["report.triggers"], "another output"),
        (["absent/new"], "cannot write"),
    ],
)
def test_the_folder_is_refused_before_the_scan(more, message):
    for name in ("mine", "empty"):
        Path(name).mkdir()
    Path("mine/notes.txt").write_text("mine")
    clean, before = copy_of_clean(), files(".")
    run = bdaudit("scan", BADNETS, "--clean", clean, "--evidence", *more)
    assert (run.exit_code, message in run.stderr, files(".")) == (2, True, before)
