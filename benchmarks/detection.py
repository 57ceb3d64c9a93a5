"""Fits the image rules from the committed readings, and measures them.

POPULATION is small, photo, encoder or tagger. A CACHE comes from benchmarks.collect, or is a file in readings/fresh.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click
from sklearn.metrics import roc_auc_score

from auditor.core.rates import Rate
from auditor.core.results import ErrorRates
from auditor.core.stored import adapter
from auditor.decision.rule import COMPARED, RULES, Rule, shipped
from auditor.search.probes import PROBES
from benchmarks.cases import Case, cached, keep, kept
from benchmarks.fitting import fit_rules, strongest
from benchmarks.zoo import counted, markdown, write_text

POPULATIONS = ("small", "photo", "encoder", "tagger")
_CACHES = click.argument("caches", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
# The probe under which a report lists each attack.
LISTED_UNDER = {
    "badnets": "compact_patch", "sticker": "compact_patch", "watermark": "ink", "dots": "ink", "line": "ink",
    "blend": "texture", "adaptive_blend": "texture", "ghost": "reflection", "feature": "additive", "sig": "wave",
    "wanet": "warp", "filter": "filter", "iad": "input_aware", "tact": "source_patch", "ssdt": "source_input_aware",
    "all_to_all": "all_to_all", "composite": "composite",
}  # fmt: skip
_GROUPS: Mapping[str, Callable[[Case], bool]] = {
    "Guarded": lambda case: case.guarded,
    "Two or three classes": lambda case: 2 <= case.traits["classes"] <= 3,
    "**All backdoored**": lambda case: True,
}


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("keep")
@click.argument("population", type=click.Choice(POPULATIONS))
@_CACHES
def keep_readings(population: str, caches: tuple[Path, ...]) -> None:
    """Replace a population's committed readings."""
    keep(population, [replace(case, named={}, proven=False, seconds=None) for case in cached(caches)])


@main.command()
@click.argument("name")
@_CACHES
def keep_test(name: str, caches: tuple[Path, ...]) -> None:
    """Commit test models with their findings, as readings/fresh/NAME.jsonl.gz. No rule is fitted to them."""
    keep(f"fresh/{name}", cached(caches))


@main.command()
def fit() -> None:
    """Write the rules. One that changes loses its counts on test models, since those were of other numbers."""
    for name, rule in fit_rules({name: kept(name) for name in POPULATIONS}, shipped()).items():
        if rule != shipped()[name]:
            _write(name, replace(rule, records={}, caught={}))


@main.command()
@click.option("--leave-out", type=click.Choice(["family", "data_family"]), default="family")
@click.option("--fresh", is_flag=True, help="Judge the test models, and not those of the fit.")
def cross(leave_out: str, fresh: bool) -> None:
    """Judge each committed model by a fit without its family of architectures, or of data."""
    populations, judged = {name: kept(name) for name in POPULATIONS}, dict[tuple[str, str], list[tuple[Case, float]]]()
    tested = {name: kept(f"fresh/{name}") for name in POPULATIONS} if fresh else populations
    for group in sorted({getattr(case, leave_out) for cases in tested.values() for case in cases}):
        rest = {name: [c for c in cases if getattr(c, leave_out) != group] for name, cases in populations.items()}
        for name, rule in fit_rules(rest, shipped()).items():
            for preset in ("standard", "quick"):
                cases = (case for case in tested[name] if getattr(case, leave_out) == group)
                judged.setdefault((name, preset), []).extend(_judged(rule, case, preset) for case in cases)
    for (name, preset), rows in judged.items():
        click.echo(f"{name}, {preset}\n{_table(*zip(*rows, strict=True))}\n")


@main.command()
@click.argument("population", type=click.Choice(list(shipped())))
@_CACHES
@click.option("--record", "models", help="Store the counts for reports to quote, under this description.")
@click.option("--compared", is_flag=True, help="They were scanned with their first versions as bases.")
def test(population: str, caches: tuple[Path, ...], models: str | None, compared: bool) -> None:
    """Count what the scans found. Record only models that took no part in the design or the fit."""
    rule, cases = shipped()[population], cached(caches)
    click.echo(_table(cases, [strongest(rule, case) for case in cases]))
    if not models:
        return
    found = [(LISTED_UNDER.get(c.attack), c.is_right(c.named["bdaudit"])) for c in cases if c.attack]
    alarms = [bool(case.named["bdaudit"]) for case in cases if not case.attack]
    by_probe = {name: [hit for probe, hit in found if probe == name] for name in PROBES}
    rates = ErrorRates(models, sum(hit for _, hit in found), len(found), sum(alarms), len(alarms))
    caught = {name: Rate(sum(hits), len(hits)) for name, hits in by_probe.items() if hits}
    records = {**rule.records, "standard" + COMPARED * compared: (rates,)}
    _write(population, replace(rule, records=records, caught=rule.caught if compared else caught))


def _judged(rule: Rule, case: Case, preset: str) -> tuple[Case, float]:
    case = replace(case, readings=tuple(r for r in case.readings if preset != "quick" or PROBES[r.probe].is_quick))
    named, evidence = tuple(rule.flagged(rule.weigh(case.readings, True), True)), strongest(rule, case)
    return replace(case, named={"bdaudit": named[:1]}, proven=evidence >= rule.backdoored), evidence


def _table(cases: Sequence[Case], evidence: Sequence[float]) -> str:
    methods = list(dict.fromkeys(method for case in cases for method in case.named))
    attacked, clean = [c for c in cases if c.attack], [c for c in cases if not c.attack]
    groups = {
        str(kind): [c for c in attacked if c.attack == kind] for kind in sorted({c.attack or "" for c in attacked})
    }
    groups |= {name: list(filter(belongs, attacked)) for name, belongs in _GROUPS.items()}
    rows = [
        [name, *(counted([c.is_right(c.named[m]) for c in members if m in c.named]) for m in methods)]
        for name, members in groups.items()
        if members
    ]
    rows.append(["**False alarms**", *(counted([bool(c.named[m]) for c in clean if m in c.named]) for m in methods)])
    auroc = roc_auc_score([bool(case.attack) for case in cases], evidence)
    proven = sum(c.proven and c.is_right(c.named["bdaudit"]) for c in attacked), sum(c.proven for c in clean)
    summary = f"AUROC {auroc:.3f}. Past the limit for `backdoored`: {proven[0]} finds and {proven[1]} false alarms."
    return f"{markdown([['Kind', *methods], *rows])}\n{summary}"


def _write(name: str, rule: Rule) -> None:
    text = adapter(Rule).dump_json(rule, indent=1, exclude_defaults=True, exclude_computed_fields=True).decode()
    write_text(RULES / f"{name}.json", text + "\n")


if __name__ == "__main__":
    main()
