"""The collapsed sampler against BoomSpikeSlab and JAGS: ``python -m benchmarks.sampling``.

A sampler's score is the variance of each pip across seeds, summed over the predictors, times the
CPU seconds of one run. Lower is better. It is blind to bias, so mean model sizes are shown too.
"""

from typing import Any

import numpy as np
import pandas as pd

import mathlib as ml
from benchmarks import problems
from benchmarks.r import NOT_INSTALLED, run_r
from benchmarks.timing import TableRows, run_parts, select_size, time_call

SEED_COUNT = select_size(24, tiny=2)

# Each snippet defines run(seed), which returns the CPU seconds and then the pips.
BOOM_CODE = """
library(BoomSpikeSlab)
n <- nrow(d); p <- ncol(d) - 1
rotation <- qr.Q(qr(matrix(1, n)), complete = TRUE)[, -1]  # projects out the intercept
X <- crossprod(rotation, as.matrix(d[, -1])); y <- drop(crossprod(rotation, d$y))
prior <- SpikeSlabPriorDirect(rep(0, p), crossprod(X) / n, rep({inclusion}, p), prior.df = 2,
                              sigma.guess = 1e-4 * sd(y))
run <- function(seed) {{
  seconds <- cpu_seconds(fit <- lm.spike(y ~ X - 1, {sweeps}, prior = prior, ping = 0, seed = seed))
  c(seconds, colMeans(fit$beta[-(1:50), ] != 0))
}}
"""
JAGS_CODE = """
library(rjags); load.module("glm")
model <- "model {
  for (i in 1:n) { y[i] ~ dnorm(alpha + inprod(X[i, ], beta), tau) }
  for (j in 1:p) {
    delta[j] ~ dbern(0.5)
    beta[j] ~ dnorm(0, 1 / (0.04 * (delta[j] + (1 - delta[j]) * 0.001)))
  }
  alpha ~ dnorm(0, 1e-8); tau ~ dgamma(1e-9, 1e-9)
}"
data <- list(y = d$y, X = scale(d[, -1]), n = nrow(d), p = ncol(d) - 1)
run <- function(seed) {
  start <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = seed, tau = 10)
  seconds <- cpu_seconds({
    chain <- jags.model(textConnection(model), data, start, n.adapt = 500, quiet = TRUE)
    draws <- coda.samples(chain, "delta", SWEEPS, progress.bar = "none")
  })
  c(seconds, colMeans(draws[[1]]))
}
"""


def compute_score(runs: np.ndarray) -> float:
    """Return the score of ``runs``, of shape (seed_count, 1 + p): CPU seconds, then pips."""
    return float(runs[:, 1:].var(axis=0, ddof=1).sum() * runs[:, 0].mean())


def compare_with_peer(
    name: str, table: pd.DataFrame, peer_name: str, code: str, **settings: Any
) -> list[str]:
    """Return the row that compares ``spike_slab(**settings)`` with the R snippet ``code``."""
    X, y = problems.split_response(table)

    def run_sampler(seed: int) -> list[float]:
        pip, seconds = time_call(
            lambda: ml.spike_slab(X, y, method="mcmc", rng=seed, **settings).pip
        )
        return [seconds, *pip]

    run_sampler(0)  # loads the compiled code
    our_runs = np.array([run_sampler(seed) for seed in range(1, SEED_COUNT + 1)])
    peer_runs = run_r(f"{code}\nt(sapply(1:{SEED_COUNT}, run))", table)
    our_score = compute_score(our_runs)
    if peer_runs is None:
        return [name, f"{our_score:.2g}", f"{peer_name} {NOT_INSTALLED}", "", ""]
    sizes = " and ".join(f"{runs[:, 1:].sum(axis=1).mean():.2f}" for runs in (our_runs, peer_runs))
    peer_score = compute_score(peer_runs)
    ratio = f"{peer_score / our_score:,.0f}"
    return [name, f"{our_score:.2g}", f"{peer_name} {peer_score:.2g}", ratio, sizes]


def compare_with_peers() -> TableRows:
    yield ["Problem", "Our score", "Peer's score", "Ratio", "Mean sizes"]
    column_count = select_size(None, tiny=9)
    for name, table, inclusion, sweeps in (
        ("Diabetes, p = 64", problems.load_expanded_diabetes(), 0.5, 20_000),
        ("Synthetic, p = 1,000", problems.simulate_ar1_table(1000, 10), 0.01, 1_500),
    ):
        code = BOOM_CODE.format(inclusion=inclusion, sweeps=select_size(sweeps, tiny=200))
        settings = {"prior": ml.GPrior(), "inclusion": inclusion}
        yield compare_with_peer(
            name, table.iloc[:, :column_count], "BoomSpikeSlab", code, **settings
        )
    prior = ml.SpikeSlab(V=0.04, c=0.001)
    crime = problems.load_log_crime().iloc[:, :column_count]
    code = JAGS_CODE.replace("SWEEPS", str(select_size(20_000, tiny=200)))
    yield compare_with_peer(
        "Continuous spike, US crime", crime, "JAGS", code, prior=prior, inclusion=0.5
    )


if __name__ == "__main__":
    run_parts({"peers": compare_with_peers})
