import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a report. It must raise no error, and ask the network for nothing."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on(
        "request", lambda request: request.url.startswith("http") and trouble.append(request.url)
    )

    def open_file(path):
        page.goto(path.as_uri())
        page.wait_for_selector("#readings b", timeout=10_000)
        return page

    yield open_file
    page.close()
    assert not trouble


@pytest.fixture
def show(visit, tmp_path):
    def write_and_open(result, images=None, **settings):
        result.report(tmp_path / "report.html", images, **settings)
        return visit(tmp_path / "report.html")

    return write_and_open
