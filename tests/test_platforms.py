"""The code paths of Windows, Intel Macs and Windows on Arm, forced on any platform."""

import _thread
import asyncio
import json
import shutil
import signal
import subprocess
import sys
import threading
import tomllib

import numpy as np
import pytest
import zmq.asyncio
from packaging.requirements import Requirement
from support import REPOSITORY_ROOT

import mathlib as ml
from _ext.mathjax_client import MATHJAX_DIRECTORY, install_mathjax
from mathlib._parallel import map_in_threads
from mathlib.selection import enumeration

PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DEPENDENCIES = {item.name: item for item in map(Requirement, PROJECT["dependencies"])}
LOCK = list(map(Requirement, (REPOSITORY_ROOT / "requirements.txt").read_text().splitlines()))
HAS_NUMBA_WHEEL = {
    ("linux", "x86_64"): True,
    ("linux", "aarch64"): True,
    ("darwin", "arm64"): True,
    ("win32", "AMD64"): True,
    ("darwin", "x86_64"): False,
    ("win32", "ARM64"): False,
}
HALD = ml.datasets.load("hald")
TIMEOUT_SECONDS = 30  # only a failing test waits this long
BLOCK_NUMBA = "import sys; sys.modules['numba'] = None\n"


@pytest.fixture
def without_numba(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)


def run_without_numba(code):
    command = [sys.executable, "-X", "utf8", "-c", BLOCK_NUMBA + code]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize(("platform", "machine"), HAS_NUMBA_WHEEL)
def test_requirements_include_numba_only_where_it_has_a_wheel(platform, machine):
    environment = {"sys_platform": platform, "platform_machine": machine}
    locked = [pin.name for pin in LOCK if not pin.marker or pin.marker.evaluate(environment)]
    expected = HAS_NUMBA_WHEEL[platform, machine]
    assert DEPENDENCIES["numba"].marker.evaluate(environment) == expected
    for name in ("numba", "llvmlite", "turbohtml"):
        assert (name in locked) == expected
    assert len(set(locked)) == len(locked)


def test_wrapt_requirement_excludes_prereleases_after_the_locked_version():
    [[pin]] = [item.specifier for item in LOCK if item.name == "wrapt"]
    major, minor, patch = map(int, pin.version.split("."))
    versions = [pin.version, f"{major}.{minor}.{patch + 1}rc1", f"{major}.{minor + 1}.0.dev1"]
    assert list(DEPENDENCIES["wrapt"].specifier.filter(versions, prereleases=True)) == [pin.version]


def test_auto_method_without_numba_enumerates_beyond_the_usual_limit(without_numba, monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_AUTO_COST", 0)
    assert ml.spike_slab("y ~ .", HALD).method == "exact"


@pytest.mark.parametrize("method", ["auto", "mcmc", "gibbs"])
def test_sampling_without_numba_raises_module_not_found(without_numba, method):
    data = np.random.default_rng(0).normal(size=(60, 41))
    with pytest.raises(ModuleNotFoundError, match='method="exact"') as caught:
        ml.spike_slab(data[:, 1:], data[:, 0], prior=ml.SpikeSlab(V=1, c=0.1), method=method)
    assert caught.value.name == "numba"


@pytest.mark.slow
def test_saved_sampled_results_without_numba_load_and_print():
    paths = [
        REPOSITORY_ROOT / f"tests/stored/format-2/{name}.pickle"
        for name in ("mcmc-default", "gibbs")
    ]
    output = run_without_numba(f"""
import mathlib as ml
for path in {list(map(str, paths))}:
    fit = ml.load(path)
    repr(fit), fit.summary(), fit.top_models(), fit.residuals()
    print(fit.pip.tolist())
""")
    assert list(map(json.loads, output.splitlines())) == [ml.load(p).pip.tolist() for p in paths]


@pytest.mark.slow
def test_pytest_without_numba_skips_only_what_samples():
    arguments = ["README.md", "mathlib/selection/mcmc", "tests/selection/mcmc/test_geweke.py"]
    output = run_without_numba(f"import pytest; sys.exit(pytest.main({arguments}))")
    assert "numba is not installed" in output
    assert "1 passed" in output


def test_in_threads_on_interrupt_main_raises_before_the_job_ends():
    released, finished = threading.Event(), threading.Event()

    def run_job(_):
        released.wait(0.3)  # so that the main thread is already blocked
        _thread.interrupt_main()
        released.wait(TIMEOUT_SECONDS)
        finished.set()

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            map_in_threads(run_job, [0])
        assert not finished.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, previous_handler)


def test_warning_filters_allow_pyzmq_on_a_proactor_event_loop(monkeypatch):
    async def receive_message():
        loop_class = type(asyncio.get_running_loop())
        monkeypatch.setattr(asyncio, "ProactorEventLoop", loop_class, raising=False)
        monkeypatch.setattr(zmq.asyncio, "_get_selector", zmq.asyncio._get_selector_windows)
        with (
            zmq.asyncio.Context() as context,
            context.socket(zmq.PAIR) as sender,
            context.socket(zmq.PAIR) as receiver,
        ):
            receiver.bind("inproc://test")
            sender.connect("inproc://test")
            pending = receiver.recv()  # before the send, so that it needs the selector
            await sender.send(b"message")
            return await pending

    assert asyncio.run(receive_message()) == b"message"


# On Windows, import() rejects an absolute path, and require() accepts it.
REJECT_PATH_IMPORTS = """
import { registerHooks } from "node:module";
import { isAbsolute } from "node:path";
registerHooks({
  resolve(specifier, context, next) {
    if (isAbsolute(specifier) && [...context.conditions].includes("import"))
      throw new Error(`ERR_UNSUPPORTED_ESM_URL_SCHEME: ${specifier}`);
    return next(specifier, context);
  },
});
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm")
def test_mathjax_never_imports_an_absolute_path(tmp_path):
    install_mathjax()
    hook = tmp_path / "hook.mjs"
    hook.write_text(REJECT_PATH_IMPORTS)
    # These commands load an extension and two font files on demand.
    request = json.dumps({"tex": r"\boldsymbol{\beta} \in \mathbb{R}, \mathcal{N}"})
    command = ["node", "--import", hook.as_uri(), MATHJAX_DIRECTORY / "typeset.js"]
    response = json.loads(subprocess.check_output(command, input=request, encoding="utf-8"))
    assert "<mjx-container" in response.get("text", ""), response
