"""Values are let go by counting references: frames are too large to wait for the garbage collector."""

import gc
from weakref import WeakSet

import pytest

import streamflow as sf
from streamflow.testing import delay, simulate
from tests.support.stages import apply, batches, pair, same


class Picture:
    pass


def fail(item):
    raise ValueError


async def fail_later(item):
    raise ValueError


GRAPHS = {
    "a slow branch": lambda s: pair(s, delay(s.desync(), seconds=0.05).latest()),
    "a slow sink": lambda s: delay(same(s), seconds=0.1),
    "a slow reader of latest": lambda s: delay(pair(s.desync(), s.latest()), seconds=0.5),
    "a window": lambda s: pair(s, batches(s, size=3).latest()),
    "sync with a stream of gaps": lambda s: pair(*sf.sync(s, apply(s, function=lambda _: sf.SKIP))),
    "sync with a thinned stream": lambda s: pair(*sf.sync(s, s.desync(fps=0.5))),
    "failures inline": lambda s: same(apply(s, function=fail, on_error="skip")),
    "failures on a thread": lambda s: same(sf.stage(fail)(s, on_error="skip")),
    "failures on the loop": lambda s: same(sf.stage(fail_later)(s, on_error="skip")),
    "failures at once": lambda s: same(sf.stage(fail_later, concurrency=3)(s, on_error="skip")),
}


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("live", [True, False], ids=["live", "batch"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_few_values_are_held(graph, live):
    alive, held = WeakSet(), []

    def picture(_):
        alive.add(made := Picture())
        held.append(len(alive))
        return made

    @sf.stage(live=live)
    async def camera(out):
        for n in range(300):
            await out.send(picture(n), time=n / 100)

    simulate(apply(GRAPHS[graph](camera()), function=id))
    assert len(held) == 300
    assert max(held) < 50
