import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import streamflow as sf
from streamflow.stages import video
from streamflow.testing import simulate
from streamflow.vision.scoring import Score

ROOT = Path(__file__).parents[2]
FRAMES = 60


@pytest.fixture(autouse=True)
def models(data, monkeypatch):
    monkeypatch.setenv("STREAMFLOW_MODELS", str(data / "models"))


def test_app_boxes_the_pedestrians(data):
    @sf.stage(inline=True)
    def opening(frame: sf.Packet[sf.Frame]) -> sf.Frame:
        return frame.value if frame.seq < FRAMES else sf.SKIP

    frames = opening(video(data / "video/pedestrians.avi"))
    app = sf.load(ROOT / "configs/detect.yaml", replace={"frames": frames})
    truth, score = np.loadtxt(data / "video/pedestrians.gt.txt", delimiter=","), Score()
    truth[:, 4:6] += truth[:, 2:4]
    trace = simulate(app["boxes"], app["shown"])
    for n, found in enumerate(trace.values):
        score.add(found.boxes, truth[truth[:, 0] == n + 1, 2:6])
    assert len(trace.values) == FRAMES
    assert score.f1 > 0.6


def test_script_takes_any_source(data, monkeypatch):
    shown = []
    monkeypatch.setattr(sys, "argv", ["detect.py", str(data / "images/grace_hopper.png")])
    monkeypatch.setattr(sf, "run", shown.append)  # Its page would take a fixed port.
    script = runpy.run_path(str(ROOT / "apps/detect.py"))
    assert [stream.node.use for stream in shown] == ["preview"]
    (found,) = simulate(script["found"]).values
    assert set(found.labels) == {"person"}
