"""Headless Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@contextmanager
def chromium_page(*allowed):
    """A page that must raise no error, and ask only for addresses that start as `allowed`."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    faults = []

    def check(route):
        if route.request.url.startswith(allowed):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.route("**/*", check)
        page.on("pageerror", faults.append)
        yield page
        browser.close()
    assert not faults
