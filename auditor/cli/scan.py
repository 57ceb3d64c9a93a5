"""bdaudit scan"""

import shutil
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from auditor.batch import runner
from auditor.batch.cache import Cache
from auditor.batch.job import Job, Outcome
from auditor.cli import options
from auditor.cli.outputs import Outputs, beside, output_options, save_triggers
from auditor.cli.settings import WAIVERS, read_manifest
from auditor.cli.terminal import progress, say, show, show_result
from auditor.core.exits import exit_code
from auditor.core.files import write_text
from auditor.models.places import models_in
from auditor.report.waivers import gate_verdict, with_waivers


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@options.clean(required=False)
@options.report("report.html")
@output_options
@click.option("--suspects", type=options.PATH, metavar="SET", help="Inputs that may carry a trigger.")
@options.supplied_trigger
@options.preset
@click.option("--checks", type=options.names, metavar="NAME,...", help="Run only these checks.")
@click.option("--canary", is_flag=True, help="Test an all-clear: plant backdoors in copies, and scan those too.")
@click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="For each model. An unfinished scan is never an all-clear.",
)
@click.option("--cache", type=options.PATH, metavar="FOLDER", help="Keep results here, and reuse unchanged ones.")
@click.option("--jobs", "parallel", type=click.IntRange(1), help="Models to scan at once. [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the scans on this Dask cluster.")
@options.fpr
@options.model
@click.pass_context
def scan(
    ctx: click.Context,
    models: tuple[str, ...],
    cache: Path | None,
    parallel: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Look for a backdoor in each MODEL, and write a report.

    A MODEL is an ONNX file, a weights file, hf://owner/name, a model folder, a folder of models, or a .toml manifest.
    """
    outputs = Outputs.take(settings)
    assert outputs.output is not None
    jobs = [job for source in models for job in _jobs(ctx, source, settings)]
    if unready := [job.model for job in jobs if job.settings["clean"] is None]:
        raise click.UsageError(f"Missing option '--clean', for {unready[0]}.")
    inputs = [path for job in jobs for path in job.settings.values() if isinstance(path, Path)]
    options.require_outputs(outputs.paths, [*models, *(job.model for job in jobs), *inputs])
    several = len(jobs) > 1 or jobs[0].model != models[0]
    unfinished = beside(outputs.output, ".unfinished") if several and not cache else None
    store = Cache(folder, private=not cache) if (folder := cache or unfinished) else None

    from auditor.report.html import scan_report

    results = {}
    for number, outcome in _outcomes(jobs, store, several, parallel, scheduler):
        result, report = outcome.result, outputs.report_path(number, jobs[number].model) if several else outputs.output
        if result["verdict"]:
            result = outputs.prepared(save_triggers(outcome, report, outputs.no_images))
            result = with_waivers(result, ctx.meta.get(WAIVERS, ()), datetime.now(UTC).date())
            write_text(report, scan_report(result))
            show_result(result, report)
        else:
            say(f"error: {jobs[number].model}: {result['error']}")
        results[number] = result
    outputs.write_formats([results[number] for number in range(len(jobs))], several)
    if several:
        show(f"Index: {outputs.output}")
    if unfinished:
        shutil.rmtree(unfinished, ignore_errors=True)
    sys.exit(exit_code(map(gate_verdict, results.values()), outputs.fail_on))


def _jobs(ctx: click.Context, source: str, settings: dict[str, Any]) -> list[Job]:
    if source.lower().endswith(".toml"):
        return read_manifest(ctx, Path(source), settings)
    return [Job(model, settings) for model in models_in(source)]


def _outcomes(
    jobs: list[Job], store: Cache | None, several: bool, parallel: int | None, scheduler: str | None
) -> Iterator[tuple[int, Outcome]]:
    entries, waiting = [store.entry(job) if store else None for job in jobs], {}
    for number, job in enumerate(jobs):
        if known := Cache.load(entries[number], job):
            yield number, known
        else:
            waiting[number] = job
    if not waiting:
        return
    if scheduler:
        finished = runner.run_on_cluster(waiting, scheduler)
    elif several:
        progress(f"scanning {len(waiting)} of {len(jobs)} models")
        finished = runner.run_locally(waiting, parallel or runner.usual_parallelism())
    else:
        from auditor.batch.worker import scan_here

        finished = iter([(0, scan_here(jobs[0], progress))])
    for number, outcome in finished:
        if store:
            store.store(entries[number], outcome)
        yield number, outcome
