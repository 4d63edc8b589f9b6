import threading

import anyio
import pytest

import streamflow as sf
from streamflow.testing import delay, simulate
from tests.support.stages import apply, batches, keep, pair, same


def fail_on(bad):
    def function(n):
        if n == bad:
            raise ValueError("boom")
        return n

    return function


@sf.stage
def on_thread(item, *, function):
    return function(item)


@sf.stage
async def on_loop(item, *, function):
    return function(item)


@sf.stage(concurrency=3)
async def at_once(item, *, function):
    await anyio.sleep(0.01 * (3 - item % 3))
    return function(item)


@sf.stage
async def own_loop(items: sf.In[int], out: sf.Out[int], *, function):
    async for packet in items:
        await out.send(function(packet.value))


forms = pytest.mark.parametrize("form", [apply, on_thread, on_loop, at_once, own_loop], ids=lambda s: s.name)


@forms
def test_outputs_inherit_the_stamps_and_none_is_a_value(form):
    stream = form(sf.feed(range(4), every=0.5), function=lambda n: sf.SKIP if n == 1 else None)
    assert [(p.value, p.seq, p.time) for p in simulate(stream).packets] == [
        (None, n, n / 2) for n in (0, 2, 3)
    ]


@forms
def test_an_error_names_the_stage_and_item_and_keeps_what_came_before(form):
    before = []
    with pytest.raises(sf.StageError, match="odd failed on item 5: ValueError: boom") as caught:
        simulate(keep(same(form(sf.feed(range(99)), function=fail_on(5), name="odd")), into=before))
    assert (caught.value.stage, caught.value.seq, type(caught.value.__cause__)) == ("odd", 5, ValueError)
    assert before == list(range(5))


@forms
def test_on_error_skip_logs_and_counts_a_gap(form, caplog):
    trace = simulate(form(sf.feed(range(4)), function=fail_on(1), on_error="skip", name="odd"))
    row = trace.report.stages["odd"]
    assert trace.values == [0, 2, 3]
    assert (row.taken, row.sent, row.gaps, row.errors, row.drops) == (4, 3, 1, 1, {"error": 1})
    assert "boom" in caplog.text


@pytest.mark.parametrize("live", [True, False])
def test_an_error_in_a_side_branch_reaches_the_caller(live):
    frames = sf.feed(range(50), every=0.1, live=live)
    seen = []
    with pytest.raises(sf.StageError, match="item 3"):
        simulate(keep(pair(frames, on_thread(frames.desync(), function=fail_on(3)).latest()), into=seen))
    assert live or seen == [(0, 0), (1, 1), (2, 2)]


def test_a_fault_on_every_item_does_not_flood_the_log(caplog):
    simulate(apply(sf.feed([0] * 5000), function=fail_on(0), on_error="skip"))
    assert len(caplog.records) < 25


def test_a_gap_skips_a_stage_unless_its_port_is_optional():
    @sf.stage
    def lenient(n: int, maybe: int | None):
        return n, maybe

    numbers = sf.feed(range(3))
    even = apply(numbers, function=lambda n: sf.SKIP if n % 2 else n)
    assert sf.collect(pair(numbers, even)) == [(0, 0), (2, 2)]
    assert sf.collect(lenient(numbers, even)) == [(0, 0), (1, None), (2, 2)]


def test_a_port_can_ask_for_the_packet():
    @sf.stage
    def stamps(item: sf.Packet[str], old: sf.Packet[str] | None, since: tuple[sf.Packet[str], ...]):
        return item.seq, old.time, [packet.seq for packet in since]

    other = sf.feed("xy", every=2, live=False)
    assert sf.collect(stamps(sf.feed("abc"), other.latest(), other.unseen())) == [
        (0, 0, [0]),
        (1, 0, []),
        (2, 2, [1]),
    ]


def test_a_class_lives_on_one_thread_and_is_fresh_for_each_run():
    threads, steps = set(), []

    @sf.stage
    class Total:
        def note(self, step):
            threads.add(threading.current_thread())
            steps.append((step, sf.context().name))

        def __init__(self, *, start=0):
            self.sum = start
            self.note("init")

        def __enter__(self):
            self.note("enter")

        def __call__(self, n):
            self.note("call")
            self.sum += n
            return self.sum

        def __exit__(self, *outcome):
            self.note("exit")

    stream = Total(sf.feed([1, 2]), start=10, name="total")
    assert sf.collect(stream) == [11, 13]
    assert steps == [(step, "total") for step in ("init", "enter", "call", "call", "exit")]
    assert len(threads) == 1
    assert threading.current_thread() not in threads
    assert sf.collect(stream) == [11, 13]


def test_no_source_starts_if_a_stage_cannot_open_and_the_others_close():
    events = []

    @sf.stage
    class Fine:
        def __enter__(self):
            opened.set()

        def __call__(self, item):
            events.append(item)

        def __exit__(self, kind, error, traceback):
            events.append("closed" if kind else "closed as if whole")

    @sf.stage
    class Broken:
        def __init__(self):
            opened.wait()
            raise OSError("no such device")

        def __call__(self, item): ...

    opened = threading.Event()
    with pytest.raises(sf.StageError, match="Broken failed: OSError: no such device") as caught:
        simulate(Broken(Fine(sf.feed(range(3)))))
    assert caught.value.opening
    assert events == ["closed"]


def test_an_async_class_may_hold_a_task_group():
    @sf.stage
    class Background:
        async def __aenter__(self):
            self.group = await anyio.create_task_group().__aenter__()
            self.group.start_soon(self.explode)

        async def explode(self):
            await anyio.sleep(0.25)
            raise KeyError("behind")

        async def __call__(self, item):
            return item

        async def __aexit__(self, *outcome):
            self.group.cancel_scope.cancel()
            return await self.group.__aexit__(*outcome)

    assert simulate(Background(sf.feed(range(2), every=0.1))).values == [0, 1]
    with pytest.raises(sf.StageError, match="KeyError"):
        simulate(Background(sf.feed(range(9), every=0.1)))


def test_concurrency_overlaps_items_and_keeps_their_order():
    @sf.stage(concurrency=8)
    async def slow(n):
        await anyio.sleep(1)
        return n

    numbers = sf.feed(range(32))
    trace = simulate(pair(numbers, slow(numbers)))
    assert trace.values == [(n, n) for n in range(32)]
    assert trace.times[-1] == 4


def test_taking_without_sending_emits_a_gap_and_sending_twice_is_refused():
    @sf.stage
    async def repeat(items: sf.In[int], out: sf.Out[int]):
        async for packet in items:
            for _ in range(packet.value):
                await out.send(packet.value)

    numbers = sf.feed([0, 1, 0, 1])
    assert [p.seq for p in simulate(pair(numbers, repeat(numbers))).packets] == [1, 3]
    with pytest.raises(sf.StageError, match="restamps=True"):
        simulate(repeat(sf.feed([2])))


def test_the_ports_of_a_loop_move_together():
    @sf.stage
    async def add(left: sf.In[int], right: sf.In[int], out: sf.Out[int]):
        async for packet in left:
            await out.send(packet.value + (await anext(right)).value)

    numbers = sf.feed(range(4))
    assert sf.collect(add(numbers, apply(numbers, function=lambda n: sf.SKIP if n == 1 else 10 * n))) == [
        0,
        22,
        33,
    ]


def test_a_loop_with_no_out_passes_its_input_through():
    @sf.stage
    async def sink(items: sf.In[int]):
        async for _ in items:
            pass

    assert sf.collect(sink(sf.feed(range(3)))) == [0, 1, 2]


@pytest.mark.parametrize("live", [True, False])
def test_a_loop_that_returns_early_holds_no_one_up(live):
    @sf.stage
    async def first(items: sf.In[int], out: sf.Out[int]):
        await out.send((await anext(items)).value)

    numbers = sf.feed(range(50), every=0.1, live=live)
    assert len(simulate(same(numbers), first(numbers)).values) == 50
    assert simulate(first(numbers)).values == [0]


def test_giving_up_on_an_input_loses_no_item():
    @sf.stage(restamps=True)
    async def impatient(items: sf.In[int], out: sf.Out[object]):
        while True:
            with anyio.move_on_after(0.7) as scope:
                packet = await anext(items, None)
            if not scope.cancelled_caught and packet is None:
                return
            await out.send("quiet" if scope.cancelled_caught else packet.value)

    assert simulate(impatient(sf.feed(range(3), every=1))).values == [0, "quiet", 1, "quiet", 2]


def test_a_restamping_stage_numbers_its_own_items():
    packets = simulate(batches(sf.feed(range(6)), size=3)).packets
    assert [(p.seq, p.time) for p in packets] == [(0, 2), (1, 5)]


def test_context_names_each_fused_stage_and_counts_its_drops():
    def drop_odd(n):
        return sf.context().drop("odd") if n % 2 else sf.context().name

    stream = apply(
        apply(sf.feed(range(4)), function=drop_odd, name="a"),
        function=lambda a: a + sf.context().name,
        name="b",
    )
    trace = simulate(stream)
    assert trace.values == ["ab", "ab"]
    assert trace.report.stages["a"].drops == {"odd": 2}
    with pytest.raises(sf.Error, match="inside a running stage"):
        sf.context()


def test_a_thousand_fused_stages_that_all_fan_out():
    stream, sides = sf.feed(range(3)), []
    for _ in range(1000):
        stream = apply(stream, function=lambda n: n + 1)
        sides.append(apply(stream, function=abs))
    assert simulate(stream, *sides).values == [1000, 1001, 1002]


def test_inline_stages_are_not_fused_across_desync():
    seen = []
    frames = keep(sf.feed(range(10), every=0.1), into=seen)
    assert len(simulate(delay(apply(frames.desync(), function=abs), seconds=0.45)).values) == 3
    assert len(seen) == 10
