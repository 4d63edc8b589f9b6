"""Runs a stage that owns its loop and has inputs."""

from __future__ import annotations

import asyncio
from collections import deque
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from streamflow.core.errors import GraphError
from streamflow.core.packet import SKIP, Gap, Packet
from streamflow.graph.stream import Node
from streamflow.runtime.flight import Flight, Outlook
from streamflow.runtime.gates import IN_FLIGHT, Row
from streamflow.runtime.inputs import Inputs, stamped
from streamflow.runtime.outlet import TICK, Outlet
from streamflow.runtime.runner import Runner
from streamflow.runtime.sources import checked_time
from streamflow.runtime.steps import InBranch

if TYPE_CHECKING:
    from streamflow.runtime.run import Run

LOOKBACK = 64
"""In a batch run, joins allow for a restamping stage giving the time of an item this far back, as a window may."""


class _Port:
    """An `In`. The ports of one stage move together: whichever needs a new item takes it for all."""

    def __init__(self, loop: _Loop) -> None:
        self._loop = loop
        self.packets: deque[Packet[Any]] = deque(maxlen=1)  # A port that is never read must not pile up.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Packet[Any]:
        if self.packets.maxlen:
            self.packets = deque(self.packets)
        async with self._loop.taking:
            if not self.packets and not await self._loop.take():
                raise StopAsyncIteration
        return self.packets.popleft()


class _Loop(Runner):
    """It is the `Out` of the stage's function."""

    inputs: Inputs

    def prepare(self) -> None:
        self.taking = asyncio.Lock()
        self._ports = [_Port(self) for _ in self.node.inputs]
        self._row: Row | None = None
        self._since = 0.0

    async def serve(self) -> None:
        assert self.lifetime
        assert self.node.stage
        arguments: list[Any] = list(self._ports)
        if (at := self.node.stage.signature.out_at) is not None:
            arguments.insert(at, self)
        while True:
            try:
                await self.lifetime.function(*arguments)
            except Exception as error:
                gap = self.excuse(error, self.item) if self._row else None
                if gap is None:
                    raise
                self._leave(gap)  # Then start the function again, on the next item.
            else:
                return self._leave(None)

    async def take(self) -> bool:
        """Finish the current item, and give each port the next one that the stage is not skipped for."""
        self._leave(None)
        while True:
            await self.actor.drain()
            row = await self.inputs.next()
            if row is None:
                self.item = None
                return False
            self.stats.taken += row[0].value is not TICK
            arguments = self.inputs.arguments(row)
            self.begin(row)
            if not isinstance(arguments, Gap):
                break
            self.passed(row, arguments)
        self._row, self.item, self._since = row, row[0], self.run.clock.now()
        for port, argument in zip(self._ports, arguments, strict=True):
            port.packets.append(argument if isinstance(argument, Packet) else stamped(argument, row[0]))
        return True

    def _leave(self, gap: Gap | None) -> None:
        row, self._row = self._row, None
        if row:
            self.stats.worked(self.run.clock.now() - self._since)
            self.passed(row, gap)

    async def _wait_for_readers(self, flight: Flight | None = None) -> None:
        start = self.run.clock.now()
        await self.actor.drain()
        if flight:
            await flight.room()
        self._since += self.run.clock.now() - start

    def begin(self, row: Row) -> None:
        raise NotImplementedError

    def passed(self, row: Row, gap: Gap | None) -> None:
        """The stage is done with an item, or was skipped for it, or failed on it, with `gap`."""
        raise NotImplementedError


class Loop(_Loop, InBranch):
    """A send belongs to the item last taken."""

    _answered = True

    def begin(self, row: Row) -> None:
        self._answered = False

    def passed(self, row: Row, gap: Gap | None) -> None:
        assert self.node.stage
        if not self._answered:
            self._answered = True
            is_sink = self.node.stage.signature.out_at is None
            self.emit(gap or (row[0].value if is_sink else SKIP), row[0])

    async def send(self, value: Any, *, time: float | None = None) -> None:
        if self._answered or self.item is None or (time is not None and time != self.item.time):
            raise GraphError(
                "A send belongs to the item last taken, and each item can have one. To send more often, "
                "later or with another time, declare the stage with @sf.stage(restamps=True)."
            )
        self._answered = True
        self.emit(value, self.item)
        if self.actor.full:
            await self._wait_for_readers()


class Restamping(_Loop):
    """Ends its input's branch and starts another, with its own numbering."""

    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self.inputs = Inputs(run, node, self.actor, exits=True)
        self._upstream = run.outlet(node.plain[0].stream).flight
        self.outlet = Outlet(
            self.actor, Flight(IN_FLIGHT, self._outlook, lambda _: None) if run.paced else None
        )
        self.outlets = [self.outlet]
        self._last: Packet[Any] | None = None
        self._lag = 0.0
        self._recent: deque[float] = deque(maxlen=LOOKBACK)
        self._sending = asyncio.Lock()

    def begin(self, row: Row) -> None:
        if row[0].value is not TICK:
            self._last = stamped(None, row[0])

    def passed(self, row: Row, gap: Gap | None) -> None:
        self.inputs.release(row)
        if self.run.live:
            return
        self._recent.append(time := row[0].time)
        if self._lag or not self.stats.sent:  # Its next send may have an earlier time than this item.
            if len(self._recent) < LOOKBACK:
                return
            time = self._recent[0]
        self.outlet.put(Packet(TICK, self.stats.sent - 1, time))

    async def send(self, value: Any, *, time: float | None = None) -> None:
        if type(value) is Gap:
            self.stats.gaps += 1
            return
        assert self.node.stage
        run, last, timed = self.run, self._last, self.node.stage.timed
        if time is None:
            time = run.now() if run.paced and (timed or last is None) else last.time if last else 0.0
        time = checked_time(time)
        wall = run.wall_at(time) if run.live else None
        if last and last.wall:
            wall = last.wall + timedelta(seconds=time - last.time)
        if last:
            self._lag = max(0.0, last.time - time)
        async with self._sending:
            await self._wait_for_readers(self.outlet.flight)
            packet = Packet(value, self.stats.sent, time, wall)
            self.stats.sent += 1
            if self.outlet.flight:
                self.outlet.flight.enter(packet)
            self.outlet.put(packet)
            if run.recorder and timed and run.live:
                await run.recorder.keep(self.name, packet)
        if not self.stats.sent % 64:
            await asyncio.sleep(0)

    def _outlook(self) -> Outlook:
        assert self._upstream
        times, horizon = self._upstream.outlook()
        if self._last:
            times.append(self._last.time)
        return Outlook([time - self._lag for time in times], horizon - self._lag)
