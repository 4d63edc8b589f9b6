"""The calls that start a branch from other streams."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, TypeVar

from streamflow.core.errors import GraphError
from streamflow.graph.ports import Port
from streamflow.graph.stream import Edge, Node, Stream, check_number
from streamflow.graph.types import describe, fits, union
from streamflow.graph.wiring import check_one_branch, only_streams

T = TypeVar("T")


def desync(
    *streams: Stream[Any], fps: float | None = None, in_flight: int = 1, name: str | None = None
) -> tuple[Stream[Any], ...]:
    """Start one branch that runs at its own pace, and return a matched stream for each one given.

    Whenever the branch is free it takes the newest item. `fps` limits it to one item for each 1/`fps` of
    stream time. `in_flight` is how many items it works on at once.
    """
    edges = _edges("desync", streams, 1)
    if fps is not None:
        check_number("desync", "fps", fps)
    if not isinstance(in_flight, int) or in_flight < 1:
        raise GraphError(f"desync's in_flight must be a whole number of 1 or more, not {in_flight!r}.")
    for stream in streams:
        if stream.node.branch.kind == "desync":
            raise GraphError(
                f"{stream.node.label!r} is already in a desync branch, and desync branches cannot be nested. "
                f"Remove this desync(), or start the branch from {stream.node.origin.label!r}."
            )
    check_one_branch(name or "desync", edges)
    types = tuple(stream.type for stream in streams)
    return Node("desync", edges, types, {"fps": fps, "in_flight": in_flight}, name=name).outputs


def sync(*streams: Stream[Any], tolerance: float = 0.0, name: str | None = None) -> tuple[Stream[Any], ...]:
    """Match the items of different sources by time, and return a stream of one new branch for each.

    A match has one item of each stream, all within `tolerance` seconds, and takes the time of the first.
    Items without a match are dropped. It ends when any stream does.
    """
    edges = _edges("sync", streams, 2)
    check_number("sync", "tolerance", tolerance, zero=True)
    types = tuple(stream.type for stream in streams)
    return Node("sync", edges, types, {"tolerance": tolerance}, name=name).outputs


def merge(*streams: Stream[T], name: str | None = None) -> Stream[T]:
    """Interleave streams in one new branch: as they arrive in a live run, and by time in a batch run."""
    edges = _edges("merge", streams, 1)
    for one, other in combinations(streams, 2):
        if not fits(one.type, other.type) and not fits(other.type, one.type):
            raise GraphError(
                f"merge joins unlike types: {one.node.label!r} gives {describe(one.type)}, but "
                f"{other.node.label!r} gives {describe(other.type)}. Put a stage after one of them that converts."
            )
    return Stream(Node("merge", edges, (union(stream.type for stream in streams),), name=name))


def _edges(reader: str, given: Sequence[object], at_least: int) -> tuple[Edge, ...]:
    streams = only_streams(reader, given, at_least)
    return tuple(Edge(stream, Port(str(index))) for index, stream in enumerate(streams))
