"""Gates: the entrance of a branch, and the only place where items are dropped.

    offer() ──▶ waiting ──▶ admitted when the branch has room ──▶ outlets
                   └──▶ dropped, under a reason

An item is a row: one packet for each of the gate's outlets. Every row offered is admitted or dropped, once.
"""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from streamflow.core.packet import EPSILON, Gap, Packet
from streamflow.runtime.channel import Actor
from streamflow.runtime.flight import Flight, Outlook
from streamflow.runtime.outlet import TICK, Outlet
from streamflow.runtime.stats import EdgeStats

if TYPE_CHECKING:
    from streamflow.runtime.run import Run

Row = Sequence[Packet[Any]]

IN_FLIGHT = 2
"""How many items a live branch holds, unless `desync` says otherwise."""


class Thinner:
    """Divides stream time into spans of 1/`fps`, and lets one item through in each."""

    # Containers round their times: in Matroska, the second frame at 30 fps is at 0.033 s, not after 1/30.
    ROUNDING = 0.002

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._first: float | None = None
        self._previous = 0.0
        self._span = self._used = -1

    def is_due(self, time: float) -> bool:
        if self._first is None:
            self._first = self._previous = time
        slack = max(EPSILON, min(self.ROUNDING, (time - self._previous) / 8))
        self._previous = time
        self._span = math.floor((time - self._first + slack) * self._fps)
        return self._span > self._used

    def use(self) -> None:
        """The item last asked about has been taken."""
        self._used = max(self._used, self._span)


class Gate:
    """The gate of a batch run: it admits at once, in the task that offers, and drops only to thin."""

    def __init__(
        self, run: Run, stats: EdgeStats, width: int, writer: Actor, fps: float | None = None
    ) -> None:
        self.outlets = [Outlet(writer, None) for _ in range(width)]
        self.stats = stats
        self.on_drop: list[Callable[[Row, str], None]] = []
        self._run = run
        self._key = f"{stats.target}/gate"
        self._thinner = Thinner(fps) if fps else None

    def offer(self, row: Row) -> None:
        if row[0].value is TICK:
            return self._emit(row)
        self.stats.offered += 1
        if self._thinner:
            if has_gap(row):
                return self._replace(row, "gap")
            if not self._thinner.is_due(row[0].time):
                return self._replace(row, "thinned")
        return self._admit(row)

    def end(self) -> None:
        for outlet in self.outlets:
            outlet.end()

    def _replace(self, row: Row, reason: str) -> None:
        self._drop(row, reason)
        self._emit([Packet(TICK, row[0].seq, row[0].time)] * len(row))

    def _admit(self, row: Row) -> None:
        self.stats.delivered += 1
        if self._thinner:
            self._thinner.use()
        self._emit(row)

    def _emit(self, row: Row) -> None:
        for outlet, packet in zip(self.outlets, row, strict=True):
            outlet.put(packet)

    def _drop(self, row: Row, reason: str) -> None:
        self.stats.drop(reason)
        for callback in self.on_drop:
            callback(row, reason)


class ScriptedGate(Gate):
    """In the replay of a live run: admits what was admitted then, and ends where the recording does."""

    def offer(self, row: Row) -> None:
        assert self._run.script
        verdict = self._run.script.choice(self._key, row[0].seq)
        if verdict is None or self.outlets[0].ended:
            return self.end()
        self.stats.offered += 1
        return self._drop(row, str(verdict)) if verdict else self._admit(row)


class LiveGate(Gate):
    """Never holds up its producer. `admit` runs in a task of its own, and feeds the branch as it comes free.

    Items wait for `max_lag` at most; with None, only the newest waits. The newest is never dropped for
    waiting, so the last item of a stream is always processed.
    """

    def __init__(
        self,
        run: Run,
        stats: EdgeStats,
        width: int,
        upstream: Callable[[], Outlook],
        *,
        max_lag: float | None,
        in_flight: int = IN_FLIGHT,
        fps: float | None = None,
    ) -> None:
        self._actor = Actor(run.traffic)
        super().__init__(run, stats, width, self._actor, fps)
        self._flight = Flight(in_flight, self._outlook, lambda time: stats.ages.append(run.now() - time))
        for outlet in self.outlets:
            outlet.flight = self._flight
        self._upstream = upstream
        self._max_lag = max_lag
        self.scheduled = False
        """Items are due at their times, so one that is offered after its time has waited since then."""
        self._waiting: deque[tuple[float, Row]] = deque()
        self._changed = asyncio.Event()
        self._ended = False

    def offer(self, row: Row) -> None:
        self.stats.offered += 1
        if self._ended:
            self._drop(row, "stopped")
        elif self._max_lag is None and has_gap(row):
            self._drop(row, "gap")
        elif self._thinner and not self._thinner.is_due(row[0].time):
            self._drop(row, "thinned")
        else:
            self._waiting.append((row[0].time if self.scheduled else self._run.now(), row))
            self._shed()
            self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def admit(self) -> None:
        try:
            while self._waiting or not self._ended:
                if not self._waiting:
                    self._changed.clear()
                    await self._changed.wait()
                    continue
                await self._flight.room()
                self._shed()
                self._admit(self._waiting.popleft()[1])
                await self._actor.drain()
        finally:
            self._ended = True
            while self._waiting:
                self._drop(self._waiting.popleft()[1], "stopped")
            super().end()

    def _shed(self) -> None:
        waiting = self._waiting
        while len(waiting) > 1:
            if self._max_lag is None:
                self._drop(waiting.popleft()[1], "superseded")
            elif self._run.now() - waiting[0][0] > self._max_lag + EPSILON:
                self._drop(waiting.popleft()[1], "late")
            else:
                return

    def _admit(self, row: Row) -> None:
        if self._run.recorder:
            self._run.recorder.choose(self._key, row[0].seq, "")
        self._flight.enter(row[0])
        super()._admit(row)

    def _drop(self, row: Row, reason: str) -> None:
        if self._run.recorder:
            self._run.recorder.choose(self._key, row[0].seq, reason)
        if self._run.timeline:
            self._run.timeline.mark(self.stats.target, self._run.now(), f"dropped: {reason}")
        super()._drop(row, reason)

    def _outlook(self) -> Outlook:
        times, horizon = self._upstream()
        return Outlook([row[0].time for _, row in self._waiting] + times, horizon)


def has_gap(row: Row) -> bool:
    return any(type(packet.value) is Gap for packet in row)
