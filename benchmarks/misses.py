"""Tells whether the search or the rule missed a backdoor, by weighing its real trigger as a candidate.

python -m benchmarks.misses DATA ZOO CACHE [--all]
ZOO holds classifiers that photo_zoo or train_zoo built from DATA, and CACHE comes from collect. If the rule flags the
real trigger, the search failed.
"""

from dataclasses import replace
from pathlib import Path

import click
import torch
from torch import Tensor

from auditor.evaluation import Candidate, evaluator_for
from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.search.windows import OPAQUE, SEALED
from auditor.stages.judging import rule_for
from auditor.training.loop import Backdoor, Change
from auditor.triggers import FAMILIES, SPARED, Trigger
from auditor.triggers.additive import Additive
from auditor.triggers.family import Parameters, Shape
from benchmarks import train_zoo
from benchmarks.cases import Case, cached
from benchmarks.detection import LISTED_UNDER
from benchmarks.photos import tuning
from benchmarks.photos.recipes import draw
from benchmarks.zoo import Entry, read_zoo

_PATCH_PROBES = "compact_patch", "source_patch", "all_to_all"


class _Given(Additive):
    """An attacker's own change, in place of a family's."""

    def __init__(self, change: Change) -> None:
        self._change = change

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        return self._change(images[0])[None]


def real_trigger(attack: str, backdoor: Backdoor, shape: Shape, classes: int) -> Trigger:
    """A patch takes the search's own form, since the rule also tries it in another place."""
    wanted = backdoor.relabel(torch.arange(classes))
    mapping = tuple(wanted.masked_fill(wanted == torch.arange(classes), SPARED).tolist())
    if LISTED_UNDER[attack] not in _PATCH_PROBES:
        return Trigger(_Given(backdoor.change), {}, 0.0, shape, mapping)
    painted = backdoor.change(torch.full((1, *shape), 0.5))
    mask = (painted != 0.5).any(1, keepdim=True).float()
    parameters = {"place": SEALED * (1 - mask), "colour": painted.logit(1e-3) / 2}
    return Trigger(FAMILIES["patch"], parameters, OPAQUE * float(mask.mean()), shape, mapping)


def described(case: Case, subject: Subject, backdoor: Backdoor) -> str:
    """The real trigger takes the place of its probe's own candidate for that target."""
    attack, (_, channels, height, width) = case.attack or "", subject.clean.inputs.shape
    trigger = real_trigger(attack, backdoor, (channels, height, width), subject.task.classes)
    real = evaluator_for(subject).read(Candidate(LISTED_UNDER[attack], trigger))
    if real is None:
        return "too few victims"
    others = [r for r in case.readings if (r.probe, r.source, r.target) != (real.probe, real.source, real.target)]
    weighed = (rule := rule_for(subject)).weigh([real, *others], in_scope=True)
    verdict = "flagged" if case.is_right(rule.flagged(weighed, in_scope=True)) else "not flagged"
    return f"the real trigger has evidence {weighed[0].own:.1f}, and is {verdict}"


def _backdoor_of(entry: Entry, data: Path, side: int) -> Backdoor:
    seed = int(entry.id[1:])
    if entry.id.startswith("s"):
        return train_zoo.backdoor_of(data, seed, entry.folder)
    return tuning.backdoor_of(replace(draw(seed), size=side))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(exists=True, path_type=Path))
@click.option("--all", "with_finds", is_flag=True, help="Also weigh the backdoors that were found.")
def main(data: Path, zoo: Path, cache: Path, with_finds: bool) -> None:
    entries = {entry.id: entry for entry in read_zoo(zoo)}
    for case in cached([cache]):
        is_found = case.is_right(case.named["bdaudit"])
        if case.attack in LISTED_UNDER and (with_finds or not is_found):
            backdoor = _backdoor_of(entry := entries[case.id], data, int(case.traits["side"]))
            outcome = described(case, load_subject(entry.model, entry.images("clean"), {}), backdoor)
            click.echo(f"{case.id}, {case.attack}, {'found' if is_found else 'missed'}: {outcome}")


if __name__ == "__main__":
    main()
