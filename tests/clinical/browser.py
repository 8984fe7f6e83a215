"""A real Chromium that can reach only loopback."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit


@contextmanager
def browser_page():
    """Yield a page, and the list of every address that it asks for. Those off this host are not fetched."""
    from playwright.sync_api import sync_playwright

    asked = []

    def route(call):
        asked.append(call.request.url)
        call.continue_() if urlsplit(call.request.url).hostname == "127.0.0.1" else call.abort()

    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(120_000)
        page.route("**/*", route)
        yield page, asked
        browser.close()
