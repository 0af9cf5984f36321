"""Run MathJax in a Node.js subprocess. mathjax/typeset.js is the other end of the pipe."""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

from sphinx.errors import SphinxError

MATHJAX_DIRECTORY = Path(__file__).parent / "mathjax"
FONT_DIRECTORY = MATHJAX_DIRECTORY / "node_modules/@mathjax/mathjax-newcm-font/chtml/woff2"


def install_mathjax() -> None:
    """Run ``npm ci``, unless the stamp file shows that the current lock is installed."""
    npm = shutil.which("npm")
    if not npm:
        raise SphinxError("The site's maths is typeset with Node.js 26 and npm. Install them.")
    stamp = MATHJAX_DIRECTORY / "node_modules/installed"
    lock = (MATHJAX_DIRECTORY / "package-lock.json").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != lock:
        options = ["--engine-strict", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([npm, "ci", *options], cwd=MATHJAX_DIRECTORY, check=True)
        stamp.write_bytes(lock)


@cache
def typeset_tex(tex: str) -> str:
    """Return HTML without line breaks, with MathML for screen readers.

    Raises ValueError if MathJax cannot parse ``tex``.
    """
    return _send_request(tex=tex)


def get_stylesheet() -> str:
    """Return the CSS for the symbols that have been typeset so far."""
    return _send_request()


def _send_request(**request: str) -> str:
    process = _get_process()
    assert process.stdout is not None
    print(json.dumps(request), file=process.stdin, flush=True)
    response = json.loads(process.stdout.readline())
    if "error" in response:
        raise ValueError(response["error"])
    return response["text"]


@cache
def _get_process() -> subprocess.Popen[str]:
    """Start the subprocess on first use. It exits with the build, when its stdin closes."""
    command = ["node", str(MATHJAX_DIRECTORY / "typeset.js")]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8")
