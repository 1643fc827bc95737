"""Chromium tabs for the dashboard's tests, each with a profile of its own, as if for another person."""

import contextlib
import re
import shutil

import pytest
from dashboard import invented
from playwright import sync_api

expect = sync_api.expect
expect.set_options(timeout=30_000)


@pytest.fixture(name="browser", scope="module")
def chromium_browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed; tests/install.sh installs it")
    with (
        sync_api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=invented.CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@contextlib.contextmanager
def tab(browser, base, **options):
    """No script may crash, and no request may leave loopback."""
    with browser.new_context(base_url=base, **options) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda sent: re.match(r"https?://127\.0\.0\.1:", sent.url) or problems.append(sent.url))
        yield page
    assert problems == []


@pytest.fixture(name="page")
def signed_in_page(browser, server):
    with tab(browser, server.base) as page:
        page.goto(server.url)
        yield page


def refresh(page):
    """Has the page refresh itself now, as its timer would, and waits for that."""
    page.evaluate("""() => new Promise((done) => {
        document.addEventListener("page:updated", () => done(), {once: true});
        document.dispatchEvent(new Event("visibilitychange"));
    })""")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)
