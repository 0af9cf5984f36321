"""Reference evidence and leave-one-out, from dense covariance matrices and refits."""

from itertools import product

import numpy as np
from scipy import special, stats

ETA = np.arange(-60, 60, 0.05)  # values of log k, far finer and wider than the library's


def simulate_weighted(n, p, seed=0, signal=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    y = 3 + signal * X[:, :2].sum(axis=1) + rng.standard_normal(n)
    return X, y, rng.uniform(0.3, 3, n)


def compute_log_marginal(y, covariances, flat, noise=None):
    """Return the log density of y ~ N(flat @ a, σ² C) for each C, with a flat prior on a."""
    inverse = np.linalg.inv(covariances)
    precision = flat.T @ inverse @ flat
    score = flat.T @ inverse @ y
    S = y @ inverse @ y - np.vecdot(score, np.linalg.solve(precision, score[..., None])[..., 0])
    log_det = np.linalg.slogdet(covariances)[1] + np.linalg.slogdet(precision)[1]
    m = len(y) - flat.shape[1]
    if noise is not None:
        return -(log_det + m * np.log(2 * np.pi * noise) + S / noise) / 2
    return special.gammaln(m / 2) - (log_det + m * np.log(np.pi * S)) / 2


def fit_ridge_grid(X, y, w, ks):
    """Return the log evidence at each k, and a function that predicts a new row at each k."""
    centre = w @ X / w.sum()
    y_mean = w @ y / w.sum()
    U, d, Vt = np.linalg.svd((X - centre) * np.sqrt(w)[:, None], full_matrices=False)
    m = len(y) - 1
    U, d, Vt = U[:, :m], d[:m], Vt[:m]
    target = (y - y_mean) * np.sqrt(w)
    z = target @ U
    A = d**2 + ks[:, None]
    S = (ks[:, None] / A) @ z**2 + (np.sum((target - U @ z) ** 2) if len(d) < m else 0)
    log_det = np.log(A / ks[:, None]).sum(axis=1) - np.log(w).sum() + np.log(w.sum())
    evidence = special.gammaln(m / 2) - (log_det + m * np.log(np.pi * S)) / 2

    def predict_row(x, weight):
        projected = Vt @ (x - centre)
        null_squares = np.sum((x - centre - projected @ Vt) ** 2) if len(d) < len(x) else 0
        factor = 1 / weight + 1 / w.sum() + (1 / A) @ projected**2 + null_squares / ks
        return stats.t(m, y_mean + (1 / A) @ (projected * d * z), np.sqrt(S / m * factor))

    return evidence, predict_row


def compute_log_k_prior(X, w):
    """Return log prior masses on ETA, where √(total variance / k) is half-Cauchy of scale 2."""
    total = w @ ((X - w @ X / w.sum()) ** 2).sum(axis=1) / (len(X) - 1)
    ratio = np.sqrt(total / np.exp(ETA))
    return stats.halfcauchy(scale=2).logpdf(ratio) + np.log(ratio / 2 * 0.05)


def iter_ridge_refits(X, y, w, k):
    """Yield each row's ``LOO_COLUMNS``, from a fit to the other rows."""
    ks = np.exp(ETA) if k is None else np.array([k])
    log_prior = compute_log_k_prior(X, w) if k is None else np.zeros(1)
    for i in range(len(y)):
        other_rows = np.arange(len(y)) != i
        evidence, predict = fit_ridge_grid(X[other_rows], y[other_rows], w[other_rows], ks)
        log_weights = special.log_softmax(evidence + log_prior)
        t = predict(X[i], w[i])
        weights = np.exp(log_weights)
        elpd = special.logsumexp(log_weights + t.logpdf(y[i]))
        yield y[i] - weights @ t.median(), weights @ t.cdf(y[i]), elpd


LOO_COLUMNS = ["loo_residual", "loo_pit", "elpd"]


def iter_selection_components(X, w, prior):
    """Yield the log prior, covariance and known σ² of each component, at an inclusion of 0.3."""
    p = X.shape[1]
    centred = X - w @ X / w.sum()
    noise = np.diag(1 / w)
    for model in np.array(list(product([False, True], repeat=p)), dtype=bool):
        log_prior = np.log(np.where(model, 0.3, 0.7)).sum()
        included = centred[:, model]
        if prior in ("g", "hyper"):
            if np.linalg.matrix_rank(included) < model.sum():
                continue
            hat = included @ np.linalg.solve(included.T * w @ included, included.T)
            if prior == "g":
                yield log_prior, noise + 20 * hat, None
                continue
            for g in np.exp(np.arange(-16, 20, 0.4)):
                yield log_prior + np.log(0.4 * g / (1 + g) ** 2), noise + g * hat, None
            continue
        slopes = X * np.where(model, 2, 0.02) @ X.T
        if prior == "known":
            yield log_prior, noise + slopes / 1.5, 1.5
            continue
        for sigma2 in np.exp(np.arange(-4, 6, 0.15)):
            log_density = stats.invgamma(2, scale=3).logpdf(sigma2) + np.log(0.15 * sigma2)
            yield log_prior + log_density, noise + slopes / sigma2, sigma2


def build_selection_evidence(X, y, w, prior):
    """Return a function for the log evidence of a subset of rows, under the full data's prior."""
    log_priors, covariances, noises = map(
        np.array, zip(*iter_selection_components(X, w, prior), strict=True)
    )
    noise = None if noises[0] is None else noises

    def compute_evidence(rows):
        submatrices = covariances[:, rows][:, :, rows]
        log_marginals = compute_log_marginal(y[rows], submatrices, np.ones((len(rows), 1)), noise)
        return special.logsumexp(log_marginals + special.log_softmax(log_priors))

    return compute_evidence
