from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mathlib.selection.slab import GivenModel, Grid, Prior, Slab, SlopePrior


@dataclass(frozen=True)
class NormalPrior(Prior):
    taus: tuple[float, ...] = (0.1, 0.3, 1.0, 3.0)

    def slab(self, design, spectrum, space):
        design.variance_to_explain()  # refuses a constant y
        return NormalSlab(spectrum, np.array(self.taus, dtype=float))


@dataclass(frozen=True, eq=False)
class NormalSlab(Slab):
    tau: np.ndarray

    @cached_property
    def grid(self):
        k = 1 / self.tau**2
        log_prior = np.full(len(k), -np.log(len(k)))
        return Grid.of(log_prior, settings=[np.log(k), self.nu], penalty=k)

    @staticmethod
    def log_evidence(width, log_det, S, settings):
        log_k = settings[0]
        nu = settings[1]
        return (width * log_k - log_det - nu * np.log(S)) / 2

    def given_model(self, point, width, S):
        noise = S / self.nu
        return GivenModel(shrink=1.0, spread=noise, noise=noise)

    def slope_prior(self, columns, row, sigma):
        variances = (self.tau * sigma) ** 2 * (row @ row)
        weights = np.exp(self.grid.log_prior)
        return SlopePrior(weights, slab=variances, spike=0 * variances, label="prior")

    def describe(self, design):
        return {"Prior": "normal slab"}

    def learnt(self, design, found):
        return {"Slab": f"tau = {found.points @ self.tau:.3g} on average"}
