"""Runs independent jobs on one model side by side.

A search's batches are too small to keep several cores busy, above all in a depthwise network. Whole jobs do.
"""

import copy
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from auditor.models.run import Run

_lane = threading.local()


@contextmanager
def side_by_side[Result](
    run: Run, lanes: int, jobs: Sequence[Callable[[], Result]]
) -> Iterator[Sequence[Callable[[], Result]]]:
    """For each job, a call that waits for its result or its error. They start in order."""
    threads = torch.get_num_threads()
    if (lanes := min(lanes, threads, len(jobs))) < 2:
        yield jobs
        return
    pool = ThreadPoolExecutor(lanes, initializer=_open_lane, initargs=(threads // lanes,))
    try:
        yield [pool.submit(job).result for job in jobs]
    finally:
        with run.stopped():  # after Ctrl-C, a job ends at its next pass
            pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _open_lane(threads: int) -> None:
    torch.get_num_threads()  # a thread's first use of torch resets its count
    torch.set_num_threads(threads)
    _lane.modules = {}


def for_this_lane(module: nn.Module) -> nn.Module:
    """A module may keep state during a pass, as its hooks do. So each lane runs a copy that shares the weights."""
    if (copies := getattr(_lane, "modules", None)) is None:
        return module
    if id(module) not in copies:
        copies[id(module)] = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
    return copies[id(module)]


class Once:
    """Work that several lanes need. The first to ask does it, and the others wait."""

    def __init__(self) -> None:
        self._locks, self._results = dict[Hashable, threading.Lock](), dict[Hashable, Any]()

    def __call__[Result](self, key: Hashable, work: Callable[[], Result]) -> Result:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = work()
        return self._results[key]
