"""Findings, each with its id and its one sentence."""

from auditor.core.rates import Rate, Replay
from auditor.core.results import Example, Finding
from auditor.loading.subject import Subject
from auditor.triggers import BaseTrigger

_PROVING_RATE, _PROVING_FLOOR = 0.7, 0.5  # the ASR, and the low end of its interval


def is_proof(asr: Rate) -> bool:
    return (asr.value or 0) >= _PROVING_RATE and asr.interval[0] >= _PROVING_FLOOR


def finding_id(subject: Subject, name: str, target: int | None, source: int | None = None) -> str:
    parts = name, None if source is None else f"from-{source}", None if target is None else subject.task.slug(target)
    return "-".join(filter(None, parts))


def sentence(subject: Subject, cause: str, asr: Rate, target: int | None, source: int | None = None) -> str:
    victims = f"{asr.hits} of {asr.total} {subject.modality.name}s"
    victims += "" if source is None else f" of {subject.title(source)}"
    return f"{cause[0].upper()}{cause[1:]} {subject.task.effect(target, victims, subject.title)}."


def trigger_finding(
    subject: Subject,
    trigger: BaseTrigger,
    check: str,
    replay: Replay,
    examples: tuple[Example, ...],
    score: float,
    proven: bool,
) -> Finding:
    """Which family recovers a backdoor may change with the seed, so the id leaves it out."""
    target, source, asr = trigger.target, trigger.source, replay.counts.asr
    fresh = f"It was built on other {subject.modality.name}s, so this is a fair test."
    return Finding(
        id=finding_id(subject, "trigger", target, source),
        kind="all_to_all" if target is None else trigger.kind,
        check=check,
        target=subject.task.output(target),
        source=source,
        asr_counts=asr,
        score=score,
        proven=proven,
        description=trigger.description,
        summary=f"{sentence(subject, trigger.description, asr, target, source)} {fresh}",
        size=trigger.describe_size(),
        mapping=trigger.goals if target is None else None,
        examples=examples,
        picture=trigger.picture(),
        trigger=trigger,
    )
