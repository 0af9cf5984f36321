"""The equations of chapter 14, against SymPy, simulation and a list of every model."""

from itertools import product
from math import comb, factorial, prod

import numpy as np
import pytest
import sympy as sp

MAX_STANDARD_ERRORS = 4


def integrate_over_theta(included_count, excluded_count):
    theta = sp.Symbol("theta")
    return sp.Poly(theta**included_count * (1 - theta) ** excluded_count, theta).integrate().eval(1)


@pytest.mark.equation("priors-by-parts", "priors-beta-binomial")
@pytest.mark.parametrize(("p", "s"), [(1, 0), (6, 0), (6, 2), (6, 6), (41, 9)])
def test_beta_binomial_prior_matches_integral(p, s):
    prior = integrate_over_theta(s, p - s)
    if s < p:
        theta = sp.Symbol("theta")
        boundary_term = theta ** (s + 1) * (1 - theta) ** (p - s) / (s + 1)
        assert boundary_term.subs(theta, 0) == boundary_term.subs(theta, 1) == 0
        assert prior == sp.Rational(p - s, s + 1) * integrate_over_theta(s + 1, p - s - 1)
    repeated = sp.Rational(factorial(p - s) * factorial(s), factorial(p))
    assert repeated == prod(sp.Rational(p - m, m + 1) for m in range(s, p))
    assert prior == repeated * integrate_over_theta(p, 0)
    assert prior == sp.Rational(1, (p + 1) * comb(p, s))


@pytest.mark.equation("priors-odds")
def test_prior_odds_of_additional_predictor_match_simulation():
    p, draw_count, rng = 5, 200_000, np.random.default_rng(0)
    delta = rng.random((draw_count, p)) < rng.random((draw_count, 1))
    for s in range(p):
        first_indicator = delta[delta[:, 1:].sum(axis=1) == s, 0]
        included_count, excluded_count = first_indicator.sum(), (~first_indicator).sum()
        tolerance = MAX_STANDARD_ERRORS * np.sqrt(
            1 / included_count + 1 / excluded_count
        )  # the error of a log odds
        assert np.log(included_count / excluded_count) == pytest.approx(
            np.log((s + 1) / (p - s)), abs=tolerance
        )


@pytest.mark.equation("priors-learn-theta")
def test_pips_averaged_over_theta_match_enumeration():
    theta = sp.Symbol("theta")
    factors = [sp.Integer(30), sp.Integer(2), sp.Rational(1, 5), sp.Rational(1, 3)]
    p = len(factors)
    weights = {
        delta: prod(F**indicator for F, indicator in zip(factors, delta, strict=True))
        / comb(p, sum(delta))
        for delta in product([0, 1], repeat=p)
    }

    posterior = prod(theta * F + 1 - theta for F in factors)
    posterior /= sp.Poly(posterior, theta).integrate().eval(1)
    for j, F in enumerate(factors):
        integrand = sp.cancel(theta * F / (theta * F + 1 - theta) * posterior)
        enumerated = sum(weight for delta, weight in weights.items() if delta[j])
        assert sp.Poly(integrand, theta).integrate().eval(1) == enumerated / sum(weights.values())
