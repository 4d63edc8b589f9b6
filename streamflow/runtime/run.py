"""One run of a plan.

    opening ──▶ running ──▶ winding down ──▶ done

Every stage opens before any source starts. The run winds down when its streams have ended, when it is stopped,
or when a stage fails: the sources stop, the items in hand drain for a bounded time, and the stages close.
"""

import asyncio
import logging
from datetime import datetime, timedelta
from typing import Any

import anyio

from streamflow.core.clock import current_clock
from streamflow.core.errors import Closed, GraphError
from streamflow.graph.plan import Plan
from streamflow.graph.stream import Node, Stream
from streamflow.runtime.bottleneck import bottleneck
from streamflow.runtime.channel import Traffic
from streamflow.runtime.gates import LiveGate
from streamflow.runtime.inline import Fused
from streamflow.runtime.joins import Desync
from streamflow.runtime.journal import Recorder, Script
from streamflow.runtime.loops import Loop, Restamping
from streamflow.runtime.merge import Merge
from streamflow.runtime.outlet import Outlet, Watcher
from streamflow.runtime.report import EdgeReport, Report, StageReport
from streamflow.runtime.runner import Runner
from streamflow.runtime.shared import Shared
from streamflow.runtime.sources import Playback, Source
from streamflow.runtime.stats import EdgeStats
from streamflow.runtime.steps import Step
from streamflow.runtime.sync import LiveSync, LosslessSync
from streamflow.runtime.trace import Timeline

log = logging.getLogger(__name__)

DRAIN = 1.7
"""Seconds for which the items in hand may go on after the sources have stopped. With the time to close and
for Python to exit, a stop then takes under 3 s."""
DRAIN_AFTER_ERROR = 0.5


class Run:
    def __init__(
        self,
        plan: Plan,
        *,
        shared: Shared | None = None,
        copy: str | None = None,
        copies: int = 1,
        recorder: Recorder | None = None,
        script: Script | None = None,
        timeline: Timeline | None = None,
    ) -> None:
        self.plan = plan
        self.shared = shared or Shared()
        self.copy = copy
        self.copies = copies
        self.recorder = recorder
        self.script = script
        self.timeline = timeline
        self.live = script.live if script else plan.live
        self.paced = self.live and not script
        """The clock decides what is dropped. In the replay of a live run, the recording does."""
        self.clock = current_clock()
        self.traffic = Traffic()
        self.error: Exception | None = None
        self._deferred: Exception | None = None
        self.interrupted = False
        """It was stopped or has failed, so a stream that ends may be incomplete."""
        self.duration: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.never_started = False
        self.started = asyncio.Event()
        self.done = asyncio.Event()
        self._start: float | None = None
        self._end: float | None = None
        self._edges: list[EdgeStats] = []
        self._unopened = self._unclosed = len(plan.nodes)
        self._all_closed = asyncio.Event()
        self._unended = len(plan.targets)
        self._admitting = anyio.CancelScope(shield=True)
        self.runners: dict[Node, Runner] = {}
        self._wire()

    def _wire(self) -> None:
        for node in self.plan.nodes:
            self.runners[node] = self._runner_type(node)(self, node)
        for stream in self.plan.targets:
            self.outlet(stream).attach(Watcher(on_end=self._target_ended))
        for runner in reversed(self.runners.values()):
            for outlet in runner.outlets:
                outlet.seal()
            if isinstance(runner, Fused):
                runner.fuse()

    def _runner_type(self, node: Node) -> type[Runner]:
        stage = node.stage
        if stage is None:
            joins = {"desync": Desync, "merge": Merge, "sync": LiveSync if self.paced else LosslessSync}
            return joins[node.kind]
        if self.script and (stage.is_source or (stage.timed and self.live)):
            return Playback
        if stage.is_source:
            return Source
        if stage.signature.owns_loop:
            return Restamping if stage.restamps else Loop
        return Fused if Fused.suits(self, node) else Step

    def outlet(self, stream: Stream[Any], *, on_arrival: bool = False) -> Outlet:
        runner = self.runners[stream.node]
        return runner.arrivals if on_arrival and isinstance(runner, Source) else runner.outlets[stream.index]

    @staticmethod
    def reads_on_arrival(node: Node) -> bool:
        """A `desync()` directly on a source does not wait at the source's gate."""
        return node.kind == "desync" and all(edge.stream.node.kind == "source" for edge in node.inputs)

    def runner(self, stream: Stream[Any] | str) -> Runner:
        """The runner behind a stream, or the one of that name."""
        if named := [
            runner for runner in self.runners.values() if isinstance(stream, str) and runner.name == stream
        ]:
            return named[0]
        if not isinstance(stream, Stream) or stream.node not in self.runners:
            raise GraphError(f"{stream!r} is not a stream of this run. Pass it to start() too.")
        return self.runners[stream.node]

    def observe(self, stream: Stream[Any]) -> Outlet:
        """The outlet of any stream of the run, ready for a reader that the graph does not have."""
        runner = self.runner(stream)
        if isinstance(runner, Fused):
            runner.expose()
        return runner.outlets[stream.index]

    def edge(self, source: str, target: str, kind: str) -> EdgeStats:
        self._edges.append(stats := EdgeStats(source, target, kind))
        return stats

    def now(self) -> float:
        return 0.0 if self._start is None else self.clock.now() - self._start

    def wall_at(self, time: float) -> datetime:
        # Read afresh: a Pi has no battery, and sets its date some time after it has booted.
        return self.clock.wall() + timedelta(seconds=time - self.now())

    async def main(self) -> None:
        """Run to the end. A stage's failure is left in `error`. If cancelled, stages close without a drain."""
        try:
            async with anyio.create_task_group() as group:
                for runner in self.runners.values():
                    group.start_soon(runner.main, name=f"streamflow {runner.name}")
                group.start_soon(self._admit)
                try:
                    await self._all_closed.wait()
                except BaseException:
                    self._wind_down(0.0, forced=True)
                    raise
        finally:
            self.error = self.error or self._deferred
            self._end = self.now()
            if self._timer:
                self._timer.cancel()
            self.done.set()

    async def _admit(self) -> None:
        with self._admitting:
            async with anyio.create_task_group() as group:
                for runner in self.runners.values():
                    if isinstance(runner.gate, LiveGate):
                        group.start_soon(runner.gate.admit)

    def opened_one(self) -> None:
        self._unopened -= 1
        if not self._unopened:
            self.never_started = self.interrupted
            self._start = self.clock.now()
            self.started.set()
            if self.duration is not None:
                self._timer = asyncio.get_running_loop().call_later(self.duration, self.stop)

    def closed_one(self) -> None:
        self._unclosed -= 1
        if not self._unclosed:
            self._all_closed.set()

    def failure(self) -> Exception | None:
        """What a closing stage is told, so that a sink writes no empty file unless the run really had no items."""
        if self.error is None and (self.never_started or not self.started.is_set()):
            return Closed("The run was stopped before it started.")
        return self.error or self._deferred

    def stop(self) -> None:
        self._wind_down(DRAIN, forced=True)

    def fail(self, error: Exception) -> None:
        if self.error is None:
            self.error = error
        elif error is not self.error and not self.never_started and self.started.is_set():
            log.warning("While stopping: %s", error)
        self._wind_down(DRAIN_AFTER_ERROR, forced=True)

    def fail_later(self, error: Exception) -> None:
        log.error("%s The rest of the run goes on.", error)
        self._deferred = self._deferred or error

    def _target_ended(self) -> None:
        self._unended -= 1
        if not self._unended and not self.script:  # A replay goes as far as its recording did.
            self._wind_down(DRAIN, forced=False)

    def _wind_down(self, drain: float, *, forced: bool) -> None:
        if self.done.is_set():
            return
        self.interrupted = True
        deadline = asyncio.get_running_loop().time() + drain
        self._admitting.deadline = min(self._admitting.deadline, deadline)
        for runner in self.runners.values():
            runner.wind_down(deadline, forced=forced)

    def blocked(self) -> list[str]:
        """What each waiting stage waits for."""
        waits = ((runner, runner.actor.blocked_on) for runner in self.runners.values())
        return [
            f"{runner.name} waits {'for room in' if channel.writer is runner.actor else 'on'} {channel.label}"
            for runner, channel in waits
            if channel and not channel.ended
        ]

    def report(self) -> Report:
        seconds, names = self.now() if self._end is None else self._end, self.plan.names
        stages = [
            StageReport.of(runner.name, node.use, names[node.branch], runner.tally(), seconds)
            for node, runner in self.runners.items()
        ]
        edges = tuple(EdgeReport.of(stats) for stats in self._edges)
        verdict = bottleneck(self.paced, stages, edges)
        return Report(self.live, seconds, {stage.name: stage for stage in stages}, edges, verdict)
