"""Settings for every test and notebook."""

import os
import sys
from importlib.util import find_spec

import pytest

collect_ignore = ["notebooks"]  # the user's copies of the chapters
os.environ["TQDM_DISABLE"] = "1"  # a progress bar would become part of a notebook cell's output

PLATFORM_DEPENDENT_PACKAGES = ("numba", "pyarrow")  # see their markers in pyproject.toml


def skip_if_package_is_missing(report, error):
    """Turn a failure into a skip, if ``error`` names a package that this platform lacks."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__  # pytest wraps an ImportError during collection
    if error and error.name in PLATFORM_DEPENDENT_PACKAGES and not find_spec(error.name):
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 0, f"{error.name} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    excinfo = report.call.excinfo
    if excinfo:  # --import-mode=importlib keeps the partial module, which hides the real error
        module_name = collector.nodeid.removesuffix(".py").replace("/", ".")
        sys.modules.pop(module_name, None)
    return skip_if_package_is_missing(report, excinfo and excinfo.value)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    return skip_if_package_is_missing((yield), call.excinfo and call.excinfo.value)
