"""Reads all the inputs of one node, an item at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamflow.core.packet import Gap, Packet
from streamflow.graph.ports import Port
from streamflow.graph.stream import Node
from streamflow.runtime.channel import Actor, Channel
from streamflow.runtime.gates import Row
from streamflow.runtime.outlet import TICK
from streamflow.runtime.taps import Latest, Tap, Unseen

if TYPE_CHECKING:
    from streamflow.runtime.run import Run


class Inputs:
    """Every plain edge carries one packet for each item, so matching them is taking the next of each."""

    def __init__(self, run: Run, node: Node, reader: Actor, *, exits: bool = False) -> None:
        """With `exits`, the node is where items leave their branch, and must `release` each."""
        self.channels: list[Channel] = []
        self.limit: int | None = None
        """In a replay, how many items the recorded stage got through before it was cut off."""
        self._ports = [edge.port for edge in node.plain]
        self._taps: list[tuple[int, Tap]] = []
        self._number = 0
        name, pace = run.plan.names[node], node.plain[0].stream
        on_arrival = run.reads_on_arrival(node)
        for at, edge in enumerate(node.inputs):
            source = run.plan.names[edge.stream.node]
            label = f"{source} -> {name}.{edge.port.name}"
            outlet = run.outlet(edge.stream, on_arrival=on_arrival or edge.kind != "plain")
            if edge.kind == "plain":
                self.channels.append(outlet.channel(label, reader, exits=exits))
                continue
            kind = Latest if edge.kind == "latest" else Unseen
            same_origin = edge.stream.node.origin is pace.node.origin
            tap = kind(run, edge, run.edge(source, name, edge.kind), f"{name}/{at}", same_origin=same_origin)
            if run.paced:
                tap.reader_flight = run.outlet(pace).flight
                outlet.attach(tap)
            else:
                tap.channel = outlet.channel(label, reader)
            self._taps.append((at, tap))

    async def next(self) -> Row | None:
        """The plain inputs' packets for the next item; None once any has ended. Cancelling it loses nothing."""
        if self._number == self.limit:
            return None
        for channel in self.channels:
            if not channel.items and not await channel.wait():
                return None
        item = self.channels[0].items[0]
        for _, tap in self._taps:
            if tap.channel is not None and not await tap.catch_up(item, self._number):
                return None
        for _, tap in self._taps:
            tap.reach(item)
        self._number += 1
        return [channel.pop() for channel in self.channels]

    def arguments(self, row: Row) -> list[Any] | Gap:
        """What each port gets for this item, or the gap for which the stage is skipped."""
        arguments = plain_arguments(self._ports, row)
        if not isinstance(arguments, Gap):
            for at, tap in self._taps:
                arguments.insert(at, tap.read(row[0]))
        return arguments

    def release(self, row: Row) -> None:
        for channel, packet in zip(self.channels, row, strict=True):
            channel.release(packet)

    def close(self) -> None:
        for channel in self.channels:
            channel.close()
        for _, tap in self._taps:
            tap.close()


def plain_arguments(ports: Sequence[Port], row: Row) -> list[Any] | Gap:
    arguments: list[Any] = []
    for port, packet in zip(ports, row, strict=True):
        value = packet.value
        if type(value) is not Gap:
            arguments.append(packet if port.packet else value)
        elif port.optional and value is not TICK:
            arguments.append(port.nothing(packet))
        else:
            return value
    return arguments


def stamped(value: Any, item: Packet[Any]) -> Packet[Any]:
    return Packet(value, item.seq, item.time, item.wall)
