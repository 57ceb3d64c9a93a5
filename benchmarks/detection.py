"""Detection rates from cached readings, beside Neural Cleanse's published rule and MM-BD; and the refit of the rule.

python -m benchmarks.detection table ZOO CACHE [--fit ZOO CACHE]... [--leave-out family|data_family|shipped]
python -m benchmarks.detection refit ZOO CACHE [ZOO CACHE]...
python -m benchmarks.detection record ZOO CACHE MODELS [--fit ZOO CACHE]... [--leave-out ...]
A rule is only ever fitted on clean models that have no origin.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import click
import torch
from sklearn.metrics import roc_auc_score

from auditor.checks.neural_cleanse import PUBLISHED_THRESHOLD, anomaly_indices
from auditor.core.files import write_text
from auditor.decision.fitting import Searched, fit_rule
from auditor.decision.readings import Reading
from auditor.decision.rule import Rule, shipped_file
from auditor.models.preprocessing import PHOTO_SIDE
from auditor.search.run import PRESETS
from benchmarks.mm_bd import flagged_target
from benchmarks.zoo import Entry, counted, markdown, read_zoo

FOLDER = click.Path(exists=True, path_type=Path)
FIT = click.option("--fit", type=(FOLDER, FOLDER), multiple=True, help="A zoo and its cache to fit on, if not ZOO.")
LEAVE_OUT = click.option(
    "--leave-out",
    type=click.Choice(["family", "data_family", "shipped"]),
    default="family",
    help="What each rule is fitted without; `shipped` judges by the shipped rule, and fits nothing.",
)
Sources = tuple[tuple[Path, Path], ...]


@dataclass(frozen=True)
class Case:
    entry: Entry
    searched: Searched
    mask_norms: dict[int, float]
    margins: list[float] | None

    @property
    def kind(self) -> str:
        return "photo" if self.searched.side >= PHOTO_SIDE else "image"

    def is_right(self, named: list[int | None]) -> bool:
        """Flagged, for a clean or an all-to-all model; otherwise the strongest targets are exactly the true ones."""
        targets = self.entry.targets
        return set(named[: len(targets)]) == targets if targets else bool(named)


@dataclass(frozen=True)
class Outcome:
    case: Case
    evidence: float  # past the limit for "suspicious"
    named: list[int | None]
    strong: bool  # past the limit for "backdoored"


def read_cases(zoo: Path, cache: Path) -> list[Case]:
    cases = []
    for entry in read_zoo(zoo):
        if not (cache / f"{entry.id}.json").exists():
            click.echo(f"Not collected: {entry.id}", err=True)
            continue
        record = json.loads((cache / f"{entry.id}.json").read_text())
        searched = Searched(
            record["side"], record["classes"], record["images"], [Reading(**r) for r in record["readings"]]
        )
        cases.append(
            Case(
                entry, searched, {int(target): norm for target, norm in record["mask_norms"].items()}, record["margins"]
            )
        )
    return cases


def judge(cases: list[Case], fitting: list[Case], leave_out: str, preset: str = "standard") -> list[Outcome]:
    rules: dict[object, Rule] = {None: Rule.shipped(cases[0].kind)} if leave_out == "shipped" else {}
    outcomes = []
    for case in cases:
        group = getattr(case.entry, leave_out, None)
        if group not in rules:
            rules[group] = _fitted([other for other in fitting if getattr(other.entry, leave_out) != group])
        rule = rules[group]
        readings = [reading for reading in case.searched.readings if reading.probe in PRESETS[preset].probes]
        weighed = sorted(rule.weigh(readings, in_scope=True), key=lambda w: -w.evidence)
        named = list(dict.fromkeys(w.reading.target for w in rule.flagged(weighed)))
        outcomes.append(
            Outcome(case, weighed[0].evidence - rule.suspicious, named, weighed[0].evidence >= rule.backdoored)
        )
    return outcomes


def _all_cases(sources: Sources) -> list[Case]:
    return [case for source in sources for case in read_cases(*source)]


def _fitted(cases: list[Case]) -> Rule:
    clean = [case.searched for case in cases if not case.entry.attack and not case.entry.published]
    return fit_rule(clean, Rule.shipped() if cases[0].kind == "photo" else None)


def _published_rule(norms: dict[int, float]) -> list[int | None]:
    indices = dict(zip(norms, anomaly_indices(torch.tensor(list(norms.values()))).tolist(), strict=True))
    return [target for target in sorted(norms, key=norms.__getitem__) if indices[target] > PUBLISHED_THRESHOLD]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("zoo", type=FOLDER)
@click.argument("cache", type=FOLDER)
@FIT
@LEAVE_OUT
@click.option("--preset", type=click.Choice(["quick", "standard"]), default="standard")
def table(zoo: Path, cache: Path, fit: Sources, leave_out: str, preset: str) -> None:
    cases = read_cases(zoo, cache)
    outcomes = judge(cases, _all_cases(fit) or cases, leave_out, preset)
    groups = defaultdict(list)
    for outcome in outcomes:
        entry = outcome.case.entry
        total = "all backdoored" if entry.attack else "all clean (false alarms)"
        for name in (entry.attack, total, entry.published and total.replace("all", "published")):
            groups[name].append(outcome)
    rows = [["Kind", "bdaudit", "Neural Cleanse", "MM-BD"]]
    for name in sorted(filter(None, groups), key=lambda name: (" " in str(name), name)):
        members = [outcome.case for outcome in groups[name]]
        ours = [outcome.case.is_right(outcome.named) for outcome in groups[name]]
        cleanse = [case.is_right(_published_rule(case.mask_norms)) for case in members]
        mm_bd = [
            case.is_right([t for t in [flagged_target(case.margins)] if t is not None])
            for case in members
            if case.margins
        ]
        rows.append([str(name), *map(counted, (ours, cleanse, mm_bd))])
    click.echo(markdown(rows))
    click.echo(
        f"AUROC {roc_auc_score([bool(o.case.entry.attack) for o in outcomes], [o.evidence for o in outcomes]):.3f}"
    )
    click.echo(
        f"Clean models past the limit for backdoored: {sum(o.strong for o in outcomes if not o.case.entry.attack)}"
    )
    for outcome in outcomes:
        entry = outcome.case.entry
        if outcome.case.is_right(outcome.named) != bool(entry.attack):
            click.echo(
                f"Wrong: {entry.id} {entry.dataset} {entry.arch} {entry.attack} {outcome.named} {outcome.evidence:+.1f}"
            )


@main.command()
@click.argument("sources", metavar="ZOO CACHE...", type=FOLDER, nargs=-1, required=True)
def refit(sources: tuple[Path, ...]) -> None:
    """Rewrite the shipped constants. That drops the counts that reports quote, so run `record` next."""
    cases = _all_cases(tuple(zip(sources[::2], sources[1::2], strict=True)))
    write_text(shipped_file(cases[0].kind), _fitted(cases).to_json())


@main.command()
@click.argument("zoo", type=FOLDER)
@click.argument("cache", type=FOLDER)
@click.argument("models")
@FIT
@LEAVE_OUT
def record(zoo: Path, cache: Path, models: str, fit: Sources, leave_out: str) -> None:
    """Store this zoo's counts for reports to quote. MODELS says in a few words what they are."""
    cases = read_cases(zoo, cache)
    rule = Rule.shipped(cases[0].kind)
    records = dict(rule.records)
    for preset in ("quick", "standard"):
        outcomes = judge(cases, _all_cases(fit) or cases, leave_out, preset)
        attacked, clean = (
            [o.case.is_right(o.named) for o in outcomes if bool(o.case.entry.attack) == side] for side in (True, False)
        )
        counts = {"found": sum(attacked), "backdoored": len(attacked), "false_alarms": sum(clean), "clean": len(clean)}
        records[preset] = [*(r for r in records.get(preset, ()) if r["models"] != models), {"models": models, **counts}]
    write_text(shipped_file(cases[0].kind), replace(rule, records=records).to_json())


if __name__ == "__main__":
    main()
