"""Runs `desync`, `merge` and `sync`: the nodes that start a branch from other streams."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import anyio

from streamflow.core.packet import EPSILON, Gap, Packet
from streamflow.graph.stream import MAX_LAG, Node
from streamflow.runtime.channel import Actor, Channel
from streamflow.runtime.flight import Flight, Outlook
from streamflow.runtime.gates import IN_FLIGHT, Gate, LiveGate, Row, ScriptedGate
from streamflow.runtime.inputs import Inputs
from streamflow.runtime.outlet import TICK, Outlet, Watcher
from streamflow.runtime.runner import Runner
from streamflow.runtime.stats import StageStats

if TYPE_CHECKING:
    from streamflow.runtime.run import Run

MAX_UNMATCHED = 300
"""How many items of one stream a live `sync` holds for another that lags."""


class _Join(Runner):
    def _outlook(self) -> Outlook:
        """What the inputs' branches may yet deliver."""
        flights = [self.run.outlet(edge.stream).flight for edge in self.node.inputs]
        outlooks = [flight.outlook() for flight in flights if flight]
        return Outlook([time for times, _ in outlooks for time in times], min(o.horizon for o in outlooks))


class _Gated(_Join):
    gate: Gate

    def _open_gate(
        self, *, max_lag: float | None, in_flight: int = IN_FLIGHT, fps: float | None = None
    ) -> None:
        run, width = self.run, len(self.node.inputs)
        stats = run.edge(run.plan.names[self.node.inputs[0].stream.node], self.name, self.node.kind)
        if run.paced:
            self.gate = LiveGate(
                run, stats, width, self._outlook, max_lag=max_lag, in_flight=in_flight, fps=fps
            )
        else:
            self.gate = (
                ScriptedGate(run, stats, width, self.actor)
                if run.live
                else Gate(run, stats, width, self.actor, fps)
            )
        self.outlets = self.gate.outlets

    def tally(self) -> StageStats:
        self.stats.sent = self.gate.stats.delivered
        return self.stats


class Desync(_Gated):
    inputs: Inputs

    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self.inputs = Inputs(run, node, self.actor, exits=True)
        self._open_gate(max_lag=None, **node.options)

    async def serve(self) -> None:
        while row := await self.inputs.next():
            self.stats.taken += row[0].value is not TICK
            self.gate.offer(row)
            self.inputs.release(row)
            del row
            await self.actor.drain()


class Merge(_Join):
    """Loses nothing: while its branch is full, its inputs wait."""

    inputs: Inputs

    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self.inputs = Inputs(run, node, self.actor, exits=True)
        self.outlet = Outlet(
            self.actor, Flight(IN_FLIGHT, self._outlook, lambda _: None) if run.paced else None
        )
        self.outlets = [self.outlet]
        self._turn = 0

    async def serve(self) -> None:
        channels = self.inputs.channels
        if self.run.paced:
            async with anyio.create_task_group() as group:
                for at in range(len(channels)):
                    group.start_soon(self._as_they_come, at)
            return
        while channel := await (self._as_recorded() if self.run.live else self._earliest()):
            self._forward(channel)
            await self.actor.drain()

    async def _as_they_come(self, at: int) -> None:
        channel, flight = self.inputs.channels[at], self.outlet.flight
        assert flight
        channel.reader = Actor(self.run.traffic)
        while await channel.wait():
            async with self._queue:  # First come, first served: a busy input cannot starve another.
                if type(channel.items[0].value) is not Gap:
                    await flight.room()
                if self.run.recorder:
                    self.run.recorder.choose(f"{self.name}/turn", self._turn, at)
                self._forward(channel)
                await self.actor.drain()

    def prepare(self) -> None:
        self._queue = asyncio.Lock()

    async def _as_recorded(self) -> Channel | None:
        assert self.run.script
        while (at := self.run.script.choice(f"{self.name}/turn", self._turn)) is not None:
            if await (channel := self.inputs.channels[int(at)]).wait():
                return channel
            self._turn += 1  # A changed option made this input shorter.
        return None

    async def _earliest(self) -> Channel | None:
        best = None
        for channel in self.inputs.channels:
            if channel.items or await channel.wait():
                if best is None or channel.items[0].time < best.items[0].time - EPSILON:
                    best = channel
            elif self.run.interrupted:
                return None
        return best

    def _forward(self, channel: Channel) -> None:
        packet, stats = channel.pop(), self.stats
        self._turn += 1
        stats.taken += packet.value is not TICK
        if type(packet.value) is not Gap:
            merged = Packet(packet.value, stats.sent, packet.time, packet.wall)
            stats.sent += 1
            if self.outlet.flight:
                self.outlet.flight.enter(merged)
            self.outlet.put(merged)
        else:
            stats.gaps += packet.value is not TICK
            if not self.run.live:
                self.outlet.put(Packet(TICK, stats.sent - 1, packet.time))
        channel.release(packet)


Queues = Sequence[deque[Packet[Any]]]


class _Sync(_Gated):
    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self._tolerance: float = node.options["tolerance"]
        self._open_gate(max_lag=max(edge.stream.node.origin.max_lag for edge in node.inputs) or MAX_LAG)
        self._matches = 0

    def _unmatched(self, queues: Queues) -> int | None:
        """Which queue's head has no match, or a better one behind it; None if the heads match."""
        times = [queue[0].time for queue in queues]
        last = max(times)
        for at, queue in enumerate(queues):
            if type(queue[0].value) is Gap:
                return at
        for at, queue in enumerate(queues):
            short = last - times[at]
            if short > self._tolerance + EPSILON:
                return at
            if (
                len(queue) > 1
                and type(queue[1].value) is not Gap
                and abs(queue[1].time - last) < short - EPSILON
            ):
                return at
        return None

    def _discard(self, packet: Packet[Any]) -> None:
        if type(packet.value) is not Gap:
            self.stats.taken += 1
            self.context.drop("unmatched")

    def _match(self, row: Row) -> None:
        self.stats.taken += len(row)
        number, self._matches = self._matches, self._matches + 1
        if self.run.recorder and self.run.live:
            self.run.recorder.choose(
                f"{self.name}/match", number, " ".join(str(packet.seq) for packet in row)
            )
        self.gate.offer([Packet(packet.value, number, row[0].time, row[0].wall) for packet in row])


class LiveSync(_Sync):
    """Never holds up an input, so a camera that is late or down costs the others no frame."""

    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self._queues: Queues = [deque() for _ in node.inputs]
        self._inlets = [run.outlet(edge.stream) for edge in node.inputs]
        self._over = asyncio.Event()
        for at, inlet in enumerate(self._inlets):
            inlet.attach(Watcher(lambda packet, at=at: self._arrive(at, packet), self._check_end))  # type: ignore[misc]

    def _arrive(self, at: int, packet: Packet[Any]) -> None:
        if self._over.is_set():
            return
        queues = self._queues
        queues[at].append(packet)
        while all(queues):
            unmatched = self._unmatched(queues)
            if unmatched is None:
                self._match([queue.popleft() for queue in queues])
            else:
                self._discard(queues[unmatched].popleft())
        awaited = [inlet.flight for inlet, queue in zip(self._inlets, queues, strict=True) if not queue]
        earliest = max(flight.outlook().earliest for flight in awaited if flight) - self._tolerance - EPSILON
        while queues[at] and (queues[at][0].time < earliest or len(queues[at]) > MAX_UNMATCHED):
            self._discard(queues[at].popleft())
        self._check_end()

    def _check_end(self) -> None:
        if any(inlet.ended and not queue for inlet, queue in zip(self._inlets, self._queues, strict=True)):
            self._over.set()

    def _outlook(self) -> Outlook:
        times, horizon = super()._outlook()
        return Outlook([packet.time for packet in self._queues[0]] + times, horizon)

    async def serve(self) -> None:
        await self._over.wait()

    def finish(self) -> None:
        self._over.set()
        for queue in self._queues:
            while queue:
                self._discard(queue.popleft())
        super().finish()


class LosslessSync(_Sync):
    """`sync` in a batch run or a replay."""

    inputs: Inputs

    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self.inputs = Inputs(run, node, self.actor)

    async def serve(self) -> None:
        while await (self._as_recorded() if self.run.live else self._by_time()):
            await self.actor.drain()

    async def _by_time(self) -> bool:
        channels = self.inputs.channels
        for channel in channels:
            if not await channel.wait():
                return False
        for channel in channels:
            await channel.wait(2)  # To see whether the next item is a nearer match.
        unmatched = self._unmatched([channel.items for channel in channels])
        if unmatched is None:
            self._match([channel.pop() for channel in channels])
        else:
            self._discard(channels[unmatched].pop())
            if channels[0].items:
                self.gate.offer([Packet(TICK, self._matches - 1, channels[0].items[0].time)] * len(channels))
        return True

    async def _as_recorded(self) -> bool:
        assert self.run.script
        match = self.run.script.choice(f"{self.name}/match", self._matches)
        if match is None:
            return False
        for channel, seq in zip(self.inputs.channels, str(match).split(), strict=True):
            while await channel.wait() and channel.items[0].seq < int(seq):
                self._discard(channel.pop())
            if not channel.items:
                return False
        self._match([channel.pop() for channel in self.inputs.channels])
        return True
