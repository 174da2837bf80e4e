"""Real browsers for the pages."""

import socket
from pathlib import Path

import pytest
from common import installed

PROBES = (Path(__file__).parent / "probes.js").read_text("utf-8")


@pytest.fixture
def browse(chromium, tmp_path):
    """Opens a page in Chromium, with probes.js at hand. An error in its scripts fails the test."""
    tab, errors = chromium.new_page(), []
    tab.on("pageerror", lambda error: errors.append(error.stack))
    tab.add_init_script(PROBES)

    def show(text, size=(1200, 800), address=""):
        path = tmp_path / f"{hash(text)}.html"
        path.write_text(text, "utf-8")
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.goto(path.as_uri() + address)
        return tab

    yield show
    tab.close()
    assert errors == []


@pytest.fixture
def firefox(tmp_path):
    """Opens a page in Firefox, and returns the value of an expression that may use probes.js."""
    path = installed("firefox-esr", "firefox")
    marionette = pytest.importorskip("marionette_driver.marionette")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = str(tmp_path / "firefox.log")
    browser = marionette.Marionette(bin=path, port=port, headless=True, gecko_log=log)
    browser.start_session()

    def evaluate(text, size, expression):
        (tmp_path / "page.html").write_text(text, "utf-8")
        browser.set_window_rect(width=size[0], height=size[1])
        browser.navigate((tmp_path / "page.html").as_uri())
        return browser.execute_script(f"{PROBES}; return {expression}")

    yield evaluate
    browser.cleanup()
