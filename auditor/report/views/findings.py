"""Each finding: its figures, and the samples that show it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from auditor.core.files import short_name
from auditor.core.results import AuditResult, Finding, check_title
from auditor.core.sentences import capitalised
from auditor.report.views.blocks import Badge, Fact, Names
from auditor.report.views.examples import ShownExample, shown_examples
from auditor.report.views.words import Words, share, verdict_badge

_SAMPLE_BYTES = 600_000  # beside the charting library, this keeps a report under 3 MB
_MOST_NODES = 40


@dataclass(frozen=True)
class ShownFinding:
    number: int
    badge: Badge
    summary: str
    facts: Sequence[Fact]
    definition: str | None
    picture: str | None
    examples: Sequence[ShownExample]
    neighbours: Sequence[str]
    inputs: Names | None


def shown_findings(result: AuditResult) -> list[ShownFinding]:
    words = Words(result.inputs)
    return [
        ShownFinding(
            number=number,
            badge=verdict_badge("backdoored" if finding.proven else "suspicious"),
            summary=finding.summary,
            facts=list(_facts(finding, words)),
            definition=words.task.definition,
            picture=finding.picture,
            examples=shown_examples(finding.examples, words),
            neighbours=finding.neighbours,
            inputs=Names.of("These inputs, worst first", finding.inputs, most=5000),
        )
        for number, finding in enumerate(_within_budget(result.findings), 1)
    ]


def _facts(finding: Finding, words: Words) -> Iterator[Fact]:
    yield Fact("Target", capitalised(words.target(words.target_of(finding))))
    if finding.source is not None:
        yield Fact("Attacks only", capitalised(words.named(finding.source)))
    if finding.asr_counts.total:
        yield Fact("Works on", str(finding.asr_counts))
    if finding.base_asr_counts:
        yield Fact("On the base", str(finding.base_asr_counts))
    if head := finding.downstream:
        built = f"A classifier that is built on this model is right on {share(head.accuracy)} of clean {words.noun}s."
        yield Fact("Downstream", f"{built} With the trigger, it answers “{head.label}” for {share(head.asr)}.")
    if finding.size:
        yield Fact("Size", finding.size)
    if finding.inputs:
        yield Fact("Counted by", f"{check_title(finding.check)}. Other screens may flag a few more, or fewer")
    yield Fact("Finding id", finding.id, is_code=True)
    if finding.trigger_file:
        yield Fact("Trigger file", short_name(finding.trigger_file), is_code=True)
    if nodes := finding.nodes:
        more = f", and {len(nodes) - _MOST_NODES:,} more in the JSON result" * (len(nodes) > _MOST_NODES)
        yield Fact("Nodes", ", ".join(nodes[:_MOST_NODES]) + more, is_code=True)


def _within_budget(findings: Sequence[Finding]) -> list[Finding]:
    """Every finding gets its first example and neighbour before any gets a second."""
    counts, room = [0] * len(findings), _SAMPLE_BYTES
    for place in range(max((len(each) for f in findings for each in (f.examples, f.neighbours)), default=0)):
        for number, finding in enumerate(findings):
            room -= len(str((finding.examples[place : place + 1], finding.neighbours[place : place + 1])))
            counts[number] += room >= 0
    kept = zip(findings, counts, strict=True)
    return [replace(f, examples=f.examples[:count], neighbours=f.neighbours[:count]) for f, count in kept]
