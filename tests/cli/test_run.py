import json
import os
import pty
import re
import signal
import socket
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

import streamflow as sf
from streamflow.stages import save, scene
from tests.support.apps import command, streamflow, values, write_app

APP = """
    n: {use: "mine:numbers", source: "${NUMBERS:-a.txt}"}
    x: {use: "mine:invert", in: n}
    out: {use: jsonl, in: x, path: "-"}
"""
CAMERA = """
    n: {use: "mine:camera", frames: 1000}
    slow: {use: "mine:wait", in: {desync: n}, seconds: 0.25}
    both: {use: "mine:pair", in: [n, {latest: slow}]}
    x: {use: "mine:scale", in: n, password: "${PASSWORD:-}"}
    all: {use: "mine:pair", in: [x, both]}
    out: {use: jsonl, in: all, path: "-"}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, content in {"a": "1 2", "b": "4", "zero": "1 0"}.items():
        Path(f"{name}.txt").write_text(content)
    write_app(Path(), APP)
    write_app(Path(), CAMERA, name="camera.yaml")


def test_results_go_to_standard_output_and_the_reports_elsewhere():
    done = streamflow("run", "app.yaml", "--report", "report.json", "--trace", "trace.json")
    assert (done.returncode, values(done.stdout)) == (0, [1, 0.5])
    assert "x: 2 sent" in done.stderr
    assert json.loads(Path("report.json").read_text())["stages"]["x"]["sent"] == 2
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_a_failure_in_a_users_stage_shows_their_line_and_none_of_ours():
    done = streamflow("run", "app.yaml", "--source", "zero.txt")
    assert done.returncode == 1
    first, where, line = done.stderr.splitlines()
    assert re.match(r"app\.yaml:4:3: x failed on item 1: .*division by zero", first)
    assert re.search(r"mine\.py:\d+, in invert", where)
    assert line.strip() == "return 1 / n"


def test_an_existing_output_is_a_bad_call_until_overwrite_is_given():
    Path("out.jsonl").write_text("precious")
    done = streamflow("run", "app.yaml", "--set", "out.path=out.jsonl")
    assert (done.returncode, len(done.stderr.splitlines()), Path("out.jsonl").read_text()) == (
        2,
        1,
        "precious",
    )
    done = streamflow("run", "app.yaml", "--set", "out.path=out.jsonl", "--overwrite", "--quiet")
    assert (done.returncode, done.stderr, values(Path("out.jsonl").read_text())) == (0, "", [1, 0.5])


def test_many_files_share_standard_output_and_the_bad_one_is_named():
    done = streamflow(
        "run", "app.yaml", "--source", "a.txt", "b.txt", "--source", "z*.txt", "--report", "r.json"
    )
    lines = sorted((line["copy"], line["value"]) for line in map(json.loads, done.stdout.splitlines()))
    assert (done.returncode, lines[:3]) == (1, [("a", 0.5), ("a", 1), ("b", 0.25)])
    assert done.stderr.splitlines()[-1].startswith("zero failed: ")
    assert json.loads(Path("r.json").read_text())["copies"]["zero"]["state"] == "failed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_metrics_are_served_on_loopback_until_a_signal_stops_the_run_cleanly(number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("run", "camera.yaml", "--metrics", "0"), **pipes) as process:
        url = re.search(r"http://127\.0\.0\.1:\S+", process.stderr.readline())[0]
        page = ""
        while 'reason="superseded"' not in page and process.stdout.readline():
            with build_opener(ProxyHandler({})).open(url) as reply:
                page = reply.read().decode()
        process.send_signal(number)
        _, report = process.communicate()
    assert re.search(r'streamflow_stage_items_total\{copy="camera",stage="n"\} [1-9]', page)
    assert (process.returncode, report.startswith("A live run")) == (0, True)


def test_a_recording_replays_from_anywhere_with_other_settings_and_holds_no_password(tmp_path):
    environment = os.environ | {"PASSWORD": "hunter2"}
    live = streamflow("run", "camera.yaml", "--duration", "0.8", "--record", "kept", env=environment)
    assert live.returncode == 0, live.stderr
    assert not any(b"hunter2" in file.read_bytes() for file in Path("kept").rglob("*") if file.is_file())
    again = streamflow("replay", tmp_path / "kept", cwd=tmp_path.parent)
    assert (again.returncode, again.stdout) == (0, live.stdout)
    doubled = streamflow("replay", "kept", "--set", "x.by=2")
    assert values(doubled.stdout) == [[2 * n, both] for n, both in values(live.stdout)]


def on_a_terminal(*arguments, until):
    """What the command draws, without its colours, up to `until`; then Ctrl-C, and its standard output."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        command(*arguments), stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        seen = b""
        while until.encode() not in seen:
            seen += os.read(ours, 65536)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    os.close(ours)
    return re.sub(r"\x1b\[[\d;?]*\w", "", seen.decode(errors="replace")), output.decode()


def test_a_terminal_shows_a_live_table_and_results_stay_in_their_pipe():
    screen, output = on_a_terminal("run", "camera.yaml", "--set", "x.name=[bold]x", until="superseded")
    assert re.search(r"\[bold\]x +\d+ +\d+\.\d", screen)
    assert values(output)[0][0] == 0
    assert '"seq"' not in screen


def test_a_terminal_shows_a_batchs_rate_and_time_left():
    write_app(Path(), "n: {use: 'mine:count', to: 1000}\nslow: {use: 'mine:wait', in: n, seconds: 0.05}")
    screen, _ = on_a_terminal("run", "app.yaml", until=" left")
    assert re.search(r"\d+%, \d+ items, [\d.]+/s, \d+:\d\d:\d\d left", screen)


def test_the_main_job_runs_on_real_footage(data, monkeypatch):
    monkeypatch.setenv("STREAMFLOW_MODELS", str(data / "models"))
    stages = "frames: video\nfound: {use: detect, in: frames, model: coco}\nout: {use: jsonl, in: found}"
    done = streamflow("run", write_app(Path("apps"), stages), "--source", data / "images" / "cat_720p.jpg")
    assert values(done.stdout)[0][0]["label"] == "cat"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("frames.source=none.mp4", "no such file"),
        ("frames.source=a.txt", "is text"),
        ("found.model=a.txt", "a.txt"),
        ("found.only=persn", "Did you mean 'person'"),
        ("web.port={port}", "already in use"),
        ("out.overwrite=false", "already exists"),
    ],
)
def test_a_run_that_cannot_start_says_only_why_and_damages_nothing(setting, cause):
    stages = """
        frames: {use: video, source: in.mp4}
        found: {use: detect, in: frames, model: street}
        web: {use: preview, in: frames, port: 0}
        out: {use: jsonl, in: found, path: b.txt, overwrite: true}
    """
    sf.run(save(scene(seconds=0.1, size=(160, 90)), path="in.mp4"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        setting = setting.format(port=taken.getsockname()[1])
        done = streamflow("run", write_app(Path(), stages), "--set", setting)
    (message,) = done.stderr.splitlines()
    assert cause in message
    assert (done.returncode, done.stdout, Path("b.txt").read_text()) == (2, "", "4")
