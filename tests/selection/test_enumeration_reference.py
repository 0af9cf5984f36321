"""Spike-and-slab on the US crime data, against the saved answers of BAS, BMS and JAGS."""

import numpy as np
import pandas as pd
import pytest
from support import REPOSITORY_ROOT

import mathlib as ml

REFERENCE_DIRECTORY = REPOSITORY_ROOT / "tests/reference"
EXACT_TOLERANCE = 1e-6  # the accuracy of method="exact"
SETTINGS = {
    "gn_uniform": {"prior": ml.GPrior(47), "inclusion": 0.5},
    "gn_betabinomial": {"prior": ml.GPrior(47), "inclusion": ml.BetaBinomial(1, 1)},
    "hyperg3_uniform": {"prior": ml.HyperG(3), "inclusion": 0.5},
    "jzs_uniform": {"prior": ml.ZellnerSiow(), "inclusion": 0.5},
}
CRIME = ml.datasets.load("uscrime")
LOGGED = CRIME.apply(lambda column: column if column.name == "So" else np.log(column))
X, Y = LOGGED.drop(columns="y"), LOGGED.y


def list_files(pattern):
    return sorted(path.name for path in REFERENCE_DIRECTORY.glob(pattern))


def fit_reference_prior(file):
    """Fit with the prior that the file's name specifies."""
    return ml.spike_slab(X, Y, method="exact", **SETTINGS["_".join(file.split("_")[2:4])])


@pytest.mark.parametrize("file", list_files("uscrime_b*_coef.csv"))
def test_enumeration_pips_and_means_match_bas_and_bms(file):
    fit, expected = (
        fit_reference_prior(file),
        pd.read_csv(REFERENCE_DIRECTORY / file, index_col="term").loc[X.columns],
    )
    assert fit.pip.to_dict() == pytest.approx(expected["pip"].to_dict(), abs=EXACT_TOLERANCE)
    assert fit.coef.to_dict() == pytest.approx(expected["mean"].to_dict(), rel=EXACT_TOLERANCE)


@pytest.mark.parametrize("file", list_files("uscrime_bms_*_coef.csv"))
def test_enumeration_sds_match_bms(file):
    expected = pd.read_csv(REFERENCE_DIRECTORY / file, index_col="term")
    assert fit_reference_prior(file).sd.to_dict() == pytest.approx(
        expected["sd"].to_dict(), rel=EXACT_TOLERANCE
    )


@pytest.mark.parametrize("file", list_files("uscrime_bas_*_top10.csv"))
def test_enumeration_top_models_match_bas(file):
    top, expected = (
        fit_reference_prior(file).top_models(10),
        pd.read_csv(REFERENCE_DIRECTORY / file),
    )
    assert [" ".join(terms) for terms in top.terms] == expected["terms"].tolist()
    assert top.probability.tolist() == pytest.approx(expected["prob"].tolist(), rel=EXACT_TOLERANCE)


def test_enumeration_continuous_spike_matches_jags():
    prior = ml.SpikeSlab(V=0.04, c=0.001, noise=ml.InverseGamma(1e-9, 1e-9))
    fit = ml.spike_slab(X, Y, prior=prior, inclusion=0.5, method="exact")
    expected = pd.read_csv(
        REFERENCE_DIRECTORY / "uscrime_jags_spikeslab.csv", index_col="term"
    ).loc[X.columns]
    # Four Monte Carlo errors. JAGS's slopes are for standardised predictors.
    assert (abs(fit.pip - expected["pip"]) < 4 * expected["pip_mcse"]).all()
    assert (abs(fit.coef * X.std() - expected["mean"]) < 4 * expected["mean_mcse"]).all()
    # The error of an sd is √(kurtosis − 1) / 2 times that of a mean.
    errors = expected["mean_mcse"] * np.sqrt(fit.sample(20_000, rng=0).kurt() + 2) / 2
    assert (abs(fit.sd * X.std() - expected["sd"]) < 4 * errors).all()


def test_reference_readme_lists_every_file():
    notes = (REFERENCE_DIRECTORY / "README.md").read_text(encoding="utf-8")
    assert [file for file in list_files("*.csv") if f"`{file}`" not in notes] == []
