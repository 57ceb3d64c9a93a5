"""Detection rates from cached readings, beside Neural Cleanse's published rule and MM-BD; and the refit of the rule.

python -m benchmarks.detection table ZOO CACHE [--fit ZOO CACHE]... [--leave-out family|data_family|nothing]
python -m benchmarks.detection refit ZOO CACHE [--fit ZOO CACHE]...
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
from auditor.decision.fitting import Searched, fit_rule
from auditor.decision.readings import Reading
from auditor.decision.rule import SHIPPED, Rule
from auditor.files import write_text
from auditor.search.run import PRESETS
from benchmarks.mm_bd import flagged_target
from benchmarks.zoo import Entry, counted, markdown, read_zoo

FOLDER = click.Path(exists=True, path_type=Path)
FIT = click.option("--fit", type=(FOLDER, FOLDER), multiple=True, help="A zoo and its cache to fit on, if not ZOO.")
Sources = tuple[tuple[Path, Path], ...]


@dataclass(frozen=True)
class Case:
    entry: Entry
    searched: Searched
    mask_norms: dict[int, float]
    margins: list[float] | None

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
    rules: dict[object, Rule] = {}
    outcomes = []
    for case in cases:
        group = getattr(case.entry, leave_out, None)
        if group not in rules:
            rules[group] = _fitted(
                [other for other in fitting if group is None or getattr(other.entry, leave_out) != group]
            )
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
    return fit_rule([case.searched for case in cases if not case.entry.attack and not case.entry.published])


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
@click.option("--leave-out", type=click.Choice(["family", "data_family", "nothing"]), default="family")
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
@click.argument("zoo", type=FOLDER)
@click.argument("cache", type=FOLDER)
@FIT
def refit(zoo: Path, cache: Path, fit: Sources) -> None:
    """Rewrite the shipped constants, with the counts that reports quote: each model judged without its family."""
    cases, records = read_cases(zoo, cache), {}
    fitting = _all_cases(fit) or cases
    for preset in ("quick", "standard"):
        outcomes = judge(cases, fitting, "family", preset)
        attacked, clean = (
            [o.case.is_right(o.named) for o in outcomes if bool(o.case.entry.attack) == side] for side in (True, False)
        )
        records[preset] = {
            "found": sum(attacked),
            "backdoored": len(attacked),
            "false_alarms": sum(clean),
            "clean": len(clean),
        }
    write_text(SHIPPED, replace(_fitted(fitting), records=records).to_json())


if __name__ == "__main__":
    main()
