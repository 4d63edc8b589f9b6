"""Moves a long simulation of light stages onto one core.

In virtual time the loop and its workers take turns. Waking a sleeping core for each turn costs more than a
light stage's work, so such a simulation runs over twice as fast on one core as on two.
"""

import os
import sys
import threading
import time
from contextlib import suppress

TURNS = 5000
LIGHT = 0.0005
"""Real seconds for a turn, averaged over the first `TURNS`, under which the work counts as light."""


class Huddle:
    def __init__(self) -> None:
        self._turns = 0
        self._began = time.perf_counter()
        self._threads: set[int] = set()
        self._cores: set[int] = set()
        self._loop_thread = 0

    def turn(self, worker: threading.Thread) -> None:
        """Call it from the loop, for each hand-off."""
        self._turns += 1
        if self._turns > TURNS:
            return
        self._threads.add(worker.native_id or 0)
        if (
            sys.platform == "linux"
            and self._turns == TURNS
            and time.perf_counter() - self._began < TURNS * LIGHT
        ):
            self._loop_thread, self._cores = threading.get_native_id(), os.sched_getaffinity(0)
            core = sorted(self._cores)[os.getpid() % len(self._cores)]
            alive = {thread.native_id for thread in threading.enumerate()}
            for thread in {self._loop_thread, *(self._threads & alive)}:
                _confine(thread, {core})

    def disperse(self) -> None:
        """Give the loop's thread its cores back. The workers end with the run."""
        if self._cores:
            _confine(self._loop_thread, self._cores)


def _confine(thread: int, cores: set[int]) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # It has just ended.
            os.sched_setaffinity(thread, cores)
