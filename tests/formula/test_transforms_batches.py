"""A row's prediction does not depend on the other rows in its batch."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose


@pytest.mark.parametrize(
    "terms",
    [
        "I(x.astype(str) == '3')",
        "I((x + 1).astype(str).str.len() * z)",
        "I(x.astype(str) + z.astype(str) == '31')",
        "C(np.minimum(x, 2).astype(str).str.len() > 1) + z",
        "z * x.astype(str).str.len()",
    ],
)
def test_predict_fraction_in_integer_column_keeps_other_rows(fit_function, terms):
    table = pd.DataFrame({"x": np.resize([-1, 2, 3, 10, 3], 30), "z": np.resize([1, 2, 4], 30)})
    table["y"] = 3 * (table.x == 3) + np.random.default_rng(0).standard_normal(30)
    fit = fit_function(f"y ~ {terms}", table)
    rows = [{"x": 3, "z": 1}, {"x": 2.5, "z": 1}, {"x": 3, "z": 1.5}, {"x": 10, "z": 2}]
    expected = [fit.predict(row).item() for row in rows]
    assert_allclose(fit.predict(pd.DataFrame(rows, index=[7, 7, 0, 1])), expected, rtol=1e-12)
