"""Runs many jobs at once, here or on a Dask cluster. A crash takes down one job's process and nothing else."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from auditor.batch.job import Job, Outcome
from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional

_GRACE_SECONDS = 120  # past its time limit, a job still has to replay what it found
_CONNECT_SECONDS = 10
_BYTES_A_JOB = 2**32


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usual_parallelism() -> int:
    """A job a core, as far as the memory goes."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2 * _BYTES_A_JOB
    return max(min(cores(), memory // _BYTES_A_JOB), 1)


def scan_apart(job: Job, threads: int, folder: str) -> Outcome:
    """`folder` is what the job's relative paths start from."""
    limit = job.settings.get("time_limit")
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "outcome.json")
        try:
            # -P keeps the folder off the import path: it may be a stranger's, with a torch.py of its own.
            process = subprocess.run(
                [sys.executable, "-P", "-m", "auditor.batch.worker", answer],
                input=pickle.dumps(job),
                capture_output=True,
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)},
                timeout=limit and limit + _GRACE_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return Outcome.failed(job, "it was stopped, having run far past --time-limit")
        if process.returncode:
            return Outcome.failed(job, f"its process crashed with status {process.returncode}")
        return Outcome(**json.loads(answer.read_bytes()))


def run_locally(jobs: Mapping[int, Job], parallel: int) -> Iterator[tuple[int, Outcome]]:
    """Outcomes come as they finish."""
    parallel = max(min(parallel, len(jobs)), 1)
    pool = ThreadPoolExecutor(parallel)
    try:
        futures = {pool.submit(scan_apart, job, max(cores() // parallel, 1), "."): n for n, job in jobs.items()}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_on_cluster(jobs: Mapping[int, Job], address: str) -> Iterator[tuple[int, Outcome]]:
    """The workers must have bdaudit, and see the same files at the same paths. Dask repeats a lost worker's jobs."""
    distributed = optional("distributed", "--scheduler", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler at {address}: {first_line(error)}") from error
    with client:
        # Dask counts one thread a task.
        futures = {client.submit(scan_apart, job, 1, str(Path.cwd()), pure=False): n for n, job in jobs.items()}
        for future in distributed.as_completed(futures, loop=client.loop):
            number = futures.pop(future)
            try:
                outcome = future.result()
            except Exception as error:  # Dask gives up on a job after several of its workers have died
                outcome = Outcome.failed(jobs[number], f"the cluster could not run it: {first_line(error)}")
            yield number, outcome
