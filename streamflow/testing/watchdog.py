"""Fails a test whose graph is stuck, or that leaves tasks or threads behind."""

import asyncio
import threading
import time

from streamflow.core.errors import Error
from streamflow.runtime.run import Run
from streamflow.testing.loop import VirtualLoop

THREAD_GRACE = 2.0
"""Real seconds that a thread gets to finish after its run."""


class Stuck(Error, AssertionError):
    """Nothing in the graph can ever move again."""


class Leaked(Error, AssertionError):
    """A run left a task or a thread behind."""


def stuck(run: Run, waiter: str = "The graph is stuck") -> Stuck:
    waits = "".join(f"\n  {wait}" for wait in run.blocked())
    return Stuck(f"{waiter} at {run.now():g} s: no timer is due, and no thread is at work.{waits}")


class Leaks:
    """Make it before a run; call `note_tasks` on the loop after the run, and `check` once the loop has closed."""

    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self._tasks: list[str] = []

    def note_tasks(self) -> None:
        assert isinstance(asyncio.get_running_loop(), VirtualLoop)
        left = [task for task in asyncio.all_tasks() - {asyncio.current_task()} if not task.cancelling()]
        self._tasks = sorted(
            f"task {getattr(task.get_coro(), '__qualname__', task.get_name())}" for task in left
        )

    def check(self) -> None:
        deadline = time.monotonic() + THREAD_GRACE
        started = set(threading.enumerate()) - self._threads - {threading.current_thread()}
        joinable = [thread for thread in started if _is_ours(thread)]
        for thread in joinable:
            thread.join(max(0.0, deadline - time.monotonic()))
        if left := self._tasks + sorted(f"thread {thread.name}" for thread in joinable if thread.is_alive()):
            raise Leaked(f"The run left these behind: {', '.join(left)}.")


def _is_ours(thread: threading.Thread) -> bool:
    """Not a C library's, nor one of the pool that anyio keeps for the whole process."""
    return not isinstance(thread, threading._DummyThread) and thread.name != "AnyIO worker thread"
