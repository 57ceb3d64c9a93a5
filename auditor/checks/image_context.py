"""The trigger search of an image model, and what the rule makes of it."""

from functools import cached_property
from typing import Any

from auditor.checks.context import Context, Coverage
from auditor.checks.recovered import confirming_triggers, findings_from
from auditor.core.results import Finding
from auditor.decision.rule import Rule, Weighed
from auditor.search.run import PRESETS, Search, search, uses_photo_probes
from auditor.triggers import AnyTrigger


class ImageContext(Context):
    @cached_property
    def rule(self) -> Rule:
        return Rule.shipped("photo" if uses_photo_probes(self.subject.model) else "image")

    @cached_property
    def in_scope(self) -> bool:
        model = self.subject.model
        return self.rule.covers(model.shape[1:], model.classes, len(self.subject.labels))

    @cached_property
    def search(self) -> Search:
        preset, subject = PRESETS[self.preset], self.subject
        probes = [
            name for name in preset.probes if ("neural_cleanse" if name == "patch" else "trigger_search") in self.checks
        ]
        return search(
            subject.model, subject.clean.inputs, subject.labels, probes, preset.attempts, self.seed, self.progress
        )

    @cached_property
    def weighed(self) -> list[Weighed]:
        return self.rule.weigh([candidate.reading for candidate in self.search.candidates], self.in_scope)

    @cached_property
    def recovered(self) -> list[Finding]:
        return findings_from(self.search, self.weighed, self.subject, self.rule, self.in_scope)

    def confirming(self) -> list[AnyTrigger]:
        return list(confirming_triggers(self.search.candidates, self.weighed, self.rule))

    def coverage(self) -> Coverage:
        score = max((self.rule.score(weighed.evidence) for weighed in self.weighed), default=0.0)
        return Coverage(self.search.searched, self.search.not_searched, score)

    def calibration(self) -> dict[str, Any]:
        return self.rule.summary(self.preset)
