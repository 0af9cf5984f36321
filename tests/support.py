"""Paths and simulated data that tests in several directories share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

REPOSITORY_ROOT = Path(__file__).parents[1]
SMALL_TABLE = pd.DataFrame(
    {
        "y": [2, 3, 5, 4, 9, 11, 17, 20],
        "x": range(1, 9),
        "z": [1, 0, 0, 1, 1, 0, 1, 0],
        "g": list("aabbccab"),
    }
)


def read_markdown(page):
    """Return the text of a Markdown page, or the joined Markdown cells of a notebook."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".md":
        return text
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
    return "\n\n".join("".join(cell["source"]) for cell in cells)


def simulate_spectra(seed, noise):
    """18 neighbouring wavelengths. At a noise of 1e-6, a g-prior rules many subsets out."""
    rng = np.random.default_rng(seed)
    peaks = np.exp(-((np.linspace(0, 1, 18) - np.linspace(0, 1, 12)[:, None]) ** 2) / 0.1)
    amounts = rng.normal(size=(150, 12))
    X = amounts @ peaks + noise * rng.normal(size=(150, 18))
    return pd.DataFrame(X), amounts[:, [3, 5, 8]] @ [1, -1, 1] + 0.3 * rng.normal(size=150)
