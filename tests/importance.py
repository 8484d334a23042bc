"""The oracle for the masses of modes: importance sampling of two-state models, in plain NumPy.

The data have three levels, so the middle one joins either the low state or the high one.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy import optimize, special, stats

import bayeshmm as bh

LEVELS = np.tile(np.repeat([0, 1, 2], 10), 3)


class Case(NamedTuple):
    """`log_density` and `log_prior` take one state's unconstrained parameters on the last axis."""

    family: bh.Family
    simulate: Callable
    log_density: Callable
    log_prior: Callable
    level: str  # the parameter that the first coordinate stands for
    link: Callable
    start: list


CASES = {
    "Gaussian": Case(
        bh.Gaussian(prior=bh.NormalInverseGamma(0, 0.05, 2, 2)),
        lambda rng: rng.normal(np.array([-5, 0, 5])[LEVELS]),
        lambda y, x: stats.norm.logpdf(y, x[..., 0], np.exp(x[..., 1] / 2)),
        lambda x: (
            stats.norm.logpdf(x[..., 0], 0, np.sqrt(np.exp(x[..., 1]) / 0.05))
            + stats.invgamma.logpdf(np.exp(x[..., 1]), 2, scale=2)
            + x[..., 1]
        ),
        "loc",
        lambda loc: loc,
        [0.0, 0.0],
    ),
    "Poisson": Case(
        bh.Poisson(dist.Gamma(2.0, 0.1)),
        lambda rng: rng.poisson(np.array([4, 17, 38])[LEVELS]),
        lambda y, x: y * x[..., 0] - np.exp(x[..., 0]),
        lambda x: stats.gamma.logpdf(np.exp(x[..., 0]), 2, scale=10) + x[..., 0],
        "rate",
        np.log,
        [2.0],
    ),
    "Binomial": Case(
        bh.Binomial(40, dist.Beta(2.0, 2.0)),
        lambda rng: rng.binomial(40, np.array([0.15, 0.5, 0.85])[LEVELS]),
        lambda y, x: y * x[..., 0] - 40 * np.logaddexp(0, x[..., 0]),
        lambda x: 2 * x[..., 0] - 4 * np.logaddexp(0, x[..., 0]),
        "probs",
        special.logit,
        [0.0],
    ),
}


class Weighed(NamedTuple):
    """`mass` lies where the two states' levels add up to more than `cut`."""

    y: np.ndarray
    cut: float
    mass: float
    error: float


def model_of(case):
    return bh.HMM(2, case.family, transitions=bh.Transitions(1.0), initial=[0.5, 0.5])


def log_posterior(case, y, points):
    """At points (N, 2, 1 + P): each state's log-odds of staying, and then its own parameters."""
    stay, own = special.expit(points[..., 0]), points[..., 1:]
    total = (np.log(stay * (1 - stay)) + case.log_prior(own)).sum(1)
    values, codes = np.unique(y, return_inverse=True)
    densities, ahead = case.log_density(values[:, None, None], own), np.full(stay.shape, 0.5)
    for code in codes:
        top = densities[code].max(1)
        joint = ahead * np.exp(densities[code] - top[:, None])
        total += top + np.log(joint.sum(1))
        now = joint / joint.sum(1, keepdims=True)
        ahead = now * stay + (now * (1 - stay))[:, ::-1]
    return total


def bimodal(case, number):
    """The data set of this number among those where both mergers fit about equally well."""
    tries = (case.simulate(np.random.default_rng(seed)) for seed in itertools.count())
    close = (y for y in tries if np.ptp(log_posterior(case, y, _mergers(case, y))) < 2.5)
    y, rng = next(itertools.islice(close, number, None)), np.random.default_rng(0)
    starts = _mergers(case, y)
    cut = starts[..., 1].sum(1).mean()
    laws = [stats.multivariate_t(x.ravel(), 0.05, df=6, seed=rng) for x in starts]

    def weighed(law_of_draws, size):
        flat = np.concatenate([law.rvs(size) for law in law_of_draws])
        points = flat.reshape(len(flat), 2, -1)
        logs = log_posterior(case, y, points)
        logs -= special.logsumexp([law.logpdf(flat) for law in law_of_draws], 0)
        return flat, special.softmax(np.nan_to_num(logs, nan=-np.inf)), points[..., 1].sum(1) > cut

    for _ in range(4):
        for i, law in enumerate(laws):
            flat, weights, is_above = weighed([law], 3000)
            weights = weights * (is_above == i) / weights[is_above == i].sum()
            spread = np.cov(flat.T, aweights=weights) + 1e-4 * np.eye(flat.shape[1])
            laws[i] = stats.multivariate_t(weights @ flat, spread, df=6, seed=rng)
    _, weights, is_above = weighed(laws, 30_000)
    mass = weights @ is_above
    return Weighed(y, cut, mass, np.sqrt(weights**2 @ (is_above - mass) ** 2))


def _mergers(case, y):
    """A point near each mode: where the middle level joins the high one, and the low one."""

    def state(own):
        return [2.5, *optimize.minimize(lambda x: -case.log_density(own, x).sum(), case.start).x]

    return np.array([[state(y[low >= LEVELS]), state(y[low < LEVELS])] for low in (0, 1)])
