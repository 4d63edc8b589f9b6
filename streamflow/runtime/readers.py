"""How the program that started a run reads its streams."""

import asyncio
import math
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from streamflow.core.errors import Dropped
from streamflow.core.packet import Gap, Packet
from streamflow.graph.stream import Stream
from streamflow.runtime.channel import Actor, Channel
from streamflow.runtime.feed import Numbered, has_inlet
from streamflow.runtime.gates import Row
from streamflow.runtime.outlet import Outlet
from streamflow.runtime.run import Run

T = TypeVar("T")

BACKLOG = 32
PATIENCE = 1.0


class Backlog:
    """Keeps the first packets of a stream, so that a reader who comes a moment after the start misses none.

    Once `BACKLOG` have come, it gives up; but unless the program is known to be busy with the run in another
    way, a batch run first waits `PATIENCE` seconds for a reader. A run with an inlet keeps what comes for as
    long, as its program may send a burst and then read.
    """

    def __init__(self, run: Run, stream: Stream[Any]) -> None:
        self.lost = False
        self.patient = not run.paced or has_inlet(run.plan)
        self._outlet = run.observe(stream)
        self._channel = Channel("the caller", self._outlet.writer, Actor(run.traffic), BACKLOG)
        if run.paced:
            self._channel.deepen(math.inf)
        self._timer: asyncio.TimerHandle | None = None
        self._outlet.attach(self)

    def put(self, packet: Packet[Any]) -> None:
        if type(packet.value) is Gap:
            return
        self._channel.put(packet)
        if len(self._channel.items) >= BACKLOG and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(PATIENCE * self.patient, self.give_up)

    def end(self) -> None:
        """What is kept stays readable."""

    def hurry(self) -> None:
        self.patient = False
        if self._timer:
            self.give_up_soon()

    def give_up_soon(self) -> None:
        """Give up, unless a task that has just been started claims it first."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(0.001, self.give_up)

    def give_up(self) -> None:
        self.lost = True
        self.claim()

    def claim(self) -> list[Packet[Any]]:
        packets = list(self._channel.items)
        self._channel.close()
        self._outlet.detach(self)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        return packets


class Packets(Generic[T]):
    """A plain edge to the caller: an item is in flight until the next is asked for."""

    def __init__(
        self, run: Run, stream: Stream[T], first: list[Packet[T]], reading: Callable[[], None]
    ) -> None:
        self._run = run
        self._outlet = run.observe(stream)
        self._channel = self._outlet.channel("the caller's packets()", Actor(run.traffic), exits=True)
        self._channel.items.extend(first)
        self._held: Packet[T] | None = None
        self._reading = reading
        self._taking = asyncio.Lock()  # Several tasks may share the reading.
        self._loop = asyncio.get_running_loop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Packet[T]:
        channel = self._channel
        self._reading()
        async with self._taking:
            while True:
                if self._held is not None:
                    channel.release(self._held)
                    self._held = None
                if not channel.items and not await channel.wait():
                    break
                self._held = channel.pop()
                if type(self._held.value) is not Gap:
                    return self._held
        if self._run.interrupted:
            await self._run.done.wait()
        if self._run.error:
            raise self._run.error
        raise StopAsyncIteration

    def let_go(self) -> None:
        """Hold the run up no longer. What comes can still be read."""
        self._channel.deepen(math.inf)
        if self._channel.exit:
            self._channel.exit.end()

    async def aclose(self) -> None:
        """Stop reading. Dropping the last reference, as `break` does, has the same effect."""
        _close(self._outlet, self._channel)

    def __del__(self) -> None:
        if not self._run.done.is_set() and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(_close, self._outlet, self._channel)


def _close(outlet: Outlet, channel: Channel) -> None:
    outlet.detach(channel)
    channel.close()


class Answers:
    """Gives each `ask` on one stream the outcome of its own item."""

    def __init__(self, run: Run, stream: Stream[Any]) -> None:
        self._run = run
        self._all: set[asyncio.Future[Any]] = set()
        self._by_seq: dict[int, asyncio.Future[Any]] = {}
        self._ended = False
        branch = stream.node.branch
        for entrance in {branch} if run.reads_on_arrival(branch) else {branch, branch.origin}:
            gate = run.runners[entrance].gate
            assert gate
            gate.on_drop.append(self._dropped)
        run.observe(stream).attach(self)

    async def ask(self, offer: Callable[[Numbered], None]) -> Any:
        if self._ended:
            raise self._unanswered()
        future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        def numbered(seq: int | None) -> None:
            if seq is not None:  # Else `end` answers it.
                self._by_seq[seq] = future

        offer(numbered)
        self._all.add(future)
        try:
            return await future
        finally:
            self._all.discard(future)

    def put(self, packet: Packet[Any]) -> None:
        future = self._by_seq.pop(packet.seq, None)
        if future is None or future.done():
            return
        if type(gap := packet.value) is Gap:
            future.set_exception(gap.error or Dropped(f"Item {packet.seq} gave no result: {gap.reason}."))
        else:
            future.set_result(packet.value)

    def _dropped(self, row: Row, reason: str) -> None:
        gap = next((packet.value for packet in row if type(packet.value) is Gap), Gap(reason))
        self.put(Packet(gap, row[0].seq, row[0].time))

    def end(self) -> None:
        self._ended = True
        for future in self._all:
            if not future.done():
                future.set_exception(self._unanswered())

    def _unanswered(self) -> Exception:
        return self._run.error or Dropped("The run ended before the item gave a result.")
