"""A real browser, with the network off: Chromium, or with REPORT_BROWSER=firefox-esr Firefox."""

import os
import shutil

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    api, name = pytest.importorskip("playwright.sync_api"), os.environ.get("REPORT_BROWSER", "chromium")
    if (program := shutil.which(name)) is None:
        pytest.skip(f"needs {name}")
    with api.sync_playwright() as playwright:
        options = {"executable_path": program, "downloads_path": downloads}
        if name == "chromium":
            yield playwright.chromium.launch(args=QUIET, chromium_sandbox=os.geteuid() != 0, **options)
        else:
            yield playwright.firefox.launch(channel="moz-firefox", **options)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result, which is saved first, or a folder."""
    page, faults = browser.new_page(offline=True, viewport={"width": 1300, "height": 900}), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url),
    )

    def open_report(result):
        if hasattr(result, "save"):
            result.save(tmp_path / "result")
            result = tmp_path / "result"
        page.goto((result / "report.html").as_uri())
        page.evaluate("async () => { window.view = await started; }")
        return page

    yield open_report
    page.context.close()
    assert not faults
