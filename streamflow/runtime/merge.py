"""Runs `merge`: interleaves streams as they come in a live run, and by time in a batch run."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import anyio

from streamflow.core.packet import EPSILON, Gap, Packet
from streamflow.graph.stream import Node
from streamflow.runtime.channel import Actor, Channel
from streamflow.runtime.flight import Flight
from streamflow.runtime.gates import IN_FLIGHT
from streamflow.runtime.inputs import Inputs
from streamflow.runtime.joins import Join
from streamflow.runtime.outlet import TICK, Outlet

if TYPE_CHECKING:
    from streamflow.runtime.run import Run


class Merge(Join):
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
        self._queue = asyncio.Lock()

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
