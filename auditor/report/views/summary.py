"""Page one of a scan's report, which must stand alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from auditor.core.evidence import Canaries, Comparison
from auditor.core.files import short_name
from auditor.core.results import AuditResult
from auditor.core.sentences import capitalised, counted
from auditor.report.sharing import waivers_of
from auditor.report.views.blocks import Fact, Table
from auditor.report.views.coverage import coverage_table, track_record
from auditor.report.views.evidence import canaries, comparison
from auditor.report.views.examples import ShownExample, shown_examples
from auditor.report.views.words import Words, isolated, verdict_badge

_MARKS = {"backdoored": "✕", "suspicious": "!", "no_backdoor_found": "✓", "inconclusive": "?"}
_MEANINGS = {
    "backdoored": "Someone who knows a hidden trigger can choose this model's answer.",
    "suspicious": "This model behaves in a way that clean models rarely do.",
    "no_backdoor_found": "{judging} judged the model, and found no hidden trigger.",
    "inconclusive": "The audit could not judge this model. This is not a pass.",
}
_STEPS = {
    "backdoored": (
        "Do not deploy this model, or anything that was trained from it.",
        "Send the supplier this report, and the proof that scan --evidence writes. Ask how the model was trained.",
        "If it is already in use, have its past inputs checked with bdaudit screen.",
    ),
    "suspicious": (
        "Hold the model back until the evidence on the next pages is explained.",
        "Scan again with --preset thorough and more clean samples of every kind.",
        "Ask the supplier for the training data and the training method.",
    ),
    "no_backdoor_found": (
        "You can go on with this file. The result holds only for the SHA-256 below.",
        "No test can prove that a model has no backdoor: see below what was not searched for.",
        "Scan again whenever the model changes.",
    ),
    "inconclusive": ("Do not accept the model on the strength of this report.",),
}


@dataclass(frozen=True)
class Summary:
    tone: str
    mark: str
    title: str
    meaning: str
    reasons: Sequence[str]
    waivers: Sequence[str]
    example: ShownExample | None
    picture: str | None  # of the trigger alone, where no sample may be shown
    steps: Sequence[str]
    facts: Sequence[Fact]
    coverage: Table
    track_record: str


def summary(result: AuditResult) -> Summary:
    words, judging = Words(result.inputs), sum(check.status == "passed" for check in result.checks.values())
    examples = shown_examples(tuple(each for finding in result.findings for each in finding.examples), words)
    return Summary(
        tone=result.verdict,
        mark=_MARKS[result.verdict],
        title=capitalised(verdict_badge(result.verdict).label),
        meaning=_MEANINGS[result.verdict].format(judging=counted(judging, "check")),
        reasons=[*result.reasons, *_further_reasons(result), *result.inputs.notes],
        waivers=waivers_of(result),
        example=next(iter(examples), None),
        picture=next(filter(None, (finding.picture for finding in result.findings)), None),
        steps=[*_STEPS[result.verdict], *_remedies(result)],
        facts=list(_facts(result, words)),
        coverage=coverage_table(result),
        track_record=track_record(result),
    )


def _further_reasons(result: AuditResult) -> Iterator[str]:
    for number, finding in enumerate(result.findings, 1):
        if finding.inputs:
            yield f"Finding {number}, in the evidence, lists those {counted(len(finding.inputs), 'input')}."
        if (base := finding.base_asr_counts) and base.total:
            yield f"On the base, the trigger of finding {number} works on {base.hits:,} of {base.total:,}."
    for check in result.checks.values():
        if isinstance(check.evidence, Canaries) and check.status == "passed":
            yield canaries.caught(check.evidence)
        if isinstance(check.evidence, Comparison):
            yield from comparison.in_brief(check.evidence)


def _remedies(result: AuditResult) -> Iterator[str]:
    checks = result.checks.values()
    if any(check.ran_out_of_time for check in checks):
        yield "The scan was cut short. Give it more time: scan again with a higher --time-limit, or with none."
    elif result.verdict == "inconclusive":
        nothing_ran = all(check.status == "skipped" for check in checks)
        advice = " bdaudit inspect shows how the model and the samples were read." * nothing_ran
        yield f"Mend the cause above, and scan again.{advice}"


def _facts(result: AuditResult, words: Words) -> Iterator[Fact]:
    model, signed = result.model, result.sign_off
    outputs = f"{result.inputs.classes:,} {words.task.outputs}"
    yield Fact("File", f"{isolated(short_name(model.path))} ({model.format}, {outputs})")
    yield Fact("SHA-256", model.sha256, is_code=True)
    if signed.supplier:
        yield Fact("Supplier", signed.supplier)
    source = f", from {signed.clean_source}" if signed.clean_source else ""
    yield Fact("Tested with", counted(result.inputs.clean_set.samples, f"clean {words.noun}") + source)
    if result.clean_accuracy_counts.total:
        yield Fact("Right on", str(result.clean_accuracy_counts))
