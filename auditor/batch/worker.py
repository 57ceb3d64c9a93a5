"""Runs one job, as a program: it reads the job from stdin, and writes the result to the file that it is given."""

import pickle
import sys
from pathlib import Path

from auditor.api.scan import scan
from auditor.batch.job import packed
from auditor.core.errors import describe
from auditor.core.results import Result
from auditor.models.devices import keep_freed_memory


def main() -> None:
    job = pickle.load(sys.stdin.buffer)  # from the parent process, never from a file
    keep_freed_memory()
    try:
        result: Result = scan(job.model, **job.settings)
    except Exception as error:
        result = job.failed(describe(error))
    Path(sys.argv[1]).write_text(packed(result))


if __name__ == "__main__":
    main()
