"""A short Markdown summary, for a pull request or a job page."""

import re
from collections.abc import Sequence

from auditor.core.errors import printable
from auditor.core.results import AuditResult, Result
from auditor.report.sharing import model_name, waivers_of, why
from auditor.report.views.checks import groups

_HEADINGS = {
    "backdoored": "✕ Backdoored",
    "suspicious": "! Suspicious",
    "no_backdoor_found": "✓ No backdoor found",
    "inconclusive": "? Inconclusive",
    None: "? Not scanned",
}


def markdown(results: Sequence[Result]) -> str:
    return "\n".join(["## Backdoor audit\n", *map(_section, results)])


def _section(result: Result) -> str:
    lines = [f"### {_HEADINGS[result.verdict]}: {_text(model_name(result))}", ""]
    lines += [f"- {_text(line)}" for line in (*why(result), *waivers_of(result))]
    if isinstance(result, AuditResult):
        sections = (section for group in groups(result) for section in group.sections)
        rows = ((section.title, section.badge.label, " ".join(section.shown.says)) for section in sections)
        lines += ["", "| Check | Status | What it saw |", "| --- | --- | --- |"]
        lines += [f"| {' | '.join(map(_text, row))} |" for row in rows]
        lines += ["", f"Not searched for: {_text('; '.join(result.not_searched))}."]
        lines += ["", f"SHA-256 {_text(result.model.sha256)}", "", f"Settings: {_text(result.settings)}"]
    return "\n".join(lines) + "\n"


def _text(value: str) -> str:
    """No markup, link, mention or issue reference can come from a name. Only a code span stops the last three."""

    def quoted(word: re.Match[str]) -> str:
        fence = "`" * (max(map(len, re.findall("`+", word[0])), default=0) + 1)
        padding = " " * ("`" in word[0])
        return fence + padding + word[0].replace("|", "¦") + padding + fence

    return re.sub(r"(?<!\S)\S*?(?:[\\`*\[\]<>&|~$@#]|://|www\.|\b_|_\b)\S*", quoted, printable(value))
