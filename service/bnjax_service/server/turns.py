"""The meter that keeps a turn of work within its lane's budget, and stops it if it is unwanted."""

import time
from collections.abc import Sequence

from bnjax_service.server.lanes import Job, Kind

# Each announced run has Python around it that takes about as long as this many multiplications.
_RUN_WORK = 10**5


class Unwanted(Exception):
    """Every call that was waiting for the work has expired or been cancelled."""


class Overdue(Exception):
    """The time is up. An engine would take `TooLarge` as a cue to try another way."""


class Cold(Exception):
    """The work needs planning or compiling, which its lane does not do."""


class Heavy(Exception):
    """The work takes at least ``work`` multiplications, which is past its lane's budget."""

    def __init__(self, work: int) -> None:
        self.work = work


class Turn:
    """An `effort.Meter` for some jobs that run together."""

    __slots__ = ("_began", "_jobs", "_lane", "_most_seconds", "_spent")

    def __init__(self, lane: Kind, jobs: Sequence[Job], most_seconds: float) -> None:
        self._lane, self._jobs, self._most_seconds = lane, jobs, most_seconds
        self._spent = 0
        self._began = time.perf_counter()

    def spend(self, products: int) -> None:
        """Raise if the work that comes next should not run here."""
        self._spent += products and products + _RUN_WORK
        if self._spent > self._lane.budget:
            raise Heavy(self._spent)
        self._check()

    def prepare(self) -> None:
        """Raise if planning or compiling should not run here."""
        if not self._lane.prepares:
            raise Cold
        self._check()

    def _check(self) -> None:
        if all(job.future.cancelled() for job in self._jobs):
            raise Unwanted
        if 0 < self._most_seconds < time.perf_counter() - self._began:
            raise Overdue
