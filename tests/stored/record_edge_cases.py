"""The edge cases in ``format-1/awkward``, and the objects other than results that users pickle.

Recording needs release 0.1.0, because the parser now rejects some of these terms.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mathlib as ml
from mathlib.estimators import RidgeRegressor, SpikeSlabRegressor

CEMENT = ml.datasets.load("hald")
X, Y = CEMENT.drop(columns="y"), CEMENT["y"]
TABLE = CEMENT.assign(g=list("abcabcabcabca"), one=1.0, w=[0, *range(1, 13)])
WIDE = pd.DataFrame(np.sin(np.arange(72).reshape(6, 12) ** 2)).add_prefix("v")
PRIORS = [
    ml.SpikeSlab(V={"x1": 2.0}, c=0.1, noise=ml.InverseGamma(2, 5)),
    ml.GPrior(9),
    ml.HyperG(4),
    ml.ZellnerSiow(),
    ml.BetaBinomial(1, 3),
]


def fit_results():
    yield "splines", ml.ridge("y ~ cr(x1, df=3) + cc(x2, df=3)", TABLE, k=1)
    rejected_formula = "y ~ x1*x1 + C(g, Treatment('b')) + x2.fillna(0) + I((x3 > 8) ^ (x4 > 30))"
    yield "refused", ml.ridge(rejected_formula, TABLE, k=1)
    yield "infinite-k", ml.ridge(X, Y, k=np.inf, prior_mean=1)
    yield "constant", ml.spike_slab("y ~ x1 + one + g", TABLE, prior=ml.GPrior(), weights="w")
    prior = ml.SpikeSlab(V=[4, 3, 2, 1], c=[0, 0.1, 0.01, 0], noise=6.0)
    yield "unscaled", ml.spike_slab(X, Y, prior=prior, intercept=False, standardize=False)
    yield "wide", ml.spike_slab(WIDE, Y[:6], method="mcmc", max_sweeps=32, rng=0)


def extract_outputs(name, result):
    new_rows = WIDE if name == "wide" else TABLE
    outputs = {
        "report": repr(result),
        "summary": result.summary(),
        "predict": result.predict(new_rows),
    }
    outputs |= {
        "mean": result.predict_interval(new_rows, of="mean"),
        "sample": result.sample(3, rng=0),
    }
    return {key: np.asarray(value).tolist() for key, value in outputs.items()}


def create_collection():
    pipeline = make_pipeline(StandardScaler(), SpikeSlabRegressor())
    search = GridSearchCV(pipeline, {"spikeslabregressor__prior": [ml.GPrior(9)]}, cv=2).fit(X, Y)
    fit = ml.ridge(X, Y, k=2)
    return {
        "priors": PRIORS,
        "twice": [fit, fit],
        "table": fit.summary(),
        "cells": pd.DataFrame({"fit": [fit]}),
        "unfitted": RidgeRegressor(k=3),
        "search": search.best_estimator_,
        "settings": search.cv_results_["params"],
        "predicted": search.predict(X).tolist(),
    }


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir()
    lines = []
    for protocol, (name, result) in enumerate(fit_results()):  # one in each of the six protocols
        (output_directory / f"{name}.pickle").write_bytes(pickle.dumps(result, protocol))
        lines.append(f"{json.dumps(name)}: {json.dumps(extract_outputs(name, result))}")
    (output_directory / "numbers.json").write_text(
        "{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8"
    )
    (output_directory / "collection.pickle").write_bytes(pickle.dumps(create_collection()))
