"""Tells whether the search or the rule missed a fine-tune's backdoor, by weighing its real trigger as a candidate.

python -m benchmarks.misses ZOO CACHE [--all]
ZOO comes from photo_zoo, and CACHE from collect. If the rule flags the real trigger, the search failed.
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
from auditor.triggers import FAMILIES, SPARED, Trigger
from auditor.triggers.additive import Additive
from auditor.triggers.family import Parameters
from benchmarks.cases import Case, cached
from benchmarks.detection import LISTED_UNDER
from benchmarks.photos.recipes import Recipe, draw
from benchmarks.photos.triggers import TRIGGERS, Change, square, sticker
from benchmarks.photos.tuning import goals
from benchmarks.zoo import read_zoo


class _Given(Additive):
    """An attacker's own change, in place of a family's."""

    def __init__(self, change: Change) -> None:
        self._change = change

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        return self._change(images[0])[None]


def real_trigger(recipe: Recipe, side: int) -> Trigger:
    """A patch takes the search's own form, since the rule also tries it in another place."""
    change, shape, classes = replace(recipe, size=side).trigger, (3, side, side), torch.arange(recipe.classes)
    assert change is not None and recipe.attack is not None
    wanted = goals(recipe, classes)
    mapping = tuple(wanted.masked_fill(wanted == classes, SPARED).tolist())
    if TRIGGERS[recipe.attack] not in (square, sticker):
        return Trigger(_Given(change), {}, 0.0, shape, mapping)
    painted = change(torch.full((1, *shape), 0.5))
    mask = (painted != 0.5).any(1, keepdim=True).float()
    parameters = {"place": SEALED * (1 - mask), "colour": painted.logit(1e-3) / 2}
    return Trigger(FAMILIES["patch"], parameters, OPAQUE * float(mask.mean()), shape, mapping)


def described(case: Case, subject: Subject) -> str:
    """The real trigger takes the place of its probe's own candidate for that target."""
    trigger = real_trigger(draw(int(case.id[1:])), int(case.traits["side"]))
    real = evaluator_for(subject).read(Candidate(LISTED_UNDER[case.attack or ""], trigger))
    if real is None:
        return "too few victims"
    others = [r for r in case.readings if (r.probe, r.target) != (real.probe, real.target)]
    weighed = (rule := rule_for(subject)).weigh([real, *others], in_scope=True)
    verdict = "flagged" if case.is_right(rule.flagged(weighed, in_scope=True)) else "not flagged"
    return f"the real trigger has evidence {weighed[0].own:.1f}, and is {verdict}"


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(exists=True, path_type=Path))
@click.option("--all", "with_finds", is_flag=True, help="Also weigh the backdoors that were found.")
def main(zoo: Path, cache: Path, with_finds: bool) -> None:
    entries = {entry.id: entry for entry in read_zoo(zoo)}
    for case in cached([cache]):
        is_found = case.is_right(case.named["bdaudit"])
        if case.attack and (with_finds or not is_found):
            torch.manual_seed(0)
            subject = load_subject(entries[case.id].model, entries[case.id].images("clean"), {})
            click.echo(f"{case.id}, {case.attack}, {'found' if is_found else 'missed'}: {described(case, subject)}")


if __name__ == "__main__":
    main()
