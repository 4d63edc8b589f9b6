"""Recordings of real streams, made and replayed through the command."""

import os
import subprocess
from itertools import pairwise
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.apps import command, streamflow, values, write_app
from tests.support.hook import HookServer, wait_for
from tests.support.rtsp import Camera, Server

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
PIXELS = """
import zlib

import streamflow as sf


@sf.stage
def digest(frame: sf.Frame) -> list:
    return [frame.width, zlib.crc32(frame.rgb())]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bytes_in(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


def test_a_camera_that_reconnects_replays_identically_and_its_password_is_not_kept(program, tmp_path):
    stages = """
        frames: video
        all: {use: "pixels:digest", in: frames}
        some: {use: "pixels:digest", in: {desync: frames}}
        slow: {use: "mine:wait", in: some, seconds: 0.1}
        both: {use: "mine:pair", in: [all, {latest: slow, max_age: 0.3}]}
        out: {use: jsonl, in: both}
    """
    app = write_app(Path(), stages)
    Path("pixels.py").write_text(PIXELS)
    with Server(program("mediamtx"), tmp_path, "hunter2") as server, Camera(server.url()) as camera:
        call = command("run", app, "--source", server.url(login="viewer:hunter2"), "--record", "kept")
        with subprocess.Popen(call, **PIPES) as run:
            try:
                lines = [run.stdout.readline() for _ in range(15)]
                camera.kill()
                camera.start(size=(320, 240))
                while sum(seen[0] == 320 for seen, _ in values("".join(lines))) < 15:
                    lines.append(run.stdout.readline())
                    assert lines[-1], run.stderr.read()
            finally:
                run.terminate()
            output, log = "".join(lines) + run.stdout.read(), run.stderr.read()
    assert run.returncode == 0, log
    assert any(a[0] != b[0] and a[1] == b[1] is not None for a, b in pairwise(values(output)))
    assert b"hunter2" not in bytes_in("kept") + log.encode()
    again = streamflow("replay", "kept")
    assert (again.returncode, again.stdout) == (0, output), again.stderr


def test_the_keys_of_hooks_and_streams_are_sent_but_never_shown_or_kept(program, tmp_path):
    with Server(program("mediamtx"), tmp_path) as server, HookServer(404) as hook:
        stages = f"""
            frames: {{use: scene, realtime: true, seconds: 1000, size: [160, 90], fps: 10}}
            web: {{use: preview, in: frames, port: 0}}
            sent: {{use: save, in: frames, path: "{server.url("live/hunter1", "rtmp")}"}}
            hook: {{use: webhook, in: frames, url: "{hook.url}/hunter2?k=hunter3", headers: {{X-Id: hunter4}}}}
            other: {{use: webhook, in: frames, url: "{hook.url}/${{ROOM}}", headers: {{X-Id: "${{ID}}"}}}}
        """
        app, environment = write_app(Path(), stages), os.environ | {"ROOM": "hunter5", "ID": "hunter6"}
        keep = "--record", "kept/run", "--trace", "kept/trace.json", "--report", "kept/report.json"
        Path("kept").mkdir()
        with subprocess.Popen(command("run", app, *keep), env=environment, **PIPES) as run:
            try:
                url = next(line for line in run.stderr if line.startswith("Watch at")).split()[-1]
                posts = wait_for(lambda: len({post.path for post in hook.posts}) == 2 and hook.posts[:])
                with build_opener(ProxyHandler({})).open(f"{url}state") as reply:
                    page = reply.read().decode()
            finally:
                run.terminate()
            log = run.stderr.read()
        assert run.returncode == 0, log
        sent, again = len(hook.posts), streamflow("replay", "kept/run")
        assert (again.returncode, len(hook.posts)) == (0, sent), again.stderr
    assert {post.headers["X-Id"] for post in posts} == {"hunter4", "hunter6"}
    graph = streamflow("graph", app, env=environment).stdout
    assert "webhook" in page and "webhook" in graph
    assert b"hunter" not in bytes_in("kept") + (log + page + graph + again.stderr).encode()


def test_a_recording_of_copies_replays_each_under_its_name():
    write_app(
        Path(), "n: mine:camera\nout: {use: jsonl, in: n}", "each: {door: {}, back yard: {n.frames: 2}}"
    )
    live = sorted(streamflow("run", "app.yaml", "--record", "kept").stdout.splitlines())
    assert len(live) == 7
    assert sorted(streamflow("replay", "kept").stdout.splitlines()) == live
    assert streamflow("replay", "kept/door").stdout.splitlines() == [line for line in live if "door" in line]


def test_a_copy_that_failed_fails_again_and_the_others_replay():
    stages = 'n: mine:camera\nx: {use: "mine:scale", in: n}\nout: {use: jsonl, in: x}'
    write_app(Path(), stages, "each: {a: {x.use: 'mine:invert'}, b: {n.refused: true}, c: {}}")
    assert streamflow("run", "app.yaml", "--record", "kept").returncode == 1
    assert not list(Path("kept/b").iterdir()), "it never gave an item, so its folder is free for another try"
    again = streamflow("replay", "kept")
    assert (again.returncode, values(again.stdout)) == (1, [0, 1, 2, 3, 4])
    assert "a: x failed on item 0" in again.stderr
