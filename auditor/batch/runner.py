"""Runs many jobs at once, here or on a Dask cluster. A crash takes down one job's process and nothing else."""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from pathlib import Path

from auditor.batch.job import Job, packed, unpacked
from auditor.core.errors import InputError, first_line, is_debugging
from auditor.core.extras import optional
from auditor.core.machine import cores
from auditor.core.results import Result

_GRACE_SECONDS = 120  # past its time limit, a job still has to replay what it found
_CONNECT_SECONDS = 10
_BYTES_A_JOB = 2**32
_Processes = list[subprocess.Popen[bytes]]


def usual_parallelism() -> int:
    """A job a core, as far as the memory goes."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2 * _BYTES_A_JOB
    return max(min(cores(), memory // _BYTES_A_JOB), 1)


def scan_apart(job: Job, threads: int, folder: str, started: _Processes) -> str:
    """The packed result. `folder` is what the job's relative paths start from. Its process is added to `started`."""
    limit = job.settings.get("time_limit")
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "result.json")
        # -P keeps the folder off the import path: it may be a stranger's, with a torch.py of its own.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "auditor.batch.worker", answer],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=None if is_debugging() else subprocess.DEVNULL,
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)},
        )
        started.append(process)
        try:
            process.communicate(pickle.dumps(job), timeout=limit and limit + _GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            return packed(job.failed("it was stopped, having run far past --time-limit"))
        if process.returncode:
            return packed(job.failed(f"its process crashed with status {process.returncode}"))
        return answer.read_text()


def run_locally(jobs: Mapping[int, Job], parallel: int) -> Iterator[tuple[int, Result]]:
    """Results come as they finish."""
    parallel, started = max(min(parallel, len(jobs)), 1), _Processes()
    pool, threads = ThreadPoolExecutor(parallel), max(cores() // parallel, 1)
    futures = {pool.submit(scan_apart, job, threads, ".", started): number for number, job in jobs.items()}
    try:
        for future in as_completed(futures):
            yield futures[future], unpacked(future.result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        while wait(
            [future for future in futures if future.running()], timeout=0.05
        ).not_done:  # one may be starting its process just now
            for process in started:
                process.kill()


def run_on_cluster(jobs: Mapping[int, Job], address: str) -> Iterator[tuple[int, Result]]:
    """The workers must have bdaudit, and see the same files at the same paths. Dask repeats a lost worker's jobs."""
    distributed = optional("distributed", "--scheduler", "dask")

    def on_worker(job: bytes, folder: str) -> str:
        """It travels by value, with plain arguments, so that the scheduler needs no bdaudit of its own."""
        runner = importlib.import_module("auditor.batch.runner")
        return str(runner.scan_apart(pickle.loads(job), 1, folder, []))  # Dask counts one thread a task

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler at {address}: {first_line(error)}") from error
    with client:
        futures = {
            client.submit(on_worker, pickle.dumps(job), str(Path.cwd()), pure=False): n for n, job in jobs.items()
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            number = futures.pop(future)
            try:
                result = unpacked(future.result())
            except ModuleNotFoundError as error:
                result = jobs[number].failed(f"a worker of the cluster lacks {error.name}: install bdaudit on each")
            except Exception as error:  # Dask gives up on a job after several of its workers have died
                result = jobs[number].failed(f"the cluster could not run it: {first_line(error)}")
            yield number, result
