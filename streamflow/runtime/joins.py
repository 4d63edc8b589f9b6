"""Nodes that start a branch from other streams. `desync` is the plain case: its inputs, and a gate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from streamflow.graph.stream import Node
from streamflow.runtime.flight import Outlook
from streamflow.runtime.gates import IN_FLIGHT, Gate, LiveGate, ScriptedGate
from streamflow.runtime.inputs import Inputs
from streamflow.runtime.outlet import TICK
from streamflow.runtime.runner import Runner
from streamflow.runtime.stats import StageStats

if TYPE_CHECKING:
    from streamflow.runtime.run import Run


class Join(Runner):
    def _outlook(self) -> Outlook:
        """What the inputs' branches may yet deliver."""
        flights = [self.run.outlet(edge.stream).flight for edge in self.node.inputs]
        outlooks = [flight.outlook() for flight in flights if flight]
        return Outlook([time for times, _ in outlooks for time in times], min(o.horizon for o in outlooks))


class GatedJoin(Join):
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


class Desync(GatedJoin):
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
