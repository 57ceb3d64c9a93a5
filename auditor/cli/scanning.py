"""Runs the jobs of `bdaudit scan`, and writes what comes of them."""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from auditor.batch import runner
from auditor.batch.cache import Cache
from auditor.batch.job import Job
from auditor.cli.evidence import write_evidence
from auditor.cli.outputs import Outputs, beside
from auditor.cli.terminal import say, show, show_result
from auditor.core.exits import worst
from auditor.core.results import AuditResult, Gate, Result
from auditor.report.gate import Waiver, exit_code, with_waivers


@dataclass(frozen=True)
class Scanning:
    jobs: list[Job]
    several: bool
    outputs: Outputs
    inputs: list[Path]
    settings_file: str | None
    waivers: Sequence[Waiver]
    evidence: Path | None

    def run(self, cache: Path | None, parallel: int | None, scheduler: str | None) -> int:
        """The exit code. Several models always have a cache until the last is done, so that a run resumes."""
        assert self.outputs.output is not None
        folder = cache or (beside(self.outputs.output, ".unfinished") if self.several else None)
        store = Cache(folder, not self.outputs.no_images, private=not cache) if folder else None
        entries, results = [store.entry(job) if store else None for job in self.jobs], dict[int, Result]()
        known = {number: stored for number, entry in enumerate(entries) if (stored := Cache.load(entry))}
        waiting = {number: job for number, job in enumerate(self.jobs) if number not in known}
        for number, cached in known.items():
            results[number] = self._reported(number, cached)
        with contextlib.closing(self._scanned(waiting, parallel, scheduler)) as finished:
            for number, result in finished:
                if store:
                    store.store(entries[number], result)
                results[number] = self._reported(number, result)
        in_order = [results[number] for number in sorted(results)]
        self.outputs.write_formats(in_order, self.several)
        if self.evidence:
            write_evidence(in_order, self.several, self.evidence, self.inputs)
        if self.several:
            show(f"Index: {self.outputs.output}")
        if folder and not cache:
            for entry in filter(None, entries):
                entry.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
        return worst(map(exit_code, results.values()))

    def _scanned(
        self, jobs: dict[int, Job], parallel: int | None, scheduler: str | None
    ) -> Generator[tuple[int, Result]]:
        if jobs and scheduler:
            yield from runner.run_on_cluster(jobs, scheduler)
        elif jobs and self.several:
            yield from runner.run_locally(jobs, parallel or runner.usual_parallelism())
        elif jobs:
            from auditor.api.scan import scan
            from auditor.models.devices import keep_freed_memory

            keep_freed_memory()
            yield 0, scan(jobs[0].model, **jobs[0].settings)

    def _reported(self, number: int, result: Result) -> Result:
        if not isinstance(result, AuditResult):
            say(f"error: {result.model.path}: {result.error}")
            return result
        report = self.outputs.report_path(number, self.jobs[number].model) if self.several else self.outputs.output
        assert report is not None
        result = self.outputs.prepared(replace(result, gate=Gate(settings_file=self.settings_file)))
        result = result.save_triggers(beside(report, ".triggers"), self.inputs)
        result = with_waivers(result, self.waivers, datetime.now(UTC).date())
        self.outputs.write_report(result, report, self.several)
        show_result(result, report)
        return result
