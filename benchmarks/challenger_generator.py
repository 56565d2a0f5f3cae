"""A real linear generator on lifted products, with learned sparsity, for the Ising chain.

It is told what the suite's physical models are: the first observation is the prepared product
state, the observations are each site's x, y and z, and only neighbours interact. It also assumes
that the dynamics don't change with time. It is told nothing of Hamiltonians, complex amplitudes or
positivity, nor which terms are there, their sizes, that the sites are alike, or the shot noise.

The state is the 4^sites products of 1, x, y or z from each site, and a step multiplies it by
exp(G). That is as large as a density matrix, and every local master equation is such a G, so this
is classical in its constraints and not in its cost. G has a free rate for each entry of a map on
one site or on two neighbours. Gauss-Newton fits the rates under a Gaussian prior, whose precisions
maximise the evidence of the training data: first one for all, and then one for each rate, which
prunes most of them (automatic relevance determination).
"""

from functools import reduce

import numpy as np
import torch
from scipy.linalg import expm

from qswm_hybrid import Trajectories
from qswm_hybrid.evaluation.lagged import FromFirst
from qswm_hybrid.evaluation.trivial import Guessing

# The steps ahead that the first updates fit. Short forecasts have fewer local optima.
OPENING_HORIZONS = (2, 2, 3, 4, 4, 6, 6, 8, 8)
FIRST_PRECISION = 100.0
SHARED_UPDATES = 6
SPARSE_UPDATES = 30
PRUNED = 1e7  # the precision from which a rate is 0


class LiftedGenerator(Guessing):
    """A forecaster, fitted as it is made to over 4^sites episodes of equal length."""

    share = 1.0

    def __init__(self, train: Trajectories) -> None:
        super().__init__(train, 1)
        sites = train.observation_space.shape[0]
        episodes = train.flat_observations.double().numpy().reshape(len(train), -1, 3 * sites)
        problem = _Problem(episodes, sites)
        self.rates = _sparse_rates(problem)
        self._maps = problem.maps(self.rates, problem.steps)[1:]
        mean = self.built.backend.initial(1)[0]
        self.built.backend = FromFirst(mean, self._forecast, problem.steps)
        self.built.from_start = True

    def _forecast(self, first: torch.Tensor) -> torch.Tensor:
        """Map first observations to all later ones. The library holds both standardised."""
        mean, spread = self.built.observations.moments
        later = np.einsum("tck,nk->ntc", self._maps, _lifted((mean + spread * first).numpy()))
        return ((torch.from_numpy(later) - mean) / spread).flatten(1)


class _Problem:
    """The least squares of the later observations, given the first.

    Forecasts are linear in the lifted first observations, so a QR decomposition reduces the
    episodes to 4^sites rows. What it leaves over no linear map explains, and that gives the noise.
    """

    def __init__(self, episodes: np.ndarray, sites: int) -> None:
        self.terms = _local_terms(sites)
        singles = np.outer(4 ** np.arange(sites)[::-1], [1, 2, 3]).ravel()
        self.readout = np.eye(4**sites)[singles]
        later = episodes[:, 1:]
        self.steps = later.shape[1]
        axes, self.starts = np.linalg.qr(_lifted(episodes[:, 0]))
        self.targets = np.einsum("nk,ntc->tck", axes, later)
        unexplained = np.sum(later**2) - np.sum(self.targets**2)
        self.variance = unexplained / (later.size - self.targets.size)

    def generator(self, rates: np.ndarray) -> np.ndarray:
        return np.tensordot(rates, self.terms, 1)

    def maps(self, rates: np.ndarray, horizon: int) -> np.ndarray:
        """Return the maps from a lifted state to the observation 0 to `horizon` steps later."""
        step = expm(self.generator(rates))
        maps = [self.readout]
        for _ in range(horizon):
            maps.append(maps[-1] @ step)
        return np.array(maps)

    def residuals(self, rates: np.ndarray, horizon: int) -> np.ndarray:
        return (self.targets[:horizon] - self.maps(rates, horizon)[1:] @ self.starts.T).ravel()

    def jacobian(self, rates: np.ndarray, kept: np.ndarray, horizon: int) -> np.ndarray:
        """Differentiate the forecasts by the kept rates, and exp(G) by Simpson's rule."""
        half = expm(self.generator(rates) / 2)
        step, terms = half @ half, self.terms[kept]
        of_step = (terms @ step + 4 * half @ terms @ half + step @ terms) / 6
        of_map = np.zeros((len(terms), *self.readout.shape))
        blocks = []
        for earlier in self.maps(rates, horizon - 1):
            of_map = of_map @ step + earlier @ of_step
            blocks.append((of_map @ self.starts.T).reshape(len(terms), -1))
        return np.hstack(blocks)

    def updated(
        self, rates: np.ndarray, precisions: np.ndarray, horizon: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take a Gauss-Newton step. Also return the share of each kept rate that the data fix."""

        def loss(trial: np.ndarray) -> float:
            misfit = np.sum(self.residuals(trial, horizon) ** 2) / self.variance
            return misfit + precisions @ trial**2

        kept = precisions < PRUNED
        jacobian = self.jacobian(rates, kept, horizon)
        curvature = jacobian @ jacobian.T / self.variance + np.diag(precisions[kept])
        covariance = np.linalg.inv(curvature)
        pull = jacobian @ self.residuals(rates, horizon) / self.variance
        change = np.zeros_like(rates)
        change[kept] = covariance @ (pull - (precisions * rates)[kept])
        before, length = loss(rates), 1.0
        while loss(rates + length * change) > before and length > 1e-3:
            length /= 2
        return rates + length * change, 1 - precisions[kept] * covariance.diagonal()


def _sparse_rates(problem: _Problem) -> np.ndarray:
    """Fit the rates from 0, with MacKay's updates of their precisions."""
    rates = np.zeros(len(problem.terms))
    precisions = np.full_like(rates, FIRST_PRECISION)
    for horizon in OPENING_HORIZONS:
        rates, _ = problem.updated(rates, precisions, min(horizon, problem.steps))
    for _ in range(SHARED_UPDATES):
        rates, determined = problem.updated(rates, precisions, problem.steps)
        precisions[:] = determined.sum() / (rates @ rates)
    for _ in range(SPARSE_UPDATES):
        kept = precisions < PRUNED
        rates, determined = problem.updated(rates, precisions, problem.steps)
        precisions[kept] = determined.clip(min=1e-9) / (rates[kept] ** 2 + 1e-30)
        rates[precisions >= PRUNED] = 0
    return rates


def _lifted(observations: np.ndarray) -> np.ndarray:
    """Map (episodes, 3 * sites) to the products over sites, (episodes, 4^sites)."""
    factors = np.insert(observations.reshape(len(observations), -1, 3), 0, 1, axis=2)
    return np.array([reduce(np.kron, episode) for episode in factors])


def _local_terms(sites: int) -> np.ndarray:
    """List each entry of a map on one site or two neighbours, but those that would change the 1."""
    terms = []
    for width in (1, 2):
        size = 4**width
        entries = np.eye(size**2).reshape(-1, size, size)[size:]
        for site in range(sites - width + 1):
            left, right = np.eye(4**site), np.eye(4 ** (sites - width - site))
            terms += [np.kron(np.kron(left, entry), right) for entry in entries]
    return np.array(terms)
