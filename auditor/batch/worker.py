"""Runs one job. As a program it reads the job from stdin, and writes the outcome to the file that it is given."""

import base64
import json
import pickle
import sys
from pathlib import Path

from auditor.api.scan import scan
from auditor.batch.job import Job, Outcome
from auditor.core.errors import describe
from auditor.models.devices import keep_freed_memory
from auditor.search.run import Progress


def scan_here(job: Job, progress: Progress) -> Outcome:
    keep_freed_memory()
    result = scan(job.model, progress=progress, **job.settings)
    triggers = {f.id: base64.b64encode(f.trigger.to_bytes()).decode() for f in result.findings if f.trigger}
    return Outcome(result.to_dict(), triggers)


def main() -> None:
    job = pickle.load(sys.stdin.buffer)  # from the parent process, never from a file
    try:
        outcome = scan_here(job, lambda message: None)
    except Exception as error:
        outcome = Outcome.failed(job, describe(error))
    Path(sys.argv[1]).write_text(json.dumps(vars(outcome)))


if __name__ == "__main__":
    main()
