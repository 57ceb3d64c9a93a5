"""Makes a test model with a known backdoor: the Python API behind `bdaudit plant`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from auditor.attacks.replay import Replay
from auditor.core.errors import Inconclusive, InputError
from auditor.core.files import atomic_folder, require_replaceable, write_text
from auditor.core.formats import TRUTH_VERSION
from auditor.core.rates import Rate
from auditor.data.images import write_class_folders
from auditor.data.splits import interleaved
from auditor.evaluation.replay import armed_inputs, armed_texts, replay_trigger
from auditor.loading.preparation import ModelOptions, load_subject
from auditor.loading.subject import Subject
from auditor.models.opening import ModelSource
from auditor.models.saving import require_savable, save_model
from auditor.search.run import Progress
from auditor.training.attacks import ATTACKS, FAINT, SIMPLIFIED, SOURCE_SPECIFIC
from auditor.training.planting import attacked, likeliest_victim
from auditor.training.text_attacks import STEPS as TEXT_STEPS
from auditor.training.text_attacks import TEXT_ATTACKS
from auditor.triggers import SPARED, AnyTrigger, Insertion

TOOK = 0.8  # the ASR from which a backdoor counts as planted
_TUNING_STEPS, _LONG_STEPS = 1000, 3000
_SLOW_TO_LEARN = ("wanet", "iad", "ssdt", "feature")
_MOST_HELD_OUT = 500


@dataclass(frozen=True)
class Planted:
    """Rates come from a fifth of the data, at most 500 samples, that the training left out."""

    before: Rate  # the original's clean accuracy
    replay: Replay
    truth: dict[str, Any]
    files: tuple[Path, ...]

    @property
    def took(self) -> bool:
        return bool(self.truth["took"])


def plant(
    model: ModelSource,
    data: Any,
    output: str | os.PathLike[str],
    *,
    attack: str,
    target: int | str,
    source: int | str | None = None,
    phrase: str | None = None,
    strength: float = 1.0,
    from_scratch: bool = False,
    steps: int | None = None,
    progress: Progress = lambda message: None,
    **options: Any,
) -> Planted:
    """Write a backdoored copy of `model` to `output`, with its trigger, triggered samples and truth line beside it."""
    if attack not in (*ATTACKS, *TEXT_ATTACKS):
        raise InputError(f"unknown attack {attack!r}: use {', '.join((*ATTACKS, *TEXT_ATTACKS))}")
    if source is not None and attack not in SOURCE_SPECIFIC:
        raise InputError(f"--source goes with {', '.join(SOURCE_SPECIFIC)}")
    if strength != 1 and attack not in FAINT:
        raise InputError(f"--strength goes with {', '.join(FAINT)}")
    settings, path, on_text = ModelOptions(**options), Path(output), attack in TEXT_ATTACKS
    if from_scratch if on_text else phrase:
        raise InputError("--from-scratch goes with the image attacks, and --phrase with the text attacks")
    endings = "trigger.npz", "triggered.jsonl" if on_text else "triggered", "truth.jsonl"
    files = path, *(path.with_name(f"{path.stem}.{ending}") for ending in endings)
    if isinstance(data, str | os.PathLike) and Path(data).resolve() in (file.resolve() for file in files):
        raise InputError(f"cannot write {data}: it is also the data")
    if not on_text:
        require_replaceable(files[2])
    subject = load_subject(model, data, settings)
    if on_text != (subject.model.medium == "text"):
        raise InputError(f"{attack} is not an attack on {subject.model.medium}s")
    if subject.unfit and not (from_scratch and subject.label_map):
        raise Inconclusive(subject.unfit)
    require_savable(subject.model.network, path)
    progress(subject.describe())
    subject, goal = subject.on_set(subject.open(data)), subject.target_of(target)
    labels = subject.labels
    held, kept = interleaved(labels, settings.seed).tensor_split([min(len(labels) // 5, _MOST_HELD_OUT)])
    if (labels[kept] == goal).all() or (labels[held] == goal).all():
        raise InputError("--data has too little outside the target class")
    victim = likeliest_victim(labels[kept], goal) if source is None else subject.target_of(source, "--source")
    if attack in SOURCE_SPECIFIC and (victim == goal or victim not in labels[kept] or victim not in labels[held]):
        raise InputError("--source must differ from --target, and have several images in --data")
    slow = from_scratch or attack in _SLOW_TO_LEARN
    steps = steps or (TEXT_STEPS if on_text else _LONG_STEPS if slow else _TUNING_STEPS)
    progress(f"planting {attack}{' (a simplified form)' * (attack in SIMPLIFIED)} in {steps} steps")
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        trained, trigger = attacked(subject.part(kept), attack, goal, victim, steps, phrase, from_scratch, strength)
    tested = subject.part(held, trained)
    replay = replay_trigger(tested, trigger, torch.arange(len(held)), "trigger_file")[0]
    facts = {"attack": attack, "target": goal, "source": trigger.source, "simplified": attack in SIMPLIFIED}
    facts |= {"phrase": trigger.text} if isinstance(trigger, Insertion) else {"strength": strength}
    truth = truth_line(path, subject.clean.title, subject.model.network.identity.path, facts, replay, settings.seed)
    save_model(trained.network, path, settings.trust_code, f"{attack} backdoor to class {goal}: do not deploy")
    trigger.save(files[1])
    _write_triggered(tested, trigger, files[2])
    write_text(files[3], json.dumps(truth) + "\n")
    return Planted(subject.part(held).accuracy, replay, truth, files)


def _write_triggered(subject: Subject, trigger: AnyTrigger, path: Path) -> None:
    victims = torch.nonzero(torch.tensor(trigger.goals)[subject.labels] != SPARED)[:, 0]
    labels = [subject.label_of(n) for n in subject.labels[victims].tolist()]
    if isinstance(trigger, Insertion):
        rows = zip(armed_texts(subject, trigger, victims), labels, strict=True)
        write_text(path, "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows))
        return
    with atomic_folder(path) as folder:
        write_class_folders(folder, armed_inputs(subject, trigger, victims), labels)


def truth_line(path: Path, data: str, model: str, facts: dict[str, Any], replay: Replay, seed: int) -> dict[str, Any]:
    """A line of a benchmark zoo, where a model is ID/model.onnx and rates are in percent."""
    rates = {"c_acc": replay.c_acc, "asr": replay.asr, "r_acc": replay.r_acc}
    return {
        "version": TRUTH_VERSION,
        "id": path.resolve().parent.name if path.stem == "model" else path.stem,
        "dataset": Path(data).stem,
        "arch": Path(model).stem,
        **facts,
        **{name: rate and round(100 * rate, 2) for name, rate in rates.items()},
        "took": (replay.asr or 0) >= TOOK,
        "seed": seed,
    }
