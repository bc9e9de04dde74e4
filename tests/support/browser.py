"""The system's Chromium, headless and with no network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextlib.contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, NAMES)), None)
    if path is None:
        raise RuntimeError(
            f"The page's tests need one of {', '.join(NAMES)} on PATH. Install your system's "
            "package, for example with `sudo apt-get install chromium`."
        )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@contextlib.contextmanager
def blank_page(browser, **options):
    """Fails at the end if the page complained, or asked for anything but a file."""
    complaints = []
    viewport = {"width": 1200, "height": 900}
    with browser.new_context(offline=True, viewport=viewport, **options) as context:
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda r: r.url.startswith("file:") or complaints.append(r.url))
        yield page
    assert not complaints, complaints
