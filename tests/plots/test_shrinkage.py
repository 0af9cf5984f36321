"""The values in the plots of a ridge path."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plots.support import X, Y, get_lines_by_label

import mathlib as ml
from mathlib import plots


def get_marked_k(ax):
    (line,) = [line for line in ax.lines if "$k$ =" in line.get_label()]
    assert line.get_label() in [text.get_text() for text in ax.get_legend().texts]
    return line.get_xdata()[0]


@pytest.mark.parametrize("per_sd", [True, False])
def test_ridge_trace_sorts_k_and_omits_zero(per_sd):
    ax = plots.ridge_trace(ml.ridge_path(X, Y, [10, 0, 0.1, 1]), per_sd=per_sd)
    assert ("per sd" in ax.get_ylabel()) == per_sd
    for name in X:
        ks, slopes = get_lines_by_label(ax)[name]
        assert list(ks) == [0.1, 1, 10]
        expected = np.array([ml.ridge(X, Y, k=k).coef[name] for k in ks])
        assert_allclose(slopes, expected * (X[name].std() if per_sd else 1))


def test_criteria_marks_minimum_of_each_loss():
    path = ml.ridge_path(X, Y)
    ax = plots.criteria(path)
    lines = [*ax.lines[:2], *ax.figure.axes[1].lines]
    for line, score in zip(lines, [path.loo, path.gcv, -path.log_evidence], strict=True):
        assert_allclose(line.get_ydata(), score)
        assert line.get_xdata()[line.get_markevery()[0]] == score.idxmin()


def test_ridge_trace_single_grey_curve_is_labelled_by_name():
    eight_columns = pd.concat([X, X.add_suffix(" squared") ** 2], axis=1)
    assert set(eight_columns) <= set(
        get_lines_by_label(plots.ridge_trace(ml.ridge_path(eight_columns, Y)))
    )


@pytest.mark.slow
@pytest.mark.parametrize("plot", [plots.ridge_trace, plots.criteria])
def test_path_plot_marks_chosen_k(plot):
    path = ml.ridge_path(X, Y, [0.01, 1, 100])
    by_loo = ml.ridge(X, Y, k="loo")
    assert get_marked_k(plot(path)) == pytest.approx(ml.ridge(X, Y).k)
    assert get_marked_k(plot(path, k=by_loo)) == by_loo.k
    assert get_marked_k(plot(path, k=0)) == 0.01
