"""What the models of one command share: the seed, the clock, the memory and the progress."""

import logging
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import torch

from auditor.core.errors import OutOfTime
from auditor.models.memory import is_out_of_memory

Progress = Callable[[str], None]
_MOST_HALVINGS = 10
_log = logging.getLogger("auditor")


@dataclass(eq=False)
class Run:
    seed: int = 0
    time_limit: float | None = None
    progress: Progress | None = None
    halvings: int = 0  # how often every batch has been halved, for lack of memory
    started: float = field(default_factory=time.monotonic)

    def say(self, message: str, done: float | None = None) -> None:
        """`done` is the share of a search that lies behind."""
        _log.info(message, extra={"done": done})
        if self.progress:
            self.progress(message)

    def random(self, name: str) -> torch.Generator:
        """Each piece of work has its own stream, so that its result does not depend on what else was run."""
        return torch.Generator().manual_seed(zlib.crc32(f"{self.seed} {name}".encode()))

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """For work that draws from torch's global seed."""
        with torch.random.fork_rng():
            torch.manual_seed(self.seed)
            yield

    def require_time(self) -> None:
        if self.time_limit is not None and time.monotonic() - self.started > self.time_limit:
            raise OutOfTime

    def overtime(self) -> AbstractContextManager[None]:
        """For the little work that it takes to report what was done in time."""
        return self._limited_to(None)

    def stopped(self) -> AbstractContextManager[None]:
        return self._limited_to(-1)

    @contextmanager
    def _limited_to(self, seconds: float | None) -> Iterator[None]:
        limit, self.time_limit = self.time_limit, seconds
        try:
            yield
        finally:
            self.time_limit = limit

    def within_memory[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work`, again with half the batch each time that memory runs out."""
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.halvings >= _MOST_HALVINGS:
                    raise
            self.halvings += 1
            torch.cuda.empty_cache()
