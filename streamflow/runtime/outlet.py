"""An outlet: one stream at run time, which hands each packet to all its readers."""

from collections.abc import Callable
from typing import Any, Final, Protocol

from streamflow.core.packet import Gap, Packet
from streamflow.runtime.channel import DEPTH, Actor, Channel
from streamflow.runtime.flight import Flight

TICK: Final = Gap("tick")
"""Not an item: in a batch run it tells joins how far a sparse stream has got. No stage is called for it."""


class Receiver(Protocol):
    """A reader of an outlet. Neither call blocks."""

    def put(self, packet: Packet[Any]) -> None: ...

    def end(self) -> None: ...


class Outlet:
    def __init__(self, writer: Actor, flight: Flight | None) -> None:
        self.writer = writer
        self.flight = flight
        self.receivers: list[Receiver] = []
        self.followed = False
        """A plain reader carries its items further along the branch."""
        self.ended = False
        self._seq = -1

    def put(self, packet: Packet[Any]) -> None:
        if not self.ended:
            self._seq = packet.seq
            for receiver in self.receivers:
                receiver.put(packet)

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            for receiver in self.receivers:
                receiver.end()

    def attach(self, receiver: Receiver) -> None:
        self.receivers = [*self.receivers, receiver]  # A copy, as `put` may be part-way through them.
        if self.ended:
            receiver.end()

    def detach(self, receiver: Receiver) -> None:
        self.receivers = [other for other in self.receivers if other is not receiver]

    def channel(self, label: str, reader: Actor, *, exits: bool = False) -> Channel:
        """Add a plain edge. With `exits`, an item is in flight until the reader releases it."""
        depth = DEPTH + (self.flight.limit if self.flight else 0)  # The gate holds a live branch back.
        channel = Channel(label, self.writer, reader, depth)
        if exits and self.flight:
            channel.exit = self.flight.exit(self._seq)
        self.followed = True
        self.attach(channel)
        return channel

    def seal(self) -> None:
        """Once the graph is wired: if nothing follows, items leave the branch here."""
        if self.flight and not self.followed:
            self.attach(self.flight.exit())


class Watcher:
    """Calls back with each packet that has a value, and at the end."""

    def __init__(
        self,
        on_value: Callable[[Packet[Any]], object] | None = None,
        on_end: Callable[[], object] | None = None,
    ) -> None:
        self._on_value = on_value
        self._on_end = on_end

    def put(self, packet: Packet[Any]) -> None:
        if self._on_value is not None and type(packet.value) is not Gap:
            self._on_value(packet)

    def end(self) -> None:
        if self._on_end is not None:
            self._on_end()
