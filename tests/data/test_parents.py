"""The parents that heredity finds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import PolynomialFeatures

import mathlib as ml


def create_product_table(names):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((50, 3)), columns=names)
    return table, table.iloc[:, 0] * table.iloc[:, 1] + rng.standard_normal(50)


@pytest.mark.parametrize(
    "names", [["dose mg", "b", "c"], ["b", "dose (mg / kg)", "area m^2"], ["a: b", "a: c", "a*d"]]
)
@pytest.mark.parametrize("prefixed", [False, True])
def test_heredity_polynomial_features_is_invariant_to_names(names, prefixed):
    table, y = create_product_table(names)
    plain = PolynomialFeatures(include_bias=False).set_output(transform="pandas")
    expected = ml.spike_slab(plain.fit_transform(table.to_numpy()), y, heredity=True).pip
    transformer = ColumnTransformer([("poly", plain, names)], verbose_feature_names_out=prefixed)
    features = transformer.set_output(transform="pandas").fit_transform(table)
    assert_allclose(ml.spike_slab(features, y, heredity=True).pip, expected, atol=1e-9)


@pytest.mark.parametrize(
    "product",
    ["I(-a*b)", "I(a * -b)", "I(-(a*b))", "I(a*b / (2*np.pi))", "np.multiply(a, b)", "a.mul(b)"],
)
@pytest.mark.parametrize("prior", [ml.SpikeSlab(), ml.GPrior()])
def test_heredity_rescaled_product_matches_plain_product(product, prior):
    table, y = create_product_table([*"abc"])
    table["y"] = y
    expected = ml.spike_slab("y ~ a + b + c + a:b", table, prior=prior, heredity=True).pip
    fit = ml.spike_slab(f"y ~ a + b + c + {product}", table, prior=prior, heredity=True)
    assert_allclose(fit.pip, expected, atol=1e-9)
