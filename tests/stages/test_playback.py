"""What the sinks write, in a real browser."""

import base64

import pytest
from playwright.sync_api import sync_playwright

import streamflow as sf
from streamflow.stages import clips, save, video
from streamflow.testing import simulate
from tests.support.clips import CARDS, QUADRANTS, make_clip

FLAGS = "--disable-gpu --no-first-run --disable-background-networking --disable-component-update"
WATCH = """async ([content, at]) => {
    const player = document.createElement("video");
    const until = name => new Promise((done, fail) => {
        player.addEventListener(name, done);
        player.onerror = () => fail(player.error.message);
    });
    player.src = URL.createObjectURL(new Blob([Uint8Array.from(atob(content), c => c.charCodeAt(0))]));
    await until("loadeddata");
    const shown = new Promise(done => player.requestVideoFrameCallback(function wait(_, frame) {
        Math.abs(frame.mediaTime - at) < 0.2 ? done() : player.requestVideoFrameCallback(wait);
    }));
    player.currentTime = at;
    await Promise.all([until("seeked"), shown]);
    const pen = new OffscreenCanvas(128, 96).getContext("2d");
    pen.drawImage(player, 0, 0);
    const colour = (x, y) => [...pen.getImageData(x, y, 1, 1).data.slice(0, 3)];
    return [player.duration, colour(16, 16), colour(64, 48)[0], player.webkitAudioDecodedByteCount > 0];
}"""


@pytest.fixture(scope="module")
def watch(program):
    """Seeks in a file. Gives its length, the first quadrant's colour, the card's number, and if it has sound."""

    def seek(path, time):
        length, colour, centre, sound = page.evaluate(
            WATCH, [base64.b64encode(path.read_bytes()).decode(), time]
        )
        return length, colour, round((centre - 20) / 10), sound

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS.split())
        page = browser.new_page()
        yield seek
        browser.close()


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Made before the browser starts, whose driver occupies this thread's event loop."""
    folder = tmp_path_factory.mktemp("outputs")
    source = make_clip(folder / "in.mp4", 60, sound="aac")
    frames = video(source)
    event = sf.stage(lambda frame: 3.45 < frame.coded.time < 3.55)(frames)
    sf.run(
        save(frames, path=folder / "batch.mp4"),
        save(frames, path=folder / "batch.webm"),
        clips(frames, event, path=folder / "clips", before=2, after=9),
    )
    simulate(save(video(source, realtime=True), path=folder / "live.mp4"))
    return folder


@pytest.mark.parametrize(
    ("name", "start"), [("batch.mp4", 0), ("live.mp4", 0), ("batch.webm", 0), ("clips/*.mp4", 15)]
)
def test_browser_seeks_to_the_right_frame_and_has_sound(outputs, watch, name, start):
    length, colour, number, sound = watch(next(outputs.glob(name)), 3.05)
    assert length == pytest.approx(6 - start / 10, abs=0.15)
    assert colour == pytest.approx(QUADRANTS[0], abs=12)
    assert number == (start + 30) % CARDS
    assert sound
