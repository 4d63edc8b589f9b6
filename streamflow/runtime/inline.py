"""Fuses inline stages into the task that feeds them: a chain of them costs one loop, and no switch of task."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from streamflow.core.packet import Gap, Packet
from streamflow.graph.stream import Node
from streamflow.runtime.inputs import plain_arguments, stamped
from streamflow.runtime.outlet import TICK, Outlet
from streamflow.runtime.runner import Runner, is_failure
from streamflow.runtime.stats import StageStats

if TYPE_CHECKING:
    from streamflow.runtime.run import Run

MAX_FUSED = 50
"""Where fused stages fan out, they call each other; so after this many, one gets a task, and a fresh stack."""


class Fused(Runner):
    """An inline stage with one input. Its own task only opens and closes it."""

    call: Callable[[Any], Any]

    def __init__(self, run: Run, node: Node) -> None:
        super().__init__(run, node)
        (edge,) = node.inputs
        before, inlet = run.runners[edge.stream.node], run.outlet(edge.stream)
        self.before = before if isinstance(before, Fused) else None
        self.depth: int = self.before.depth + 1 if self.before else 1
        self.outlet = Outlet(inlet.writer, inlet.flight)
        self.outlets = [self.outlet]
        self.chain = [self]
        """This stage and those after it whose input no one else reads."""
        self.bare = not edge.port.packet and not run.script
        self._ended = asyncio.Event()
        inlet.followed = True
        inlet.attach(self)

    @staticmethod
    def suits(run: Run, node: Node) -> bool:
        before = run.runners[node.inputs[0].stream.node]
        too_deep = isinstance(before, Fused) and before.depth >= MAX_FUSED
        return bool(node.stage and node.stage.inline) and len(node.inputs) == 1 and not too_deep

    def prepare(self) -> None:
        assert self.lifetime
        self.call = partial(copy_context().run, self.lifetime.function)

    def fuse(self) -> None:
        """Join the chain after this stage if it is the only reader. Call it on later stages first."""
        match self.outlet.receivers:
            case [Fused() as after]:
                self.chain = [self, *after.chain]

    def expose(self) -> None:
        """Break the chains that run past this stage, so that its outlet gets its packets."""
        link: Fused | None = self
        while link and self in link.chain:
            link.chain = link.chain[: link.chain.index(self) + 1]
            link = link.before

    def put(self, packet: Packet[Any]) -> None:
        value, chain, now = packet.value, self.chain, self.run.clock.now
        if value is TICK:
            return chain[-1].outlet.put(packet)
        time, start = packet.time, now()
        for link in chain:
            link.context.item_time = time
            try:
                if link.bare and type(value) is not Gap:
                    value = link.call(value)
                else:
                    value = link.call_with_care(stamped(value, packet))
            except BaseException as error:  # noqa: ASYNC103
                if not is_failure(error):
                    raise
                value = link.failed(error, packet)
            stats, end = link.stats, now()
            stats.busy += (took := end - start)
            stats.sample(took)
            start = end
            if type(value) is Gap:
                stats.gaps += value is not TICK
            else:
                stats.sent += 1
        chain[-1].outlet.put(Packet(value, packet.seq, time, packet.wall))
        del value  # A failure's traceback holds this frame, so its gap would make a cycle.
        return None

    def call_with_care(self, packet: Packet[Any]) -> Any:
        if self.outlet.ended:
            return TICK
        arguments = plain_arguments([self.node.inputs[0].port], [packet])
        if isinstance(arguments, Gap):
            return arguments
        lapse = self.recorded_lapse(packet) if self.run.script else None
        return lapse or self.call(*arguments)

    def failed(self, error: BaseException, packet: Packet[Any]) -> Gap:
        if gap := self.excuse(error, packet):
            return gap
        self.run.fail(self.blame(error, packet))
        self.end()
        return TICK

    def end(self) -> None:
        self.bare = False
        self._ended.set()
        self.outlet.end()

    finish = end

    def tally(self) -> StageStats:
        self.stats.taken = self.stats.sent + self.stats.gaps
        return self.stats

    async def serve(self) -> None:
        await self._ended.wait()
