"""The results in ``format-2/extended``: every stored class, column type and formula feature.

The files were written by release 0.2.0 with ``python tests/stored/record_extended.py DIRECTORY``.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mathlib as ml
from mathlib.estimators import RidgeRegressor, SpikeSlabRegressor

ROW = np.arange(24)
TABLE = pd.DataFrame(
    {
        "x": ROW / 4 + 10,
        "z": np.cos(ROW**2),
        "one": 1.0,
        "flag": ROW % 5 == 0,
        "dose": np.float32(ROW % 4 + 1) / 10,
        "code": ROW % 4,
        "g": np.repeat(["a", "b"], 12),
        "nested": np.repeat(["p", "q", "r", "s"], 6),
        "grade": pd.Categorical.from_codes(ROW % 3, ["low", "medium", "high"], ordered=True),
        "time": pd.date_range("2024-01-01", periods=24, freq="7h", tz="Europe/Berlin"),
        "w": ROW % 5,
        "y": ROW**2 / 50 + ROW % 3 + np.sin(ROW**2),
    },
    index=pd.period_range("2020-01", periods=24, freq="M"),
)
WIDE = pd.DataFrame(np.sin(np.arange(24 * 300).reshape(24, 300) ** 2)).add_prefix("v")
PRIORS = [
    ml.SpikeSlab(),
    ml.SpikeSlab.from_effects(negligible=0.1, plausible=3),
    ml.SpikeSlab(V={"x": 2.0}, c=0.1, noise=ml.InverseGamma(2, 5)),
    ml.GPrior(9),
    ml.HyperG(4),
    ml.ZellnerSiow(),
    ml.BetaBinomial(1, 3),
]
SAMPLED = {"method": "mcmc", "tolerance": 0.05, "rng": 0}


def fit_results():
    """Yield the name and the result of each call."""
    yield "powers", ml.ridge("y ~ x * z + I(x**2)", TABLE)
    yield "powers-selection", ml.spike_slab("y ~ x * g + I(x**2)", TABLE, heredity=True)
    yield "nested", ml.ridge("y ~ g / nested + g / x", TABLE)
    yield "dates", ml.ridge("y ~ time.dt.hour + C(time.dt.dayofweek > 2)", TABLE, k=1)
    yield "ordered", ml.ridge("y ~ I(grade >= 'medium') + flag + C(code)", TABLE, k=0)
    yield "mapped", ml.ridge("y ~ grade.map({'low': 1, 'medium': 2, 'high': 4})", TABLE, k=1)
    yield "float32", ml.ridge("y ~ I(dose > 0.2) + I(code**5)", TABLE, k="gcv")
    yield "splines", ml.ridge("y ~ cr(x, df=4) + cc(z, df=4)", TABLE, k="evidence")
    yield "no-intercept", ml.ridge("y ~ 0 + g + x", TABLE, weights="w")
    yield "polars", ml.ridge("y ~ x + g", pl.from_pandas(TABLE[["y", "x", "g"]]), k=1)
    yield "frame", ml.ridge(TABLE[["x", "g", "flag"]], TABLE["y"], k=np.inf, prior_mean={"x": 1})
    yield "all-unshrunk", ml.spike_slab("y ~ x + z", TABLE, unshrunk=["x", "z"])
    yield "path-unshrunk", ml.ridge_path("y ~ x + z + g", TABLE, [0.1, 5], unshrunk=["g"])
    yield "constant", ml.spike_slab("y ~ x + one + g", TABLE, prior=ml.GPrior(), weights="w")
    yield "known-noise", ml.spike_slab("y ~ x + z + grade", TABLE, prior=ml.SpikeSlab(noise=0.5))
    options = {"unshrunk": ["g"], "always": ["z"], "heredity": True}
    yield "mcmc-options", ml.spike_slab("y ~ x * z + g + grade", TABLE, **options, **SAMPLED)
    response = 4 * WIDE["v7"] + TABLE["z"].to_numpy() / 4
    yield "wide", ml.spike_slab(WIDE, response, **SAMPLED)
    yield "wide-g", ml.spike_slab(WIDE, response, prior=ml.GPrior(), inclusion=0.005, **SAMPLED)
    yield "wide-unconverged", ml.spike_slab(WIDE, response, max_sweeps=32, rng=0)


def extract_outputs(name, result):
    """Return the numbers that describe the posterior of ``result``, as nested lists."""
    outputs = {"summary": result.summary(), "coef": result.coef}
    if isinstance(result, ml.Fit):
        new_rows = (WIDE if name.startswith("wide") else TABLE).iloc[::5]
        outputs |= {"labels": list(result.coef.index), "intercept": result.intercept}
        outputs |= {"sigma": result.sigma, "predict": result.predict(new_rows)}
        outputs["mean_interval"] = result.predict_interval(new_rows, of="mean")
        outputs["fitted"] = result.residuals()["fitted"]
    if isinstance(result, ml.RidgeFit):
        outputs |= {"elpd": result.elpd, "log_evidence": result.log_evidence}
    if isinstance(result, ml.Selection):
        outputs |= {"pip": result.pip, "converged": result.converged}
    return {key: np.asarray(value).tolist() for key, value in outputs.items()}


def create_collection():
    """Return the objects other than results that users pickle."""
    X, y = TABLE[["x", "z"]], TABLE["y"]
    pipeline = make_pipeline(StandardScaler(), SpikeSlabRegressor(ml.GPrior(9))).fit(X, y)
    return {
        "priors": PRIORS,
        "table": ml.ridge(X, y, k=2).summary(),
        "unfitted": RidgeRegressor(k=3, unshrunk=["x"]),
        "constant": RidgeRegressor().fit(X[:1], y[:1]),
        "pipeline": pipeline,
        "predicted": pipeline.predict(X).tolist(),
    }


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir()
    lines = []
    for name, result in fit_results():
        (output_directory / f"{name}.pickle").write_bytes(pickle.dumps(result))
        lines.append(f"{json.dumps(name)}: {json.dumps(extract_outputs(name, result))}")
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    (output_directory / "numbers.json").write_text(text, encoding="utf-8")
    (output_directory / "collection.pickle").write_bytes(pickle.dumps(create_collection()))
