"""Read NIST's certified linear regressions, which the project does not distribute.

They are the Statistical Reference Datasets for linear least squares. Debian's package gretl-data
installs them; a copy elsewhere is named by the environment variable NIST_DIR.
"""

import os
import re
from pathlib import Path

import numpy as np

DIRECTORY = Path(os.environ.get("NIST_DIR", "/usr/share/gretl/data/nist"))
NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NAMES += [f"Wampler{i}" for i in range(1, 6)]
MISSING_FILES_MESSAGE = (
    "NIST's files were not found: install gretl-data, or set NIST_DIR to their directory"
)


def load_dataset(name):
    """Return X, y, whether there is an intercept, and the certified estimates and their errors."""
    lines = (DIRECTORY / f"{name}.dat").read_text().splitlines()
    certified = [line.split() for line in lines[:60] if re.match(r"\s*B\d+\s", line)]
    estimates, errors = np.array([row[1:] for row in certified], dtype=float).T
    data, intercept = np.loadtxt(lines[60:]), certified[0][0] == "B0"
    X = data[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(estimates) - intercept + 1)
    return X, data[:, 0], intercept, estimates, errors


def count_correct_digits(actual, certified):
    """Return the correct digits of the worst value, out of the 15 that are certified."""
    error = np.abs(actual - certified) / np.where(certified == 0, 1, np.abs(certified))
    return float(-np.log10(max(error.max(), 1e-15)))
