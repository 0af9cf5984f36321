"""Reports and tables, as text, HTML, LaTeX, CSV and pickles."""

import pickle
import subprocess
import sys
from io import StringIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import mathlib as ml

rng = np.random.default_rng(0)
LATEX = {
    "mass_g": r"mass\_g",
    "50% & $#": r"50\% \& \$\#",
    "<b>{x}|": r"\textless{}b\textgreater{}\{x\}\textbar{}",
    "[Na]": "{}[Na]",
    "a^2~\\": r"a\textasciicircum{}2\textasciitilde{}\textbackslash{}",
}
X = pd.DataFrame(rng.normal(size=(30, 5)), columns=list(LATEX))
y = (X.sum(axis=1) + rng.normal(size=30)).rename("<i>y")


def test_report_text_is_aligned_and_matches_summary(fit_function):
    fit = fit_function(X, y)
    header, *rows = repr(fit).split("\n\n")[1].splitlines()
    assert header.split() == fit.summary().columns.tolist()
    assert {len(row) for row in rows} == {len(header)}
    assert max(map(len, repr(fit).splitlines())) <= 80
    for row, (name, values) in zip(rows, fit.summary().iterrows(), strict=True):
        printed = [float(cell) for cell in row.removeprefix(name).split()]
        assert_allclose(
            printed, values, rtol=5e-4, atol=5e-4
        )  # four digits; three decimals for pips


def test_report_wide_characters_and_newlines_stay_aligned():
    fit = ml.ridge(X.iloc[:, :3].set_axis(["体重", "two\nlines", "e\u0301"], axis=1), y)
    table = repr(fit).split("\n\n")[1].replace("体重", "1234").replace("\u0301", "")
    assert len({len(row) for row in table.splitlines()}) == 1


@pytest.mark.slow
def test_report_names_prior_and_method():
    assert "N(0, sigma^2/k)" in repr(ml.ridge(X, y))
    assert "chosen by leave-one-out" in repr(ml.ridge(X, y, k="loo"))
    exact = repr(ml.spike_slab(X, y, prior=ml.GPrior()))
    for value in "GPrior(g=30)", "BetaBinomial(a=1, b=1)", "exact, over all 32 models", "30 used":
        assert value in exact
    assert "sampled (mcmc)" in repr(ml.spike_slab(X, y, prior=ml.GPrior(), method="mcmc", rng=0))


def test_report_large_numbers_have_no_exponent():
    fit = ml.ridge(X, 1e5 * y + 1e6)
    assert "e+" not in repr(fit)
    assert {f"{x:.0f}" for x in [fit.intercept, fit.sigma, *fit.coef]} <= set(repr(fit).split())


def test_report_many_rows_is_truncated():
    fit = ml.ridge(np.random.default_rng(1).normal(size=(30, 100)), y)
    assert len(repr(fit).splitlines()) < 40
    assert "75 more rows" in repr(fit) and "75 more rows" in fit._repr_html_()


def test_report_html_escapes_names(fit_function):
    page = ElementTree.fromstring(fit_function(X, y)._repr_html_())
    assert [cell.text for cell in page.findall(".//tbody/tr/th")] == list(LATEX)
    assert page.find("b").text.endswith("of <i>y")


def test_to_latex_escapes_names(fit_function):
    fit = fit_function(X, y)
    for table in fit.summary(), fit.interval().round(2), fit.sample(2, rng=0).T:
        rows = table.to_latex().split("\\midrule\n")[1].splitlines()[:5]
        assert [row.split(" & ")[0] for row in rows] == list(LATEX.values())


def test_to_latex_escapes_models_and_accepts_pandas_options():
    fit = ml.spike_slab(X, y)
    assert ", ".join(LATEX.values()).replace("{}[", "[") in fit.top_models(1).to_latex()
    options = {"columns": ["mass_g"], "formatters": {"mass_g": lambda value: "cell"}}
    assert " & mass\\_g \\\\\n\\midrule\n0 & cell" in fit.sample(1, rng=0).to_latex(**options)
    assert "mass_g" in fit.summary().to_latex(escape=False)


def test_to_csv_round_trips_names_and_values(fit_function):
    table = fit_function(X.rename(columns={"mass_g": 'a, "b"'}), y).summary()
    loaded = pd.read_csv(StringIO(table.to_csv()), index_col=0)
    assert_frame_equal(loaded, pd.DataFrame(table), rtol=1e-12, atol=0)  # rounding


@pytest.mark.slow
def test_pickled_results_in_subprocess_give_same_tables():
    data = "y ~ g * center(x) + bs(z, df=4)", {"y": y, "x": X.mass_g, "z": X["[Na]"]}
    new = pd.DataFrame(data[1]).assign(g=list("abc") * 10)
    fits = [ml.ridge(data[0], new), ml.spike_slab(data[0], new, prior=ml.ZellnerSiow())]
    fits.append(ml.spike_slab(data[0], new, method="mcmc", tolerance=0.05, rng=0))
    script = (
        "import pickle, sys; fits, path, new = pickle.load(sys.stdin.buffer); "
        "tables = [fit.predict_interval(new) for fit in fits] + [path.coef]; "
        "pickle.dump(tables, sys.stdout.buffer)"
    )
    path = ml.ridge_path(data[0], new)
    payload = pickle.dumps((fits, path, new[:3]))
    run = subprocess.run([sys.executable, "-c", script], input=payload, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    local_tables = [fit.predict_interval(new)[:3] for fit in fits] + [path.coef]
    for expected, actual in zip(local_tables, pickle.loads(run.stdout), strict=True):
        assert_frame_equal(expected, actual, rtol=1e-9)  # rounding


@pytest.mark.parametrize("units", [1e-20, 1, 1e20])
def test_report_intercept_is_zero_only_within_rounding_error(fit_function, units):
    cement = ml.datasets.load("hald")
    centred = cement - cement.mean()
    for intercept in (0, 1e-6):
        report = repr(fit_function("y ~ .", centred.assign(y=units * (centred.y + intercept))))
        printed = report.split("Intercept")[1].split()[0]
        assert float(printed) == pytest.approx(units * intercept, rel=1e-3, abs=0)


def test_report_many_levels_collapses_category_before_omitting_terms(fit_function):
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(size=(240, 2)), columns=["dose", "age"])
    table["site"] = np.resize([f"s{i}" for i in range(40)], 240)
    table["sex"] = rng.choice(["f", "m"], 240)
    table["y"] = np.resize(5 * rng.normal(size=40), 240) + rng.normal(size=240)
    fit = fit_function("y ~ site + sex + dose + age", table)
    page = ElementTree.fromstring(fit._repr_html_())
    labels = {cell.text for cell in page.findall(".//tbody/tr/th")}
    assert labels == {"site (40 levels)", "sex[f]", "sex[m]", "dose", "age"}
    levels = fit.coef.filter(like="site")
    assert f"{levels.min():.3g} to {levels.max():.3g}" in repr(fit)
    assert "40 more rows" in repr(fit)


def test_report_many_collapsed_terms_lists_numeric_terms_first():
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.choice(list("abc"), (200, 30))).add_prefix("g")
    fit = ml.ridge(table.assign(dose=rng.normal(size=200)), rng.normal(size=200))
    assert repr(fit).split("\n\n")[1].splitlines()[1].startswith("dose")
