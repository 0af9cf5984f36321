"""Spike-and-slab by brute force: fit each model by itself, and integrate on a dense grid.

It imports no mathlib. A *slab* is a function that fits one model. It returns, for each
value of σ², g or (κ, τ): the log weight, the centre and squared scale of ``rows @ beta``, the
squared scale of the noise, and the degrees of freedom.
"""

from itertools import product

import mpmath
import numpy as np
import pandas as pd
from scipy import integrate, linalg, optimize, special, stats

NODES, NODE_WEIGHTS = special.roots_legendre(300)


def build_quadrature_rule(log_integrand):
    """Return Gauss-Legendre nodes and log weights, in log x, over the integrand's support."""
    scan = np.arange(-90, 90, 0.1)
    values = log_integrand(np.exp(scan))
    support = scan[values > values.max() - 35]
    half_width = np.ptp(support) / 2 + 0.1
    nodes = np.exp(support[0] - 0.1 + half_width * (1 + NODES))
    return nodes, log_integrand(nodes) + np.log(half_width * NODE_WEIGHTS)


def build_normal_slab(V, c, noise):
    """V and c are numbers or by column; ``noise`` is σ², or an inverse gamma's (shape, rate)."""

    def fit_model(Z, y, m, included, rows):
        sd = np.sqrt(V * np.where(included, 1.0, c))
        U, d, Wt = np.linalg.svd(Z * sd, full_matrices=len(Z) < Z.shape[1])
        rank = min(m, np.count_nonzero(sd))
        d, z = d[:rank], y @ U[:, :rank]
        rss = np.sum((y - U[:, :rank] @ z) ** 2) * (rank < m)

        def compute_log_likelihood(s2):
            total = s2[:, None] + d**2
            log_det = np.log(total).sum(axis=1) + (m - rank) * np.log(s2)
            return -(log_det + (z**2 / total).sum(axis=1) + rss / s2) / 2

        if isinstance(noise, tuple):
            s2, log_weights = build_quadrature_rule(
                lambda s2: compute_log_likelihood(s2) - noise[0] * np.log(s2) - noise[1] / s2
            )
        else:
            s2 = np.array([float(noise)])
            log_weights = compute_log_likelihood(s2)
        rotated_rows, total = Wt @ (rows * sd).T, s2[:, None] + d**2
        squares = (s2[:, None] / total) @ rotated_rows[:rank] ** 2 + (rotated_rows[rank:] ** 2).sum(
            axis=0
        )
        return log_weights, (d * z / total) @ rotated_rows[:rank], squares, s2, np.inf

    return fit_model


def build_hierarchical_slab(X, always=(), noise=None):
    """The default prior for the table X. ``noise`` is as above, or None for a density of 1/σ²."""
    X = pd.DataFrame(X)
    n = len(X)
    is_counted = ~X.columns.isin(always)
    if not is_counted.any():
        is_counted = ~is_counted
    counted_columns = is_counted[encode_columns(X)[2]]

    kappas = {0: 1 / 2} | {2.5 / 2**halvings: 1 / 14 for halvings in range(7)}
    taus = 6 / np.sqrt(n) * 2.0 ** np.array([0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20])
    tau_probabilities = -np.diff(stats.halfcauchy.sf([*taus, np.inf]))
    kappa, tau = np.array([*product(kappas, taus)]).T
    log_prior = np.log([a * b for a, b in product(kappas.values(), tau_probabilities)])

    def fit_model(Z, y, m, included, rows):
        term_variance = np.sum(Z[:, counted_columns] ** 2) / m / is_counted.sum()
        variance = kappa[:, None] / max(n, is_counted.sum()) + np.outer(tau**2, included)
        sd = np.sqrt(variance / term_variance)[:, None]
        # With slopes σ × sd × u, the prior on u is one more row of data for each column.
        p = Z.shape[1]
        data = np.linalg.qr(np.column_stack([Z, y]), mode="r")
        stacked = np.zeros((len(sd), len(data) + p, p + 1))
        stacked[:, : len(data), :p] = data[:, :p] * sd
        stacked[:, : len(data), p] = data[:, p]
        stacked[:, len(data) :, :p] = np.eye(p)
        R = np.linalg.qr(stacked, mode="r")
        R, explained, S = R[:, :p, :p], R[:, :p, p], R[:, p, p] ** 2

        log_weights = log_prior - np.log(np.abs(np.linalg.diagonal(R))).sum(axis=1)
        if np.isscalar(noise):
            df, s2 = np.inf, np.full(len(S), noise)
            log_weights -= S / noise / 2
        else:
            shape, rate = noise or (0, 0)
            df = m + 2 * shape
            s2 = (S + 2 * rate) / df
            log_weights -= df / 2 * np.log(s2)
        whitened_rows = (rows * sd) @ np.linalg.inv(R)
        return (
            log_weights,
            np.matvec(whitened_rows, explained),
            s2[:, None] * (whitened_rows**2).sum(axis=2),
            s2,
            df,
        )

    return fit_model


def solve_least_squares(Z, y, included, rows):
    """Return rows @ estimate, the diagonal of rows (Z'Z)⁻¹ rows', and the residual squares."""
    Q, R = np.linalg.qr(Z[:, included])
    whitened_rows = np.linalg.solve(R.T, rows[:, included].T)
    return (y @ Q) @ whitened_rows, (whitened_rows**2).sum(axis=0), np.sum((y - Q @ (y @ Q)) ** 2)


def build_g_slab(g):
    """``g`` is a number, or the log of its density."""

    def fit_model(Z, y, m, included, rows):
        width = included.sum()
        if width and np.linalg.matrix_rank(Z[:, included], 1e-8) < width:
            return np.array([-np.inf]), *np.zeros((2, 1, len(rows))), np.ones(1), m
        estimate, inverse, rss = solve_least_squares(Z, y, included, rows)

        def compute_residual_squares(g):
            return rss + (y @ y - rss) / (1 + g)

        def compute_log_likelihood(g):
            return -width / 2 * np.log1p(g) - m / 2 * np.log(compute_residual_squares(g))

        if callable(g) and width:  # the empty model's evidence does not depend on g
            gs, log_weights = build_quadrature_rule(
                lambda x: compute_log_likelihood(x) + g(x) + np.log(x)
            )
        else:
            gs = np.array([float(g) if width else 1])
            log_weights = compute_log_likelihood(gs)
        shrink, s2 = gs / (1 + gs), compute_residual_squares(gs) / m
        return log_weights, np.outer(shrink, estimate), np.outer(shrink * s2, inverse), s2, m

    return fit_model


def build_hyper_g_density(a):
    return lambda g: stats.betaprime.logpdf(g, 1, a / 2 - 1)


def build_zellner_siow_density(n):
    return lambda g: stats.invgamma.logpdf(g, 0.5, scale=n / 2)


def build_mpmath_g_slab(density):
    """Integrate over g with mpmath. The one component has the model's true mean and variance."""

    def fit_model(Z, y, m, included, rows):
        estimate, inverse, rss = solve_least_squares(Z, y, included, rows)
        rss_fraction, width = mpmath.mpf(rss / (y @ y)), int(included.sum())

        def compute_log_likelihood(g):
            return ((m - width) * mpmath.log1p(g) - m * mpmath.log1p(g * rss_fraction)) / 2

        modal_g = max((m * (1 - rss_fraction) - width) / (max(width, 1) * rss_fraction), 1)
        peak, breakpoints = (
            compute_log_likelihood(modal_g),
            [mpmath.log(modal_g) + t for t in (-50, -9, -2, 2, 9, 70)],
        )

        def integrate_moment(power):
            def evaluate_integrand(t):
                g = mpmath.exp(t)
                return (
                    (g / (1 + g)) ** power
                    * mpmath.exp(compute_log_likelihood(g) - peak + t)
                    * density(g)
                )

            return mpmath.quad(evaluate_integrand, breakpoints, maxdegree=4)

        total, first, second = map(integrate_moment, range(3))
        first, second = first / total, second / total
        noise = float(first - second * (1 - rss_fraction)) * (y @ y) / (m - 2)
        variance = noise * inverse + float(second - first**2) * estimate**2
        log_weight = float(peak + mpmath.log(total))
        return [log_weight], [float(first) * estimate], [variance], [np.nan], np.inf

    return fit_model


def build_bernoulli_prior(theta):
    return lambda delta: np.log(np.where(delta, theta, 1 - np.asarray(theta))).sum()


def build_beta_binomial_prior(a, b):
    def compute_log_prior(delta):
        p, size = len(delta), delta.sum()
        return stats.betabinom.logpmf(size, p, a, b) - np.log(special.comb(p, size))

    return compute_log_prior


def build_capped_prior(n):
    """θ is min(1/2, n/4p) with probability one half, and otherwise uniform below that."""

    def compute_log_prior(delta):
        p, size = len(delta), delta.sum()
        cap = min(0.5, n / (4 * p)) if p else 0.5

        def compute_likelihood(theta):
            return theta**size * (1 - theta) ** (p - size)

        below = integrate.quad(compute_likelihood, 0, cap, epsabs=0, epsrel=1e-12)[0] / cap
        return np.log((compute_likelihood(cap) + below) / 2)

    return compute_log_prior


def encode_columns(X, weights=None, standardize=True):
    """Return raw columns, the map from standardised slopes to theirs, and each slope's term."""
    raw_blocks, maps = [], []
    for name in X:
        if pd.api.types.is_numeric_dtype(X[name]):
            raw, contrasts = X[[name]].to_numpy(float), np.ones((1, 1))
        else:
            raw = pd.get_dummies(X[name]).to_numpy(float)
            contrasts = linalg.null_space(np.ones((1, raw.shape[1])))
        raw_blocks.append(raw)
        covariance = np.cov((raw @ contrasts).T, aweights=weights, ddof=0) * len(X) / (len(X) - 1)
        total_variance = np.atleast_2d(covariance).trace()
        maps.append(contrasts / np.sqrt(total_variance) if standardize else contrasts)
    term = np.repeat(np.arange(len(maps)), [part.shape[1] for part in maps])
    term_of_raw = np.repeat(np.arange(len(maps)), [len(part) for part in maps])
    return np.hstack(raw_blocks), linalg.block_diag(*maps), term, term_of_raw


class BruteForce:
    """The posterior, as a mixture over every model and every quadrature node.

    Its quantities are the slopes, and then the mean of y at the first ``predicted`` rows.
    """

    def __init__(
        self,
        X,
        y,
        slab,
        log_prior,
        always=(),
        predicted=0,
        *,
        weights=None,
        intercept=True,
        standardize=True,
    ):
        X, y = pd.DataFrame(X), np.asarray(y, dtype=float)
        raw, to_raw_slopes, term, term_of_raw = encode_columns(X, weights, standardize)
        w = np.ones(len(y)) if weights is None else weights
        y_mean = intercept * np.average(y, weights=w)
        Z = (raw - intercept * np.average(raw, axis=0, weights=w)) @ to_raw_slopes
        free, p, m = ~X.columns.isin(always), len(to_raw_slopes), len(y) - intercept
        rows = np.vstack([to_raw_slopes, Z[:predicted]])
        Z, centred = Z * np.sqrt(w)[:, None], (y - y_mean) * np.sqrt(w)
        models = np.array(list(product(*([False, True] if f else [True] for f in free))))
        *parts, dfs = zip(
            *(slab(Z, centred, m, delta[term], rows) for delta in models), strict=True
        )
        log_weights, self.centres, self.squares, self.noise = map(np.concatenate, parts)
        model_index = np.repeat(np.arange(len(models)), [len(part) for part in parts[0]])
        log_priors = np.array([log_prior(delta[free]) for delta in models])
        self.weights, self.df = special.softmax(log_weights + log_priors[model_index]), dfs[0]
        self.centres[:, p:] += y_mean
        self.squares[:, p:] += intercept * self.noise[:, None] / w.sum()

        probability = np.bincount(model_index, self.weights)
        self.models = dict(zip((tuple(X.columns[m]) for m in models), probability, strict=True))
        self.pip, self.size = probability @ models, np.bincount(models.sum(axis=1), probability)
        self.means = self.weights @ self.centres
        within = self.squares / (1 - 2 / self.df)
        self.sds = np.sqrt(self.weights @ (within + (self.centres - self.means) ** 2))
        self.coef, self.sd, self.sigma = (
            self.means[:p],
            self.sds[:p],
            self.weights @ self.noise**0.5,
        )
        mean_times_indicator = self.weights @ (
            self.centres[:, :p] * models[model_index][:, term_of_raw]
        )
        self.coef_given_inclusion = mean_times_indicator / np.maximum(self.pip[term_of_raw], 1e-300)

    def compute_cdf(self, j, x, observation=False):
        """Return P(quantity j < x) and P(quantity j ≤ x), which differ at a point mass."""
        is_significant = self.weights > 1e-12
        weights, distance = self.weights[is_significant], x - self.centres[is_significant, j]
        scale = np.sqrt(self.squares[:, j] + observation * self.noise)[is_significant]
        is_continuous = scale > 0
        below = weights[is_continuous] @ special.stdtr(
            self.df, distance[is_continuous] / scale[is_continuous]
        )
        return below + weights @ (~is_continuous & (distance > 0)), below + weights @ (
            ~is_continuous & (distance >= 0)
        )

    def compute_quantile(self, j, tail, observation=False):
        half_width = 50 * (self.sds[j] + observation * self.sigma)
        bracket = self.means[j] - half_width, self.means[j] + half_width
        return optimize.brentq(
            lambda x: self.compute_cdf(j, x, observation)[1] - tail,
            *bracket,
            xtol=1e-8 * half_width,
        )
