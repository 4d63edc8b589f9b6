"""Ports: a stage's positional parameters, and what their annotations ask for."""

from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Protocol, Self, TypeVar, get_args, get_origin

from streamflow.core.packet import Gap, Packet
from streamflow.graph.types import members, union

T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)


class In(Protocol[T_co]):
    """An input of a stage that owns its loop: `async for packet in items`."""

    def __aiter__(self) -> Self: ...

    async def __anext__(self) -> Packet[T_co]:
        """Finish the current item, with a gap if nothing was sent for it, and wait for the next."""


class Out(Protocol[T_contra]):
    """The output of a stage that owns its loop."""

    async def send(self, value: T_contra | Gap, *, time: float | None = None) -> None:
        """Emit a value, then wait while a plain reader is behind.

        Only a source or a restamping stage may give `time`. In a live run a source is held until then.
        """


@dataclass(frozen=True)
class Port:
    """One input of a stage."""

    name: str
    type: Any = Any
    """The type of its values, without `In`, `Packet` or `None`."""
    packet: bool = False
    """It gets packets, not bare values."""
    optional: bool = False
    """It is `T | None`, so it gets None for a gap."""
    required: bool = True
    variadic: bool = False
    always_packet: bool = False
    """It is `Packet[T | None]`, so even that None comes in a packet."""

    @classmethod
    def of(cls, parameter: Parameter, hint: Any) -> Self:
        packet = optional = False
        kinds, pending = [], [hint]
        while pending:
            for kind in members(pending.pop()):
                if kind is type(None):
                    optional = True
                elif (get_origin(kind) or kind) in (In, Packet):
                    packet = True
                    pending.append(argument_of(kind))
                else:
                    kinds.append(kind)
        variadic = parameter.kind is Parameter.VAR_POSITIONAL
        required = not variadic and parameter.default is Parameter.empty
        always_packet = packet and type(None) not in members(hint)
        return cls(parameter.name, union(kinds), packet, optional, required, variadic, always_packet)

    def nothing(self, item: Packet[Any]) -> Packet[None] | None:
        """What it gets if there is no value for `item`."""
        return Packet(None, item.seq, item.time, item.wall) if self.always_packet and self.optional else None

    def element(self) -> "Port":
        """The port as each value of an `unseen()` tuple sees it."""
        inner = next((argument_of(kind) for kind in members(self.type) if get_args(kind)), Any)
        return Port.of(Parameter(self.name, Parameter.POSITIONAL_ONLY), inner)


def argument_of(generic: Any) -> Any:
    """`T` of `Something[T]`."""
    return next(iter(get_args(generic)), Any)
