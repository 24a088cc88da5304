"""The page on which to draw a digit, in a real browser."""

import functools
import http.server
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect

from scripts import make_playground

LIT = """id => {
    const { width, height } = document.getElementById(id);
    const { data } = document.getElementById(id).getContext("2d").getImageData(0, 0, width, height);
    return data.filter((x, k) => k % 4 == 0 && x > 128).length / (width * height);
}"""


@pytest.fixture
def address(tmp_path):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    make_playground.main(tmp_path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def angle_of(page, digit, unlike=None):
    answer, patiently = page.locator("#answer"), {"timeout": 60_000}
    if unlike is not None:
        expect(answer).not_to_have_text(f"{digit} at {unlike}°", **patiently)
    expect(answer).to_have_text(re.compile(rf"^{digit} at -?\d+°$"), **patiently)
    return int(answer.text_content()[5:-1])


@pytest.mark.slow
def test_the_pose_follows_a_drawn_digit_as_it_turns_and_nothing_else_is_fetched(address, browser):
    (page, requests), errors = browser, []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)
    upright = angle_of(page, 2)
    page.locator("#turn").fill("70")
    assert abs(angle_of(page, 2, unlike=upright) - upright - 70) < 6
    assert all(0.01 < page.evaluate(LIT, x) < 0.5 for x in ("pad", "couplings", "drawing"))

    page.click("#clear")
    expect(page.locator("#answer")).to_have_text("Draw a digit.")
    box = page.locator("#pad").bounding_box()
    for k, (x, y) in enumerate([(0.28, 0.22), (0.72, 0.22), (0.42, 0.82)]):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        page.mouse.down() if not k else None
    page.mouse.up()
    assert abs(angle_of(page, 7)) < 30

    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not errors and all(url.startswith((address, "data:", "blob:")) for url in requests)
