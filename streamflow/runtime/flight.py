"""Counts the items in flight in one branch of a live run.

Every stage passes every item, in order, so an item has left the branch once each of the branch's exits has
passed it. An exit is a stage whose output has no plain reader, or a reader that starts another branch.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from streamflow.core.packet import Packet


class Outlook(NamedTuple):
    """The times that a branch's stages may yet see: those in `times`, and any from `horizon` on."""

    times: list[float]
    horizon: float

    @property
    def earliest(self) -> float:
        return min([*self.times, self.horizon])


class Flight:
    def __init__(self, limit: int, upstream: Callable[[], Outlook], landed: Callable[[float], None]) -> None:
        """`upstream` tells what has yet to enter. `landed` gets the time of each item that leaves."""
        self.limit = limit
        self._upstream = upstream
        self._landed = landed
        self._items: deque[tuple[int, float]] = deque()
        self.exits: list[Exit] = []
        self._freed = asyncio.Event()

    def exit(self, passed: int = -1) -> "Exit":
        """Add an exit that will see the items after `passed`."""
        self.exits.append(exit := Exit(self, passed))
        return exit

    async def room(self) -> None:
        """Wait until the branch is free to take an item."""
        while len(self._items) >= self.limit:
            self._freed.clear()
            await self._freed.wait()

    def enter(self, packet: Packet[Any]) -> None:
        self._items.append((packet.seq, packet.time))

    def outlook(self) -> Outlook:
        times, horizon = self._upstream()
        return Outlook([time for _, time in self._items] + times, horizon)

    def settle(self) -> None:
        passed = min([exit.passed for exit in self.exits], default=math.inf)
        while self._items and self._items[0][0] <= passed:
            self._landed(self._items.popleft()[1])
            self._freed.set()


class Exit:
    """Receives each packet as it passes one end of a branch."""

    def __init__(self, flight: Flight, passed: float) -> None:
        self._flight = flight
        self.passed = passed

    def put(self, packet: Packet[Any]) -> None:
        self.passed = max(self.passed, packet.seq)
        self._flight.settle()

    def end(self) -> None:
        if self in self._flight.exits:
            self._flight.exits.remove(self)
        self._flight.settle()
