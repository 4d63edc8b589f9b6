"""The cost of the runtime itself: a hop, a thousand stages, the age of results, and virtual time."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import anyio

import streamflow as sf
from benchmarks.figures import Figure
from streamflow.testing import delay, simulate


def step(n: int) -> int:
    return n + 1


async def step_async(n: int) -> int:
    return n + 1


FORMS = {"inline": sf.stage(step, inline=True), "async": sf.stage(step_async), "thread": sf.stage(step)}


def chain(form: str, stages: int, source: sf.Stream[Any]) -> sf.Stream[Any]:
    for _ in range(stages):
        source = FORMS[form](source)
    return source


def best(work: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def ours(form: str, stages: int, items: int) -> float:
    """Microseconds for each item, start-up included."""
    return best(lambda: sf.collect(chain(form, stages, sf.feed(range(items))))) / items * 1e6


def anyio_streams(stages: int, items: int) -> float:
    async def relay(source: Any, sink: Any) -> None:
        with source, sink:
            async for n in source:
                await sink.send(step(n))

    async def produce(sink: Any) -> None:
        with sink:
            for n in range(items):
                await sink.send(n)

    async def main() -> list[int]:
        pipes = [anyio.create_memory_object_stream[int](2) for _ in range(stages + 1)]
        async with anyio.create_task_group() as group:
            group.start_soon(produce, pipes[0][0])
            for at in range(stages):
                group.start_soon(relay, pipes[at][1], pipes[at + 1][0])
            with pipes[-1][1] as results:
                return [n async for n in results]

    return best(lambda: anyio.run(main, backend_options={"use_uvloop": True})) / items * 1e6


def result_age() -> float:
    """In items of 10 ms, the median age on arrival of the results of a 55 ms branch."""
    ages = []

    @sf.stage(inline=True)
    def note(packet: sf.Packet[int]) -> None:
        ages.append((sf.context().now() - packet.time) / 0.01)

    sf.run(note(delay(sf.feed(range(300), every=0.01).desync(), seconds=0.055)))
    return sorted(ages)[len(ages) // 2]


def measure() -> Iterator[Figure]:
    peer = anyio_streams(10, 5000)
    for form, items, bound in (("inline", 100_000, 0.1), ("async", 10_000, None), ("thread", 2000, None)):
        yield Figure(f"Ten {form} stages", ours(form, 10, items), "µs", "anyio streams", peer, at_most=bound)
    for form, items in (("inline", 5000), ("async", 300), ("thread", 100)):
        large, small = ours(form, 1000, items) / 1000, ours(form, 10, items * 20) / 10
        yield Figure(f"A hop among 1,000 {form} stages", large, "µs", "among 10", small, at_most=3)
    yield Figure("Median age of a 5.5-item branch's results", result_age(), "items", at_most=6.5)
    hour = sf.feed(range(30 * 3600), every=1 / 30)
    for form in ("inline", "async", "thread"):
        seconds = best(lambda form=form: simulate(chain(form, 5, hour)), rounds=1)
        yield Figure(f"Simulating an hour of five {form} stages at 30 fps", seconds, "s", at_most=30)
