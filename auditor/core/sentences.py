"""What the input screens saw, in words. A check's reason and the report both take it from the evidence, here."""

from collections.abc import Callable

from auditor.core.evidence import Clusters, ScreenScores
from auditor.core.results import CheckResult

Named = Callable[[int], str]  # a class, as a sentence names it
_EXAMINED = {"suspects": "suspect inputs", "recovered_trigger": "inputs that carry the recovered trigger"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the names in a sentence alone."""
    return text[:1].upper() + text[1:]


def screen_reason(check: CheckResult, named: Named) -> str:
    evidence, examined = check.evidence, _EXAMINED.get(check.examined or "")
    assert isinstance(evidence, ScreenScores | Clusters)
    seen = _clusters(evidence, examined, named) if isinstance(evidence, Clusters) else _scores(evidence, examined)
    if check.status == "informative":
        return f"{seen} With no suspect inputs, this does not judge the model."
    if check.target is None:
        return f"{seen} Nothing gathers on one class beyond what chance or damaged inputs explain."
    return f"{seen} The model sends {evidence.gathered or 'most'} of the flagged inputs to {named(check.target)}."


def _scores(evidence: ScreenScores, examined: str | None) -> str:
    if examined:
        return f"It flags {evidence.flagged.hits:,} of {evidence.flagged.total:,} {examined}."
    unusual, total = len(evidence.unusual_clean_inputs), evidence.clean_total or len(evidence.clean)
    return f"It finds {unusual:,} of the {total:,} clean inputs far outside the rest."


def _clusters(evidence: Clusters, examined: str | None, named: Named) -> str:
    shown, total = named(evidence.plot.label), sum(row.poisoned for row in evidence.classes)
    if not total:
        return f"No cluster looks triggered. The sharpest split is in {shown}."
    here = evidence.classes[0].poisoned
    elsewhere = f", and {total - here:,} in other classes" if total > here else ""
    return f"It flags {here:,} {examined} in {shown}{elsewhere}. {cluster_contents(evidence)}"


def cluster_contents(evidence: Clusters) -> str:
    """Flagged inputs need not stand apart: the split may run through them, and leave some among the clean ones."""
    first, second = (
        f"{cluster.examined:,} {'flagged' if cluster.is_flagged else 'unflagged'} and {cluster.clean:,} clean"
        for cluster in evidence.shown_clusters
    )
    return f"That class splits in two: one cluster holds {first}, and the other {second}."
