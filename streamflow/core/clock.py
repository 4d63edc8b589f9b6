"""The one clock. An event loop that keeps virtual time replaces it by having a `clock` attribute."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import NamedTuple


class Clock(NamedTuple):
    """`now` gives monotonic seconds and `wall` the date. Any thread may call them."""

    now: Callable[[], float]
    wall: Callable[[], datetime]


# Not `loop.time`: uvloop's ticks in milliseconds.
REAL = Clock(time.perf_counter, lambda: datetime.now(UTC))

in_source: ContextVar[bool] = ContextVar("in_source", default=False)
"""True in a source's task. Virtual time fires such a task's timers first within an instant."""


def current_clock() -> Clock:
    """The clock of the running event loop."""
    return getattr(asyncio.get_running_loop(), "clock", REAL)
