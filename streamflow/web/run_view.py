"""One run as the dashboard shows it: its graph with figures, its delays, and its recent events."""

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

from streamflow.core.clock import current_clock
from streamflow.core.packet import Packet
from streamflow.core.secrets import redact
from streamflow.graph.stream import Node
from streamflow.graph.types import members
from streamflow.runtime.context import Context
from streamflow.runtime.report import Report, StageReport
from streamflow.values.event import Event, Events, events_in

_SLICE = 0.5
"""The plot has the worst delay in each slice of this many seconds."""
_HISTORY = 60.0
_RECENT = 3.0
"""Rates are over about this many seconds, once a viewer has watched for that long."""
_EVENTS = 50


class RunView:
    """Watches a run from its loop, in bounded memory. The figures are only worked out for a viewer."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._clock = current_clock()
        self._start: float | None = None
        self._delays: dict[str, deque[tuple[float, float]]] = {}
        self._events: dict[int, Event] = {}  # By identity: a sink passes on the events that it was given.
        self._reports: deque[Report] = deque(maxlen=20)
        plan = context.plan
        for stream in {edge.stream for node in plan.nodes for edge in node.inputs if edge.kind == "latest"}:
            context.watch(stream, partial(self.note_delay, plan.names[stream.node]))
        for node in plan.nodes:
            if node.stage and {Any, Event, Events} & set(members(node.types[0])):
                context.watch(node.outputs[0], self._note_events)

    def is_of(self, context: Context) -> bool:
        return context.plan is self._context.plan

    def note_delay(self, stage: str, packet: Packet[Any]) -> None:
        """Record how long after its capture `packet` has come out of `stage`."""
        if not self._context.live:
            return
        if self._start is None:  # A recording keeps every reading of the run's clock, so read it only once.
            self._start = self._clock.now() - self._context.now()
        now = self._clock.now() - self._start
        point = now - now % _SLICE, max(now - packet.time, 0.0)
        if stage not in self._delays:
            self._delays[stage] = deque(maxlen=round(_HISTORY / _SLICE))
        points = self._delays[stage]
        points.append(max(point, points.pop()) if points and points[-1][0] == point[0] else point)

    def describe(self) -> dict[str, Any]:
        """The run as JSON-ready data. It holds no options, which may hold passwords."""
        report, names = self._context.report(), self._context.plan.names
        branches = list(dict.fromkeys(stage.branch for stage in report.stages.values()))
        rates = self._rates(report)
        nodes: dict[str, dict[str, Any]] = {
            name: _node(node, names, report.stages[name], rates[name])
            | {"branch": branches.index(report.stages[name].branch)}
            for node, name in names.items()
        }
        for edge in report.edges:
            if node := nodes.get(edge.target):
                if edge.kind == "latest" and edge.age_median is not None:
                    node["figures"].append(f"{edge.source} is {_duration(edge.age_median)} old")
                # A desync branch is meant to skip, so that is no trouble.
                node["figures" if edge.kind in ("desync", "latest") else "troubles"] += _counts(edge.drops)
        return {
            "live": report.live,
            "now": report.seconds,
            "bottleneck": report.bottleneck,
            "nodes": list(nodes.values()),
            "delays": [
                {"name": name, "points": [p for p in self._delays[name] if p[0] > report.seconds - _HISTORY]}
                for name in reversed(nodes)
                if name in self._delays
            ],
            "events": [_event(event) for event in reversed(self._events.values())],
        }

    def _note_events(self, packet: Packet[Any]) -> None:
        if isinstance(packet.value, Event | Events):
            self._events.update((id(event), event) for event in events_in(packet.value))
            while len(self._events) > _EVENTS:
                del self._events[next(iter(self._events))]

    def _rates(self, report: Report) -> dict[str, float]:
        self._reports.append(report)
        then = next(old for old in self._reports if old.seconds >= report.seconds - _RECENT)
        if (seconds := report.seconds - then.seconds) < _RECENT / 2:
            return {name: stage.rate for name, stage in report.stages.items()}
        return {
            name: (stage.sent - then.stages[name].sent) / seconds for name, stage in report.stages.items()
        }


def _node(node: Node, names: Mapping[Node, str], stage: StageReport, rate: float) -> dict[str, Any]:
    figures = [f"{rate:.1f}/s"]
    if stage.median is not None and stage.p99 is not None:
        figures.append(f"{_duration(stage.median)}, p99 {_duration(stage.p99)}")
    figures += [f"{key}: {fact}" for key, fact in stage.notes.items() if key not in ("url", "total")]
    return {
        "name": stage.name,
        "use": stage.use,
        "inputs": [
            {"from": names[edge.stream.node], "kind": "desync" if node.kind == "desync" else edge.kind}
            for edge in node.inputs
        ],
        "figures": figures + _counts(stage.drops),
        "troubles": _counts({"errors": stage.errors}),
    }


def _event(event: Event) -> dict[str, Any]:
    details = ", ".join(f"{key} {fact}" for key, fact in event.data.items())
    return {
        "time": float(event.time),
        "name": event.name,
        "kind": event.kind,
        "details": redact(details)[:300],
    }


def _counts(counts: Mapping[str, int]) -> list[str]:
    return [f"{count:,} {reason}" for reason, count in counts.items() if count]


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f}\N{NBSP}s"
    return f"{round(seconds * 1e3, 2 if seconds < 0.001 else 1 if seconds < 0.01 else 0):g}\N{NBSP}ms"
