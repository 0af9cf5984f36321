"""Selection's leave-one-out by brute force, from the covariance of y. It imports no mathlib."""

from itertools import combinations

import numpy as np
from scipy import special, stats

KAPPAS = [0, *(2.5 / 2**j for j in range(7))]
SLAB_SDS = 6 * 2.0 ** np.array([0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12])
INCLUSION = 0.3
V, C, NOISE, G = 50.0, 1e-4, 1.5, 40.0


def list_models(term_count, max_size=None):
    """Return inclusion masks of shape (models, term_count)."""
    sizes = range((max_size or term_count) + 1)
    subsets = (subset for size in sizes for subset in combinations(range(term_count), size))
    return np.array([np.isin(np.arange(term_count), subset) for subset in subsets])


def build_covariances(prior, X, columns, free_squares, term_count, m):
    """Return the log prior, the signal's covariance over σ², and σ² or None, for each setting.

    ``columns`` is a model's column mask, ``free_squares`` the sum of squares of the ``term_count``
    free terms, and ``m`` the degrees of freedom. The result is None for a singular model.
    """
    n = len(X)
    included_X = X[:, columns]
    if prior == "default":
        term_variance = free_squares / (term_count * m)
        taus = SLAB_SDS / np.sqrt(n)
        masses = -np.diff(stats.halfcauchy.sf([*taus, np.inf]))
        kappas, taus = np.meshgrid(KAPPAS, taus)
        log_prior = np.log(np.where(kappas, 1 / 14, 1 / 2) * masses[:, None]).ravel()
        spikes = np.multiply.outer(kappas.ravel() / max(n, term_count), X @ X.T)
        return (
            log_prior,
            (spikes + np.multiply.outer(taus.ravel() ** 2, included_X @ included_X.T))
            / term_variance,
            None,
        )
    if prior in ("known", "unknown"):
        sigma2 = np.array([NOISE]) if prior == "known" else np.exp(np.arange(-4, 12, 0.15))
        log_prior = stats.invgamma(2, scale=3).logpdf(sigma2) + np.log(sigma2)
        return (
            log_prior,
            np.multiply.outer(1 / sigma2, X * np.where(columns, V, C * V) @ X.T),
            sigma2,
        )
    if np.linalg.matrix_rank(included_X) < columns.sum():
        return None
    g = np.array([G]) if prior == "g" else np.exp(np.arange(-12, 18, 0.4))
    log_prior = np.log(g) - 2 * np.log1p(g)  # hyper-g with a = 4
    if prior == "zellner-siow":
        log_prior = np.log(g) + stats.invgamma(1 / 2, scale=n / 2).logpdf(g)
    return log_prior, np.multiply.outer(g, included_X @ np.linalg.pinv(included_X)), None


def refit_each_row(
    X, y, prior, *, weights=None, flat=None, terms=None, models=None, inclusion=INCLUSION, rows=None
):
    """Return ``loo_residual``, ``loo_pit`` and ``elpd``, of shape (rows, 3).

    ``flat`` is the unshrunk columns, ``terms`` each column's term, ``models`` the allowed masks.
    """
    n = len(y)
    root_weights = np.ones(n) if weights is None else np.sqrt(weights)
    terms = np.arange(X.shape[1]) if terms is None else np.asarray(terms)
    models = list_models(terms.max() + 1) if models is None else models
    free = ~models.all(axis=0)
    F = root_weights[:, None] * np.column_stack([np.ones(n), *([] if flat is None else [flat])])
    y, X = root_weights * y, root_weights[:, None] * X
    X = X - F[:, :1] @ np.linalg.lstsq(F[:, :1], X)[0]
    free_squares = np.sum(X[:, free[terms]] ** 2)
    X = X - F @ np.linalg.lstsq(F, X)[0]

    components = []
    for model in models:
        if settings := build_covariances(prior, X, model[terms], free_squares, free.sum(), n - 1):
            log_odds = model.sum() * special.logit(inclusion)
            noise = np.full(len(settings[0]), np.nan) if settings[2] is None else settings[2]
            components.append((settings[0] + log_odds, settings[1] + np.eye(n), noise))
    log_prior, K, noise = map(np.concatenate, zip(*components, strict=True))

    results = []
    for i in range(n) if rows is None else rows:
        is_other = np.arange(n) != i
        # Contrasts of the other rows, and one with row i, that the flat prior cannot affect.
        T = np.zeros((n, n - F.shape[1]))
        T[is_other, :-1] = np.linalg.svd(F[is_other])[0][:, F.shape[1] :]
        T[is_other, -1] = -F[i] @ np.linalg.pinv(F[is_other])
        T[i, -1] = 1
        L = np.linalg.cholesky(T.T @ K @ T)
        z = np.linalg.solve(L, y @ T)
        S, df, scale = np.sum(z[:, :-1] ** 2, axis=1), T.shape[1] - 1, L[:, -1, -1]
        log_weights = log_prior - np.log(np.einsum("ijj->ij", L)[:, :-1]).sum(axis=1)
        if np.isnan(noise[0]):
            log_weights -= df / 2 * np.log(S)
            error = stats.t(df, 0, scale * np.sqrt(S / df))
        else:
            log_weights -= (df * np.log(noise) + S / noise) / 2
            error = stats.norm(0, scale * np.sqrt(noise))
        log_weights = special.log_softmax(log_weights)
        residual, posterior = z[:, -1] * scale, np.exp(log_weights)
        elpd = special.logsumexp(log_weights + error.logpdf(residual)) + np.log(root_weights[i])
        results.append(
            [posterior @ residual / root_weights[i], posterior @ error.cdf(residual), elpd]
        )
    return np.array(results)
