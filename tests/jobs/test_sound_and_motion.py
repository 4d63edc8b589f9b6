from pathlib import Path

import numpy as np
import pytest

import streamflow as sf
from streamflow.stages import audio
from streamflow.testing import simulate
from tests.support.clips import make_clip, make_sound
from tests.support.hook import HookServer

APP = Path(__file__).parents[2] / "configs" / "sound-and-motion.yaml"


@pytest.fixture
def alerts(data, tmp_path, monkeypatch):
    """Runs the app on a room in which a box moves for a second from `moves_at`, and gives what was posted."""

    def run(sound, moves_at, realtime=False):
        def paint(number, width, height):
            pixels = np.full((height, width, 3), 60, np.uint8)
            left = 6 * min(max(number - 10 * moves_at, 0), 10)
            pixels[30:70, left : left + 30] = 220
            return pixels

        monkeypatch.setenv("STREAMFLOW_MODELS", str(data / "models"))
        monkeypatch.setenv("CAMERA_URL", str(make_clip(tmp_path / "room.mp4", 160, paint=paint)))
        monkeypatch.setenv("SOUND_URL", str(make_sound(tmp_path / "room.wav", sound, 16000)))
        with HookServer() as hook:
            monkeypatch.setenv("HOOK_URL", hook.url)
            simulate(*sf.load(APP, overrides={"frames.realtime": realtime}).values())
        return hook.values

    return run


@pytest.fixture
def speech(data):
    """Speech from 6 s to 8 s, in a quiet room."""
    sound = np.random.default_rng(0).normal(0, 0.001, 16 * 16000).astype(np.float32)
    sound[6 * 16000 : 8 * 16000] += np.concatenate(sf.collect(audio(data / "audio/speech.wav")))[: 2 * 16000]
    return sound


@pytest.mark.parametrize(("moves_at", "realtime"), [(3, False), (10, False), (10, True)])
def test_sound_and_motion_together_call_the_hook_once(alerts, speech, moves_at, realtime):
    (alert,) = alerts(speech, moves_at, realtime)
    assert (alert["kind"], alert["data"]["labels"]) == ("trigger", ["Speech"])


@pytest.mark.parametrize("moves_at", [0, 14, 99])
def test_sound_and_motion_apart_do_not(alerts, speech, moves_at):
    assert alerts(speech, moves_at) == []


def test_dead_microphone_calls_the_hook(alerts):
    assert [alert["kind"] for alert in alerts(np.zeros(32 * 16000, np.float32), 3)] == ["silent"]
