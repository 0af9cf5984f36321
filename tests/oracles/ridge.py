"""Reference ridge regression, by dense matrices, refitting, adaptive quadrature and mpmath."""

from functools import cache

import mpmath
import numpy as np
from scipy import integrate, optimize, special, stats


class DenseRidge:
    """The textbook formulas. ``rows`` are linear combinations of the raw slopes."""

    def __init__(self, X, y, prior_mean=0.0, standardize=True, intercept=True):
        self.X, self.y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
        self.n, self.p = self.X.shape
        self.intercept, self.m = intercept, self.n - intercept
        self.scale = self.X.std(axis=0, ddof=1) if standardize else np.ones(self.p)
        self.centre, self.y_mean = self.X.mean(axis=0) * intercept, self.y.mean() * intercept
        self.gamma = prior_mean * self.scale
        self.Z = (self.X - self.centre) / self.scale
        self.target = self.y - self.y_mean - self.Z @ self.gamma
        self.fit = cache(self._fit)

    def _fit(self, k):
        """Return the centre, a root of the scale matrix, the noise and the log evidence."""
        Q, R = np.linalg.qr(np.vstack([self.Z, np.sqrt(k) * np.eye(self.p)]))
        inverse = np.linalg.inv(R)
        correction = inverse @ Q[: self.n].T @ self.target
        squares = np.sum((self.target - self.Z @ correction) ** 2) + k * correction @ correction
        evidence = special.gammaln(self.m / 2) - self.m / 2 * np.log(np.pi * squares)
        evidence -= np.log(np.abs(np.diag(R)) / np.sqrt(k)).sum()
        evidence -= self.intercept * np.log(self.n) / 2
        root, noise = inverse / self.scale[:, None], squares / self.m
        return (self.gamma + correction) / self.scale, np.sqrt(noise) * root, noise, evidence

    def compute_t_parameters(self, k, rows, extra=0.0):
        """Return centres and scales, with ``extra`` times the noise variance added."""
        mean, root, noise, _ = self.fit(k)
        return rows @ mean, np.sqrt(np.sum((rows @ root) ** 2, axis=1) + extra * noise)

    def compute_log_evidence(self, k):
        return self.fit(k)[3]

    def _build_penalised_design(self, k):
        A = np.column_stack([np.ones((self.n, int(self.intercept))), self.Z])
        return A, np.diag([0.0] * self.intercept + [k] * self.p)

    def compute_loo(self, k):
        """Refit without each row in turn, with the scaling held fixed."""
        (A, penalty), errors = self._build_penalised_design(k), []
        for i in range(self.n):
            other_rows, y = np.delete(A, i, axis=0), np.delete(self.target, i)
            slopes = np.linalg.solve(other_rows.T @ other_rows + penalty, other_rows.T @ y)
            errors.append(self.target[i] - A[i] @ slopes)
        return np.mean(np.square(errors))

    def compute_hat_matrix(self, k):
        A, penalty = self._build_penalised_design(k)
        return A @ np.linalg.solve(A.T @ A + penalty, A.T)

    def compute_gcv(self, k):
        hat = self.compute_hat_matrix(k)
        return np.mean((self.target - hat @ self.target) ** 2) / (1 - hat.trace() / self.n) ** 2

    def average_over_k(self, function, below=None):
        """Integrate a function of k over its posterior. √(p/k) is half-Cauchy, of scale 2."""
        peak = max(map(self.compute_log_evidence, np.exp(np.arange(-30.0, 30))))
        p = np.sum(self.Z**2) / self.m  # the sum of the columns' variances

        def integrate_to(function, end):
            def integrand(t):
                tau = np.sqrt(p / np.exp(t))
                density = np.exp(self.compute_log_evidence(np.exp(t)) - peak) * tau / (4 + tau**2)
                return density * function(np.exp(t))

            points = np.arange(-45, end, 5)
            return integrate.quad_vec(integrand, -50, end, epsrel=1e-9, points=points)[0]

        return integrate_to(function, np.log(below) if below else 50) / integrate_to(
            lambda k: 1.0, 50
        )

    def compute_averaged_moments(self):
        """Return the slopes' posterior means and covariance matrix."""
        mean = self.average_over_k(lambda k: self.fit(k)[0])

        def compute_second_moment(k):
            centre, root, *_ = self.fit(k)
            return root @ root.T * self.m / (self.m - 2) + np.outer(centre - mean, centre - mean)

        return mean, self.average_over_k(compute_second_moment)

    def compute_averaged_cdf(self, x, rows, extra=0.0):
        def compute_cdf(k):
            centre, scale = self.compute_t_parameters(k, rows, extra)
            return special.stdtr(self.m, (x - centre) / scale)

        return self.average_over_k(compute_cdf)

    def compute_intervals(self, k, rows, level, extra=0.0):
        return np.transpose(
            stats.t.interval(level, self.m, *self.compute_t_parameters(k, rows, extra))
        )


def minimise_loss(loss, low=-14, high=20):
    """Return the k with the least loss, by a fine grid in log k and then Brent's method."""
    grid = np.arange(low, high, 0.1)
    best = grid[np.argmin([loss(k) for k in np.exp(grid)])]
    bounds, options = (best - 0.1, best + 0.1), {"xatol": 1e-9}
    result = optimize.minimize_scalar(lambda t: loss(np.exp(t)), bounds=bounds, options=options)
    return np.exp(result.x)


def solve_with_mpmath(X, y, k, standardize=True, new=None):
    """Return slopes, their t scales, leave-one-out and the scales of new means, to 100 digits."""
    (n, p), to_mpf = X.shape, np.vectorize(mpmath.mpf, otypes=[object])
    with mpmath.workdps(100):
        X, y, new, k = to_mpf(X), to_mpf(y), to_mpf(X if new is None else new), mpmath.mpf(k)
        Z, new, y = X - X.sum(axis=0) / n, new - X.sum(axis=0) / n, y - y.sum() / n
        scale = ((Z * Z).sum(axis=0) / (n - 1)) ** (0.5 if standardize else 0)
        Z, new = Z / scale, new / scale
        inverse = np.array(((mpmath.matrix(Z.T @ Z) + k * mpmath.eye(p)) ** -1).tolist())
        beta = inverse @ (Z.T @ y)
        residual = y - Z @ beta
        noise = (residual @ residual + k * (beta @ beta)) / (n - 1 if k else n - 1 - p)
        leverage = (Z @ inverse * Z).sum(axis=1) + mpmath.mpf(1) / n
        results = {
            "coef": beta / scale,
            "scale": (inverse.diagonal() * noise) ** 0.5 / scale,
            "loo": ((residual / (1 - leverage)) ** 2).sum() / n,
            "new": (((new @ inverse * new).sum(axis=1) + mpmath.mpf(1) / n) * noise) ** 0.5,
        }
        return {name: np.array(value, dtype=float) for name, value in results.items()}


def solve_by_qr(X, y, k, standardize=True):
    """Return the slopes by Householder QR of the data stacked on √k I, in double precision."""
    p = X.shape[1]
    scale = X.std(axis=0, ddof=1) if standardize else np.ones(p)
    Q, R = np.linalg.qr(np.vstack([(X - X.mean(axis=0)) / scale, np.sqrt(k) * np.eye(p)]))
    return np.linalg.solve(R, Q[: len(y)].T @ (y - y.mean())) / scale


def simulate_regression(n, p, size=0.5, seed=0):
    """Return correlated predictors in mixed units, and a response with noise of sd 1."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))
    y = 3 + X @ (size * rng.standard_normal(p)) + rng.standard_normal(n)
    return X * rng.uniform(0.5, 4, p) + rng.uniform(-5, 5, p), y
