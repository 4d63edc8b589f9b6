"""The rules of wiring. Each is checked as a stage is called, so the traceback points at the mistake."""

from collections.abc import Sequence
from typing import Any

from streamflow.core.errors import GraphError
from streamflow.graph.ports import Port
from streamflow.graph.stream import Edge, Stream, Tap
from streamflow.graph.types import describe, fits, is_unknown


def connect(reader: str, port: Port, given: object) -> Edge:
    """The edge from a stream or tap to a port, if their types can agree."""
    if isinstance(given, Stream):
        edge = Edge(given, port)
    elif isinstance(given, Tap):
        edge = Edge(given.stream, port, given.kind, given.max_age)
    else:
        raise GraphError(
            f"{reader}'s input {port.name!r} needs a stream, not {type(given).__name__}. "
            "Pass options by keyword, and make a stream of plain values with feed()."
        )
    writer, have, want = edge.stream.node.label, edge.stream.type, port.type
    if edge.kind == "latest" and not port.optional and (port.packet or not is_unknown(want)):
        annotated = "Packet" if is_unknown(want) else describe(want)
        raise GraphError(
            f"{reader} reads {writer}.latest(), which is None until there is a result. "
            f"Annotate its port {port.name!r} as `{annotated} | None`."
        )
    if edge.kind == "unseen":
        if not fits(tuple, want):
            raise GraphError(
                f"{reader} reads {writer}.unseen(), which is a tuple. "
                f"Annotate its port {port.name!r} as `tuple[{describe(want)}, ...]`, or use latest()."
            )
    elif not fits(have, want):
        raise GraphError(
            f"{reader}'s input {port.name!r} takes {describe(want)}, but {writer!r} gives {describe(have)}. "
            "Check the order of its inputs, or put a stage between them that converts."
        )
    return edge


def check_one_branch(reader: str, edges: Sequence[Edge]) -> None:
    """Plain inputs are matched item by item, so there must be one, and all must be in one branch."""
    nodes = [edge.stream.node for edge in edges if edge.kind == "plain"]
    if not nodes:
        read = " and ".join(f"{edge.stream.node.label}.{edge.kind}()" for edge in edges)
        raise GraphError(
            f"{reader} reads {f'only {read}' if read else 'nothing'}, so nothing sets its pace. "
            "Give it a plain or desync() input."
        )
    first = nodes[0]
    other = next((node for node in nodes if node.branch is not first.branch), None)
    if other is None:
        return
    both = f"{reader} reads {first.label!r} and {other.label!r}"
    if first.origin is not other.origin:
        raise GraphError(
            f"{both}, which are numbered by different sources ({first.origin.label!r} and "
            f"{other.origin.label!r}). Match them by time with sync(), or pass {other.label}.latest()."
        )
    if first.branch.kind == other.branch.kind == "desync":
        raise GraphError(
            f"{both}, which are in two desync branches, and branches cannot overlap. "
            f"Call desync() once and use its result for both, or pass {other.label}.latest()."
        )
    slow = first if first.branch.kind == "desync" else other
    raise GraphError(
        f"{both}, which are in different branches and run at different rates. "
        f"Pass {slow.label}.latest() to use its newest result."
    )


def only_streams(reader: str, given: Sequence[object], at_least: int) -> tuple[Stream[Any], ...]:
    """`given`, once each is known to be a stream."""
    for item in given:
        if isinstance(item, Tap):
            raise GraphError(
                f"{reader} takes streams, but {item.stream.node.label}.{item.kind}() can only be "
                f"an input of a stage. Leave out {item.kind}()."
            )
        if not isinstance(item, Stream):
            raise GraphError(f"{reader} takes streams, not {type(item).__name__}. Call a stage to get one.")
    if len(given) < at_least:
        raise GraphError(f"{reader} needs at least {'one stream' if at_least == 1 else 'two streams'}.")
    return tuple(item for item in given if isinstance(item, Stream))
