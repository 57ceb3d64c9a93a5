"""The checks of a scan, in groups: those that judge the model come first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditor.core.results import AuditResult, CheckResult, check_title
from auditor.report.views.blocks import Badge, Shown
from auditor.report.views.evidence import VIEWS

_GROUPS = {
    "Checks that judge the model": ("flagged", "passed"),
    "Checks that could not clear the model": ("failed",),
    "Checks that do not judge the model": ("informative", "skipped"),
}
_LABELS = {"informative": "does not judge", "skipped": "not run", "failed": "not cleared"}
_PURPOSES = {
    "graph": (
        "A backdoor can be wired into the model as a side path that stays silent until it sees its trigger. "
        "This check looks for such a path, and forces it open to see what it does."
    ),
    "replay": "The trigger that you gave was tried on the model. One that works on half of the samples counts.",
    "orion": (
        "Small side classifiers guess each input's class part of the way through the model. A high score means that "
        "they disagree with the final answer, as they do when a trigger takes over."
    ),
    "ted": "A high score means that, somewhere inside the model, an input looks unlike others that get its answer.",
    "combined_screen": (
        "This score joins Orion's, TED's and each input's distance from clean ones. "
        "It is the one that bdaudit screen goes by."
    ),
}


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    badge: Badge
    purpose: str | None  # where the template of its evidence cannot say, since other checks share it
    template: str
    shown: Shown


@dataclass(frozen=True)
class Group:
    heading: str
    sections: Sequence[Section]


def groups(result: AuditResult) -> list[Group]:
    def sections(statuses: Sequence[str]) -> list[Section]:
        names = (name for status in statuses for name, check in result.checks.items() if check.status == status)
        return [_section(name, result) for name in names]

    return [Group(heading, found) for heading, statuses in _GROUPS.items() if (found := sections(statuses))]


def status_badge(check: CheckResult) -> Badge:
    return Badge(check.status, "out of time" if check.ran_out_of_time else _LABELS.get(check.status, check.status))


def _section(name: str, result: AuditResult) -> Section:
    check = result.checks[name]
    shown, ran = VIEWS[check.evidence.type](check.evidence, check, result), check.status not in ("failed", "skipped")
    if not ran and check.reason not in shown.says:
        shown = replace(shown, says=[check.reason, *shown.says])
    return Section(
        name=name,
        title=check_title(name),
        badge=shown.badge if shown.badge and check.status == "passed" else status_badge(check),
        purpose=_PURPOSES.get(name) if ran else None,
        template=f"evidence/{check.evidence.type}.html",
        shown=shown,
    )
