"""Runs a per-item stage in a task of its own: on the loop, on its thread, or several items at once."""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio

from streamflow.core.packet import Gap, Packet
from streamflow.graph.stream import Node
from streamflow.runtime.gates import Row
from streamflow.runtime.inputs import Inputs, stamped
from streamflow.runtime.outlet import TICK, Outlet
from streamflow.runtime.runner import Runner, is_failure

if TYPE_CHECKING:
    from streamflow.runtime.run import Run

_PENDING = object()

REORDER = 2
"""Finished items may wait behind a slow one until there are this many for each that runs at once."""


class InBranch(Runner):
    """A stage that answers each item of its branch with one packet."""

    inputs: Inputs

    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self.inputs = Inputs(run, node, self.actor)
        self.outlet = Outlet(self.actor, run.outlet(node.plain[0].stream).flight)
        self.outlets = [self.outlet]
        if run.script and (limit := run.script.choice(f"{self.name}/cut", 0)) is not None:
            self.inputs.limit = int(limit)

    def emit(self, value: Any, item: Packet[Any]) -> None:
        if type(value) is not Gap:
            self.stats.sent += 1
        elif value is not TICK:
            self.stats.gaps += 1
        self.outlet.put(stamped(value, item))

    def cut(self) -> None:
        stats = self.stats
        done = stats.sent + stats.gaps
        self.context.drop("stopped", stats.taken - done + len(self.inputs.channels[0].items))
        if self.run.recorder and self.run.live:
            self.run.recorder.choose(f"{self.name}/cut", 0, done)


@dataclass(slots=True, eq=False)
class _Job:
    item: Packet[Any]
    value: Any = _PENDING


class Step(InBranch):
    async def serve(self) -> None:
        assert self.node.stage
        assert self.lifetime
        width = self.node.stage.concurrency
        if self.node.stage.signature.is_async:
            width = getattr(self.lifetime.instance, "concurrency", width)
        if width > 1:
            return await self._serve_many(width)
        while row := await self.inputs.next():
            value = await self._answer(row, self._arguments(row))
            if value is _PENDING:
                break
            self.emit(value, row[0])
            row = value = None  # Hold no frame while waiting for the next.
            if self.actor.full:
                await self.actor.drain()
        return None

    async def _serve_many(self, width: int) -> None:
        self.stats.concurrency = width
        jobs: deque[_Job] = deque()
        failed: list[_Job] = []
        finished = asyncio.Event()
        running = 0

        async def work(job: _Job, row: Row, arguments: list[Any] | Gap) -> None:
            nonlocal running
            job.value = await self._answer(row, arguments)
            running -= 1
            finished.set()
            if job.value is _PENDING:
                failed.append(job)
            while jobs and jobs[0].value is not _PENDING:
                done = jobs.popleft()
                self.emit(done.value, done.item)
                done.value = None  # A gap's traceback leads back to this frame, and would make a cycle.
            if jobs and jobs[0] in failed:  # All before it are out, and none after it may follow.
                group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            while not failed and (row := await self.inputs.next()):
                jobs.append(job := _Job(row[0]))
                running += 1
                arguments = self._arguments(row)
                if isinstance(arguments, Gap):
                    await work(job, row, arguments)
                else:
                    group.start_soon(work, job, row, arguments)
                while running >= width or len(jobs) >= REORDER * width:
                    finished.clear()
                    await finished.wait()
                await self.actor.drain()

    def _arguments(self, row: Row) -> list[Any] | Gap:
        self.stats.taken += row[0].value is not TICK
        arguments = self.inputs.arguments(row)
        if self.run.script and not isinstance(arguments, Gap):
            return self.recorded_lapse(row[0]) or arguments
        return arguments

    async def _answer(self, row: Row, arguments: list[Any] | Gap) -> Any:
        """The stage's value or gap for one item. If the run must stop, it is told, and `_PENDING` returned."""
        if isinstance(arguments, Gap):
            return arguments
        lifetime, stage, now = self.lifetime, self.node.stage, self.run.clock.now
        assert lifetime
        assert stage
        self.context.item_time = row[0].time
        start = now()
        try:
            if lifetime.worker:
                return await lifetime.worker.call(lifetime.function, *arguments)
            if stage.inline:
                return lifetime.function(*arguments)
            return await lifetime.function(*arguments)
        except BaseException as error:  # noqa: ASYNC103
            if not is_failure(error):
                raise
            return self._failed(error, row[0])  # noqa: ASYNC104
        finally:
            self.stats.worked(now() - start)

    def _failed(self, error: BaseException, item: Packet[Any]) -> object:
        if gap := self.excuse(error, item):
            return gap
        self.run.fail(self.blame(error, item))
        return _PENDING
