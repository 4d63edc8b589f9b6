"""Two real Ray nodes, with usage reports and the dashboard off, where only loopback exists."""

import json
import subprocess
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import streamflow as sf
from streamflow.fleet.copies import copies_of
from streamflow.fleet.ray_fleet import needs
from streamflow.stages import save, scene
from tests.conftest import lacking
from tests.support.apps import command, streamflow, values, write_app
from tests.support.ray_cluster import ADDRESS, Cluster

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def cluster(program):
    programs = map(program, ["unshare", "nsenter", "ip"])
    with (
        TemporaryDirectory() as home,
        closing(Cluster(Path(home), *programs)) as cluster,
    ):  # Short, for sockets.
        if not cluster.isolated:
            lacking("the right to make a network namespace")
        cluster.add_node()
        cluster.add_node()
        yield cluster


def start(cluster, *arguments):
    call = command("run", *arguments, "--ray", ADDRESS)
    return cluster.popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def until(condition, driver):
    while not condition():
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.05)


def lines(path):
    return values(path.read_text().rpartition("\n")[0]) if path.exists() else []


def test_a_cluster_gives_local_results_and_outlives_a_node(cluster, tmp_path, monkeypatch):
    """One test, as a cluster is slow to start."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    a_batch_equals_a_local_run(cluster, tmp_path / "batch")
    work_resumes_when_a_node_is_killed(cluster, tmp_path / "kill")


def a_batch_equals_a_local_run(cluster, folder):
    stages = """
        frames: {use: video}
        found: {use: detect, in: frames, model: street}
        out: {use: jsonl, in: found}
    """
    app = write_app(folder, stages)
    for seed in range(3):
        sf.run(save(scene(seed=seed, seconds=0.3), path=folder / f"{seed}.mp4"))
    (folder / "bad.mp4").write_text("not a video")
    arguments = app, "--source", folder / "*.mp4"
    here = streamflow("run", *arguments)
    with start(cluster, *arguments, "--report", folder / "report.json") as driver:
        output, errors = driver.communicate()
    assert sorted(output.splitlines()) == sorted(here.stdout.splitlines()), errors
    assert any(values(output))
    assert (driver.returncode, here.returncode) == (1, 1)
    assert "bad failed: " in errors
    copies = json.loads((folder / "report.json").read_text())["copies"].values()
    assert len({copy["node"] for copy in copies}) == 2


def work_resumes_when_a_node_is_killed(cluster, folder):
    stages = """
        n: {use: "mine:numbers", source: numbers.txt}
        held: {use: "mine:hold", in: n, at: 3, until: go}
        out: {use: jsonl, in: held, path: "{each}.jsonl"}
        printed: {use: jsonl, in: held}
    """
    files = write_app(folder, stages, "each: {a: {held.at: -1}, b: {held.at: -1}, c: {}, d: {}}")
    (folder / "numbers.txt").write_text("0 1 2 3 4")
    stages = """
        n: {use: "mine:camera", frames: 100000}
        where: {use: "mine:process", in: n}
        out: {use: jsonl, in: where, path: "{each}.jsonl"}
    """
    cameras = write_app(folder, stages, "each: {w: {}, x: {}, y: {}, z: {}}", "cameras.yaml")
    written = {name: folder / f"{name}.jsonl" for name in "abcdwxyz"}

    with start(cluster, files) as batch:
        until(lambda: [len(lines(written[name])) for name in "abcd"] == [5, 5, 3, 3], batch)
        finished = [written[name].stat().st_mtime_ns for name in "ab"]
        cluster.kill(cluster.nodes[1])
        (folder / "go").touch()
        output, errors = batch.communicate()
    assert batch.returncode == 0, errors
    assert [lines(written[name]) for name in "abcd"] == [[0, 1, 2, 3, 4]] * 4
    assert sorted(values(output)) == sorted([0, 1, 2, 3, 4] * 4)
    assert finished == [written[name].stat().st_mtime_ns for name in "ab"]

    cluster.add_node()
    with start(cluster, cameras) as live:
        try:
            until(lambda: all(lines(written[name]) for name in "wxyz"), live)
            before = {name: lines(written[name]) for name in "wxyz"}
            assert len({seen[0] for seen in before.values()}) == 2, (
                "one process, and so one model, on each node"
            )
            cluster.kill(cluster.nodes[2])
            until(lambda: len({lines(written[name])[-1] for name in "wxyz"}) == 1, live)
        finally:
            live.terminate()
            _, errors = live.communicate()
    assert live.returncode == 0, errors
    assert all(lines(written[name])[: len(seen)] == seen for name, seen in before.items())


@pytest.mark.parametrize(
    ("accelerator", "offered", "gpus", "others"),
    [
        ("cpu", {"GPU": 1}, 0, {}),
        ("gpu,cpu", {"GPU": 1}, 0.01, {}),
        ("gpu,cpu", {}, 0, {}),
        ("npu,edgetpu", {"edgetpu": 1}, 0, {"edgetpu": 0.01}),
    ],
)
def test_an_accelerator_is_a_ray_resource(tmp_path, accelerator, offered, gpus, others):
    stages = f"f: {{use: video, source: a.mp4}}\nx: {{use: detect, in: f, model: street, accelerator: '{accelerator}'}}"
    (copy,) = copies_of(write_app(tmp_path, stages))
    assert needs(copy, offered) == {"num_cpus": 1, "num_gpus": gpus, "resources": others}


def test_an_accelerator_that_no_node_has_is_refused(tmp_path):
    stages = "f: {use: video, source: 0}\nx: {use: detect, in: f, model: street, accelerator: npu}"
    with pytest.raises(sf.OptionError, match="Ray resource 'NPU', which no node has"):
        needs(copies_of(write_app(tmp_path, stages))[0], {"CPU": 2})
