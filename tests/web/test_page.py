"""The dashboard in a real browser."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from ruamel.yaml import YAML

import streamflow as sf
from streamflow import stages
from streamflow.testing import simulate
from tests.support.dashboard import BLUE, GREEN, RED, flat
from tests.support.hook import wait_for

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
PHONE = {"width": 360, "height": 740}
MARKUP = '<img src=x onerror="document.title=1"><b id="made">'
CORNER = """image => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    if (image.naturalWidth) pen.drawImage(image, 0, 0);
    return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)].map(level => level > 127 ? 255 : 0);
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS.split())
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: re.match("(blob:)?http://127.0.0.1:", r.url) or faults.append(r.url))
        yield page
    assert not faults


def shows(page, colour, selector="#picture"):
    return wait_for(lambda: tuple(page.locator(selector).evaluate(CORNER)) == colour)


@sf.stage(inline=True)
def alarm(frame) -> sf.Event:
    return sf.Event(MARKUP, MARKUP, 0.0, {"label": MARKUP})


@sf.stage(inline=True)
def pair(frame, other):
    return frame


def branching(frames):
    return [pair(frames, alarm(frames.desync(), name=MARKUP).latest())]


def test_the_picture_moves_and_the_page_says_when_the_run_has_stopped(page, camera):
    with camera() as door:
        page.goto(door.url)
        expect(page.locator("#idle")).to_have_text("Waiting for the first picture")
        for colour in (RED, GREEN, BLUE):
            door.show(flat(colour))
            assert shows(page, colour)
        expect(page.locator("#status")).to_contain_text("Live")
    expect(page.locator("#status")).to_contain_text("Stopped")
    with camera(port=door.port) as again:
        again.show(flat(RED))
        assert shows(page, RED)


def test_graph_plot_and_events_show_names_as_text_and_fit_a_phone(page, camera):
    page.set_viewport_size(PHONE)
    with camera(MARKUP, beside=branching) as door:
        door.show(flat(RED))
        page.goto(door.url)
        for selector in ("#camera", "#events", "#graph", "#legend"):
            expect(page.locator(selector)).to_contain_text(MARKUP)
        for selector, count in {".node": 5, ".band": 2, ".wire": 5, ".wire.latest": 1, ".trace": 2}.items():
            expect(page.locator(selector)).to_have_count(count)
        expect(page.locator("#bottleneck")).not_to_be_empty()
        assert (page.title(), page.locator("#made").count()) == ("streamflow", 0)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_more_cameras_than_a_browser_has_connections_all_move(page, camera):
    with ExitStack() as stack:
        cameras = [stack.enter_context(camera(f"camera {n}")) for n in range(8)]
        page.goto(cameras[0].url)
        for colour in (RED, GREEN):
            for each in cameras:
                each.show(flat(colour))
            assert all(shows(page, colour, f"#cameras button:nth-child({n + 1}) img") for n in range(8))
        cameras[5].show(flat(BLUE))
        page.get_by_title("camera 5").click()
        expect(page.locator("#camera")).to_have_text("camera 5")
        assert shows(page, BLUE)


@pytest.mark.parametrize(
    ("tool", "points"),
    [("zone", [[0.5, 0.1], [0.9, 0.1], [0.9, 0.9], [0.5, 0.9]]), ("line", [[0.5, 0.1], [0.5, 0.9]])],
)
def test_a_drawing_gives_yaml_that_the_stage_takes(page, camera, tool, points):
    frame = flat(RED, 400, 300)
    with camera() as door:
        door.show(frame)
        page.goto(door.url)
        shows(page, RED)
        page.get_by_role("button", name=f"Draw a {tool}").click()
        box = page.locator("#picture").bounding_box()
        for x, y in points:
            page.locator("#sketch").click(position={"x": x * box["width"], "y": y * box["height"]})
        options = YAML(typ="safe").load(page.locator("#yaml").inner_text())
    assert options == {"use": tool, "points": [pytest.approx(point, abs=0.004) for point in points]}

    walk = [sf.Detections([[x, 100, x + 20, 160]], ids=[1]) for x in range(100, 330, 10)]
    drawn = getattr(stages, options.pop("use"))
    assert simulate(drawn(sf.feed(walk, every=0.1), size=(400, 300), **options)).values


def test_the_token_is_asked_for_once_and_leaves_the_address(page, camera):
    with camera(token="sésame & co") as door:
        door.show(flat(GREEN))
        page.goto(door.url)
        page.get_by_label("Enter the token").fill("sésame & co")
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text("Live")
        assert page.url == door.url
        page.reload()
        assert shows(page, GREEN)
