"""Runs `sync`: matches the items of different sources by time."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from streamflow.core.packet import EPSILON, Gap, Packet
from streamflow.graph.stream import MAX_LAG, Node
from streamflow.runtime.flight import Outlook
from streamflow.runtime.gates import Row
from streamflow.runtime.inputs import Inputs
from streamflow.runtime.joins import GatedJoin
from streamflow.runtime.outlet import TICK, Watcher

if TYPE_CHECKING:
    from streamflow.runtime.run import Run

MAX_UNMATCHED = 300
"""How many items of one stream a live `sync` holds for another that lags."""

Queues = Sequence[deque[Packet[Any]]]


class _Sync(GatedJoin):
    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        self._tolerance: float = node.options["tolerance"]
        self._open_gate(max_lag=max(edge.stream.node.origin.max_lag for edge in node.inputs) or MAX_LAG)
        self._matches = 0

    def _unmatched(self, queues: Queues) -> int | None:
        """Which queue's head has no match, or a better one behind it; None if the heads match."""
        times = [queue[0].time for queue in queues]
        last = max(times)
        for at, time in enumerate(times):  # A gap too shows how far its stream has got.
            if last - time > self._tolerance + EPSILON:
                return at
        for at, queue in enumerate(queues):
            if type(queue[0].value) is Gap:
                return at
        for at, queue in enumerate(queues):
            has_next = len(queue) > 1 and type(queue[1].value) is not Gap
            if has_next and abs(queue[1].time - last) < last - times[at] - EPSILON:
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
            inlet.attach(Watcher(partial(self._arrive, at), self._check_end))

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
