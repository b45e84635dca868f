"""Debian's Chromium, driven by Playwright, and axe-core for the accessibility check.

With AUTOOSD_SCREENSHOTS set to a folder, the tests save a picture there of each page they check.
"""

import os
import shutil
from pathlib import Path

import pytest

PHONE, DESK = 390, 1400
_QUIET = "gpu quic background-networking component-update sync"
# Each element that sticks out of the screen, apart from those that only screen readers get.
_OFF_SCREEN = """() => [...document.querySelectorAll("body *")]
    .filter(element => !element.closest("thead, .unseen"))
    .filter(element => element.getBoundingClientRect().right > innerWidth)
    .map(element => element.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright  # slow to import, and seldom needed

    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        flags = [f"--disable-{name}" for name in _QUIET.split()]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser):
    """A tab with no cookies. An error in a script, or a breach of the page's policy, fails."""
    errors = []
    with browser.new_context(viewport={"width": DESK, "height": 900}) as context:
        tab = context.new_page()
        tab.on("pageerror", errors.append)
        tab.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        yield tab
    assert errors == []


def screenshot(page, name):
    if folder := os.environ.get("AUTOOSD_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def check_accessibility(page):
    """axe-core finds nothing at all, of any impact."""
    from axe_playwright_python.sync_playwright import Axe

    found = Axe().run(page).response
    assert found["passes"]
    violations = [(rule["id"], rule["nodes"][0]["html"]) for rule in found["violations"]]
    assert violations == [], page.url


def check_layout(page, name):
    """On a phone and on a desk, nothing is off the screen."""
    for width in (PHONE, DESK):
        page.set_viewport_size({"width": width, "height": 900})
        screenshot(page, f"{name}-{width}")
        assert page.evaluate(_OFF_SCREEN) == [], (name, width)
