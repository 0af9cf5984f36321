"""A user's names stay text in reports, tables and plots."""

import unicodedata

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import mathlib as ml
from mathlib.core.summary import escape_control_characters

matplotlib.use("Agg")
NAME = "\x1b[2J\x00\x9b\u202e$^$"
ESCAPED_NAME = r"\x1b[2J\x00\x9b\u202e$^$"
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(30, 2)), [f"{NAME}{i}" for i in range(30)], [NAME, "b"])
y = (3 * X[NAME] + rng.normal(size=30)).rename(NAME)
y.iloc[0] += 20  # so that the report names a row
RIDGE, PATH, SELECTION = ml.ridge(X, y), ml.ridge_path(X, y), ml.spike_slab(X, y)
TABLES = {
    "summary": RIDGE.summary,
    "residuals": RIDGE.residuals,
    "path": lambda: PATH.coef,
    "top_models": SELECTION.top_models,
    "compare": lambda: ml.compare({NAME: RIDGE, "b": SELECTION}),
}
PLOTS = {
    "coefficients": lambda: ml.plots.coefficients(RIDGE),
    "residuals": lambda: ml.plots.residuals(RIDGE),
    "replicates": lambda: ml.plots.replicates(RIDGE, rng=0),
    "ridge_trace": lambda: ml.plots.ridge_trace(PATH),
    "criteria": lambda: ml.plots.criteria(PATH),
    "pips": lambda: ml.plots.pips(SELECTION),
    "pips_unsorted": lambda: ml.plots.pips(SELECTION, most=1, sort=False),
    "models": lambda: ml.plots.models(SELECTION),
    "prior_and_posterior": lambda: ml.plots.prior_and_posterior(SELECTION, NAME),
    "sensitivity_setting": lambda: ml.plots.sensitivity({1: SELECTION}, NAME, names=["b"]),
    "sensitivity_keys": lambda: ml.plots.sensitivity({NAME: SELECTION}, names=["b"]),
}


def assert_escaped(text):
    assert "x1b[2J" in text
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(NAME, ESCAPED_NAME), ("a\tb\r\n", "a\\tb\\r\n"), ("\ud800", r"\ud800"), (3, "3")],
)
def test_escape_control_characters_writes_python_escapes(text, expected):
    assert escape_control_characters(text) == expected


def test_escape_control_characters_preserves_other_scripts():
    text = "größe 体重 β می\u200cخواهم"
    assert escape_control_characters(text) == text


@pytest.mark.parametrize("fit", [RIDGE, SELECTION], ids=["ridge", "selection"])
def test_report_escapes_control_characters(fit):
    assert_escaped(str(fit))
    assert_escaped(fit._repr_html_())
    assert fit.coef.index[0] == NAME


@pytest.mark.parametrize("method", ["__str__", "_repr_html_", "to_latex"])
@pytest.mark.parametrize("table", TABLES)
def test_table_escapes_control_characters(table, method):
    assert_escaped(getattr(TABLES[table](), method)())


@pytest.mark.slow
@pytest.mark.filterwarnings("error")  # Matplotlib warns of a character that has no glyph
@pytest.mark.parametrize("plot", PLOTS)
def test_plot_escapes_control_characters_and_mathtext(plot):
    figure = PLOTS[plot]().figure
    figure.canvas.draw()
    text = "".join(label.get_text() for label in figure.findobj(Text)).replace("\n", "")
    plt.close(figure)
    assert_escaped(text)
    assert ESCAPED_NAME.replace("$", r"\$") in text
