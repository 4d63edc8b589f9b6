import asyncio
import base64
import logging
import socket
import traceback

import pytest

import streamflow as sf
from streamflow.stages import webhook
from streamflow.testing import simulate
from streamflow.values.event import Event, Events
from tests.support.hook import HookServer
from tests.support.rtsp import free_port


def drops(report):
    return dict(report.stages["webhook"].drops)


def test_each_event_is_one_post_with_login_and_headers():
    a, b = Event("enter", 'the "yard"\r\n', 0.0, {"id": 1}), Event("leave", "yard", 0.0)
    with HookServer() as hook:
        url = hook.url.replace("://", "://me:p%40ss@") + "/a b?to=me@example.com"
        sent = sf.collect(webhook(sf.feed([Events([a, b]), (), 7]), url=url, headers={"x-key": "k\n"}))
    assert sent == [(a, b), (), 7]
    assert hook.values == [a.to_plain(), b.to_plain(), 7]
    post = hook.posts[2]
    assert post.body == {"seq": 2, "time": 2, "value": 7}
    assert post.path == "/a%20b?to=me@example.com"
    assert post.headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert (post.headers["X-Key"], post.headers["Content-Type"]) == ("k", "application/json")


def test_outage_delays_no_item_and_messages_arrive_in_order_afterwards():
    with HookServer(200, 503, 429, 500, 503) as hook:
        trace = simulate(webhook(sf.feed(range(10), every=0.1), url=hook.url))
    assert trace.times == pytest.approx([n / 10 for n in range(10)])
    assert hook.values == list(range(10))
    keys = [post.headers["Idempotency-Key"] for post in hook.posts]
    assert len(set(keys[1:6])) == 1
    assert len(set(keys)) == 10


def test_overflow_drops_the_oldest_and_is_counted():
    with HookServer(503, 503, 503, 503) as hook:
        trace = simulate(webhook(sf.feed(range(10), every=0.1), url=hook.url, buffer=3))
    assert hook.values == [7, 8, 9]
    assert drops(trace.report) == {"overflow": 7}


def test_batch_run_waits_for_room_and_loses_nothing():
    with HookServer(200, 503, 503) as hook:
        simulate(webhook(sf.feed(range(30)), url=hook.url, buffer=2))
    assert hook.values == list(range(30))


def test_hook_that_never_returns_is_counted_live_and_an_error_in_batch(caplog):
    caplog.set_level(logging.DEBUG)
    url = f"http://me:hunter2@127.0.0.1:{free_port()}/hunter3"
    assert drops(simulate(webhook(sf.feed(range(3), every=0.1), url=url)).report) == {"undelivered": 3}
    with pytest.raises(sf.Error, match=r"Cannot reach the hook.*refused") as caught:
        simulate(webhook(sf.feed(range(3)), url=url))
    assert "3 messages never reached" in caplog.text
    assert "hunter" not in caplog.text + "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("status", [302, 400, 404])
def test_refused_message_does_not_hold_up_the_next(status):
    with HookServer(status) as hook:
        trace = simulate(webhook(sf.feed("ab", every=0.1), url=hook.url))
    assert [post.body["value"] for post in hook.posts] == ["a", "b"]
    assert drops(trace.report) == {"refused": 1}
    with HookServer(status) as hook, pytest.raises(sf.Error, match=str(status)):
        simulate(webhook(sf.feed("ab"), url=hook.url))


@pytest.mark.anyio
async def test_frozen_hook_holds_up_neither_items_nor_a_stop():
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        inlet = sf.Inlet()
        sent = webhook(inlet.stream, url=f"http://127.0.0.1:{frozen.getsockname()[1]}", timeout=100)
        async with asyncio.timeout(30), sf.start(sent) as pipeline:
            assert [await pipeline.ask(inlet, n, sent) for n in range(3)] == [0, 1, 2]
    assert drops(pipeline.report()) == {"undelivered": 3}


@pytest.mark.parametrize(
    "options",
    [
        {"url": "127.0.0.1/hook"},
        {"url": "file:///hook"},
        {"url": "http://me:hunter/2@127.0.0.1:http"},
        {"url": "http://127.0.0.1", "headers": {"A": "hunter\r\nB: 2"}},
        {"url": "http://127.0.0.1", "buffer": 0},
    ],
)
def test_bad_options_are_refused_at_once_without_being_shown(options):
    with pytest.raises(sf.Error) as caught:
        webhook(sf.feed([]), **options)
    assert "hunter" not in repr((caught.value, caught.value.__context__))
