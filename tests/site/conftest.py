"""Fixtures that serve the built site on the loopback interface, and open it in Chromium."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsers import launch_chromium, skip_or_fail
from playwright.sync_api import sync_playwright
from support import REPOSITORY_ROOT


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def site_directory():
    directory = REPOSITORY_ROOT / "_build/html"
    source_mtime = max(
        path.stat().st_mtime for path in (REPOSITORY_ROOT / "chapters").glob("[!.]*")
    )
    if (
        not (directory / "index.html").exists()
        or (directory / "index.html").stat().st_mtime < source_mtime
    ):
        skip_or_fail("The book is not built, or is out of date: run `python run.py book` first.")
    return directory


@pytest.fixture(scope="session")
def site_url(site_directory):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(QuietHandler, directory=site_directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def open_page(site_url):
    """Yield a function that opens a path of the site, and returns the page and its error list.

    The list accumulates script errors, failed requests and requests to other hosts.
    """

    def open_page(path):
        page, errors = context.new_page(), []

        def record_external_request(request):
            if not request.url.startswith(site_url):
                errors.append(f"external request: {request.url}")

        page.on("request", record_external_request)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("response", lambda response: response.status >= 400 and errors.append(response.url))
        page.goto(site_url + path)
        page.evaluate("document.fonts.ready")
        return page, errors

    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        yield open_page
        browser.close()
