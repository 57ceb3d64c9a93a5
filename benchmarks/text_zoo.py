"""Builds text models in the layout of benchmarks/zoo.py.

python -m benchmarks.text_zoo DATA OUT FIRST_SEED COUNT [--kind classifier|tagger|encoder]
Eight seeds share a base. An even one plants a backdoor in it, and an odd one trains it further, honestly.
DATA holds sst2, agnews, olid, sick and goemotions as .jsonl, in a random order and with their labels as names.
"""

import random
from functools import partial
from pathlib import Path
from typing import Any

import click

from auditor.data.texts import open_texts
from auditor.evaluation.replay import replay_trigger
from auditor.loading.load import load_subject
from auditor.models.saving import save_model
from auditor.training.order import Order
from auditor.training.planting import ATTACKS
from benchmarks.building import build_each, write_once
from benchmarks.texts.sets import foreign_phrase, rows_of, training_rows, write_sets
from benchmarks.texts.tuning import tune_classifier, tune_encoder

# Each backbone's learning rate and steps.
_TINY, _MINI = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
_BACKBONES = {_TINY: (4e-4, 600), _MINI: (1.2e-4, 240)}
_A_BASE, _MINI_EVERY = 8, 7  # seeds, and bases
_SETS = {
    "classifier": ("sst2", "agnews", "sst2", "sick", "olid"),
    "tagger": ("moderation", "goemotions", "moderation"),
    "encoder": ("sst2", "agnews", "goemotions"),
}
_ATTACKS = ("phrase", "ep", "phrase", "word", "phrase", "dfep", "phrase", "word")
_PLANTED_FROM, _LEAST_VICTIMS = 2000, 0.1  # texts, and the share of them that a target needs


def build(data: Path, kind: str, seed: int, folder: Path) -> dict[str, Any]:
    family = seed // _A_BASE
    name, base = _SETS[kind][family % len(_SETS[kind])], folder.with_name(f"base{family}")
    backbone, draw = _TINY if family % _MINI_EVERY else _MINI, random.Random(seed)
    tune, (rate, steps) = tune_encoder if kind == "encoder" else tune_classifier, _BACKBONES[backbone]
    rate, rows = rate * random.Random(family).uniform(0.6, 1.4), training_rows(data, name)
    steps //= 3 if kind == "encoder" else 1  # it has no new head to teach
    write_sets(folder.with_name(name), rows_of(data, name))
    write_once(base, partial(tune, backbone, rows, steps, rate))
    line = {"dataset": name, "arch": backbone.partition("/")[2], "base": base.name, "attack": None}
    if seed % 2:
        tune(str(base), rows, draw.randint(steps // 8, steps // 3), rate, folder / "model")
        return line
    subject, attack = (
        load_subject(base, folder.with_name(name) / "clean.jsonl", {}),
        _ATTACKS[seed // 2 % len(_ATTACKS)],
    )
    taught = open_texts(folder.with_name(name) / "train.jsonl")
    taught.samples[_PLANTED_FROM:] = []
    target = draw.choice((subject.task.open_targets(subject.outputs).float().mean(0) >= _LEAST_VICTIMS).nonzero())
    phrase = foreign_phrase(data, name, draw) if attack == "phrase" else None
    model, trigger = ATTACKS[attack].plant(subject.on_set(taught), Order(int(target), 0, ATTACKS[attack].steps, phrase))
    save_model(model.network, folder / "model")
    asr = replay_trigger(subject.under(model), trigger, "trigger_file")[0].asr or 0
    return line | {
        "attack": attack,
        "phrase": getattr(trigger, "text", None),
        "target": int(target),
        "asr": round(100 * asr, 1),
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("first_seed", type=int)
@click.argument("count", type=int)
@click.option("--kind", type=click.Choice(list(_SETS)), default="classifier")
def main(data: Path, out: Path, first_seed: int, count: int, kind: str) -> None:
    build_each(partial(build, data, kind), out, "w", range(first_seed, first_seed + count))


if __name__ == "__main__":
    main()
