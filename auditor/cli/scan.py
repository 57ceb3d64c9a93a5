"""bdaudit scan"""

import sys
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.settings import read_manifest, settings_in_force


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@options.clean(required=False)
@options.report("report.html")
@options.outputs
@click.option(
    "--evidence", type=options.PATH, metavar="FOLDER", help="Also write proof that a supplier can run without bdaudit."
)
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
    evidence: Path | None,
    cache: Path | None,
    parallel: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Look for a backdoor in each MODEL, and write a report.

    A MODEL is an ONNX file, a weights file, hf://owner/name, a model folder, a folder of models, or a .toml manifest.
    """
    from auditor.batch.job import Job
    from auditor.cli.evidence import require_own_folder
    from auditor.cli.outputs import Outputs
    from auditor.cli.scanning import Scanning
    from auditor.models.places import models_in
    from auditor.report.gate import Waiver

    config, outputs = settings_in_force(ctx), Outputs.take(settings)
    waivers = [Waiver.parse(entry, str(config.path)) for entry in config.waivers]
    manifests = [source for source in models if source.lower().endswith(".toml")]
    listed = (
        read_manifest(ctx, Path(source), settings) if source in manifests else [(source, settings)] for source in models
    )
    jobs = [Job(model, own) for entries in listed for place, own in entries for model in models_in(place)]
    if unready := [job.model for job in jobs if job.settings["clean"] is None]:
        raise click.UsageError(f"Missing option '--clean', for {unready[0]}.")
    names, several = [job.model for job in jobs], len(jobs) > 1 or jobs[0].model != models[0]
    others = {value for job in jobs for value in job.settings.values()}
    inputs = options.checked_inputs(
        outputs.files(names, several), [*names, *(job.settings["base"] for job in jobs)], [*manifests, *others]
    )
    if evidence:
        require_own_folder(evidence, outputs.files(names, several), cache, inputs)
    scanning = Scanning(jobs, several, outputs, inputs, config.path.name if config.path else None, waivers, evidence)
    sys.exit(scanning.run(cache, parallel, scheduler))
