"""Launch Chromium, Firefox or WebKit from PATH, behind one interface.

Each ``open_*`` context manager loads ``url`` and yields ``evaluate(function, argument)``, which
calls the source text of an async JavaScript function in that page and returns its result.
"""

import json
import os
import shutil
import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

import psutil
import pytest
import requests
from playwright.sync_api import sync_playwright
from requests.adapters import HTTPAdapter, Retry
from websocket import create_connection

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
LOOPBACK_ONLY_FLAG = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
# Firefox's equivalent: its background services cannot resolve a host or use a proxy.
FIREFOX_PREFERENCES = 'user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);'
TIMEOUT_SECONDS = 300


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("REQUIRE_SITE_TESTS") else pytest.skip)(reason)


def find_executable(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    return path or skip_or_fail(f"Install one of these executables on PATH: {', '.join(names)}.")


def launch_chromium(playwright):
    path = os.environ.get("CHROMIUM") or find_executable(*CHROMIUM_NAMES)
    return playwright.chromium.launch(executable_path=path, args=[LOOPBACK_ONLY_FLAG])


@contextmanager
def start_process(*command, **options):
    """Run ``command`` and, on exit, terminate it and its descendants."""
    with psutil.Popen(command, **options) as process:
        try:
            yield process
        finally:
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.terminate()


@contextmanager
def open_chromium(url):
    with sync_playwright() as playwright, launch_chromium(playwright) as browser:
        page = browser.new_page()
        page.goto(url)
        yield page.evaluate


@contextmanager
def open_firefox(url):
    """Use WebDriver BiDi, which Firefox implements without a separate driver."""
    command = [find_executable("firefox-esr", "firefox"), "--headless", "--remote-debugging-port=0"]

    def send(method, **params):
        connection.send(json.dumps({"id": 0, "method": method, "params": params}))
        response = json.loads(connection.recv())
        assert response["type"] == "success", response
        return response["result"]

    def evaluate(function, argument):
        # A JSON string avoids decoding BiDi's own serialization of objects.
        call = f"const run = {function}\nrun({json.dumps(argument)}).then(JSON.stringify);"
        response = send("script.evaluate", expression=f"{{{call}}}", target=tab, awaitPromise=True)
        assert response["type"] == "success", response
        return json.loads(response["result"]["value"])

    with ExitStack() as stack:
        profile = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        Path(profile, "user.js").write_text(FIREFOX_PREFERENCES, encoding="utf-8")
        process = stack.enter_context(
            start_process(*command, "--profile", profile, stderr=PIPE, text=True)
        )
        endpoint = next(line.split()[-1] for line in process.stderr if "BiDi listening" in line)
        connection = create_connection(f"{endpoint}/session", TIMEOUT_SECONDS, suppress_origin=True)
        stack.callback(connection.close)
        send("session.new", capabilities={})
        tab = {"context": send("browsingContext.create", type="tab")["context"]}
        send("browsingContext.navigate", url=url, wait="complete", **tab)
        yield evaluate


@contextmanager
def open_webkit(url):
    """Use the W3C WebDriver protocol, because Playwright cannot drive an unpatched WebKit."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [find_executable("xvfb-run"), "-a", find_executable("WebKitWebDriver")]

    def post(path, **body):
        response = client.post(f"http://127.0.0.1:{port}/{path}", json=body)
        assert response.ok, response.text
        return response.json()["value"]

    def evaluate(function, argument):
        script = f"const run = {function}\nreturn run(...arguments);"
        return post(f"{session}/execute/sync", script=script, args=[argument])

    with start_process(*command, f"--port={port}"), requests.Session() as client:
        client.trust_env = False  # no proxy for the loopback address
        # Connections are refused until the driver has started.
        client.mount("http://", HTTPAdapter(max_retries=Retry(connect=9, backoff_factor=0.1)))
        capabilities = {"alwaysMatch": {"timeouts": {"script": 1000 * TIMEOUT_SECONDS}}}
        session = "session/" + post("session", capabilities=capabilities)["sessionId"]
        post(f"{session}/url", url=url)
        yield evaluate
