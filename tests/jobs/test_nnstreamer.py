import pytest

import streamflow as sf
from streamflow.stages import detect
from tests.support.exports import ROOT, run_script
from tests.support.exports import zoo as zoo
from tests.support.outputs import first_seconds


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))


def test_the_line_equals_detect_and_says_that_it_fell_back(zoo, caplog):
    frames = first_seconds(zoo / "video/pedestrians.avi", 0.5)
    app = sf.load(ROOT / "configs/nnstreamer.yaml", replace={"frames": frames})
    decoded = sf.collect(app["decoded"])
    assert decoded == sf.collect(detect(frames, model="coco"))
    assert all("person" in found.labels for found in decoded)
    assert "runs on the cpu, not the gpu" in caplog.text


def test_the_script(zoo, monkeypatch):
    report = run_script("nnstreamer.py", zoo / "images/cat_720p.jpg", monkeypatch)
    assert report.stages["decode"].sent == report.stages["preview"].sent == 1
    assert report.stages["infer"].notes["accelerator"] == "cpu"
