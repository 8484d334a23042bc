"""Distributions in NumPy and SciPy alone: the priors of truths, and laws that SciPy lacks."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

Values = dict[str, np.ndarray]


class Prior(NamedTuple):
    """One prior, stated twice: to the library, and in SciPy to draw the truth."""

    stated: dist.Distribution
    law: Any

    def draw(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return self.law.rvs(size=shape, random_state=rng)


def normal(mean: float, sd: float) -> Prior:
    return Prior(dist.Normal(mean, sd), stats.norm(mean, sd))


def log_normal(mean: float, sd: float) -> Prior:
    return Prior(dist.LogNormal(mean, sd), stats.lognorm(sd, scale=np.exp(mean)))


def gamma(shape: float, rate: float) -> Prior:
    return Prior(dist.Gamma(shape, rate), stats.gamma(shape, scale=1 / rate))


def beta(ones: float, zeros: float) -> Prior:
    return Prior(dist.Beta(ones, zeros), stats.beta(ones, zeros))


def dirichlet(*counts: float) -> Prior:
    return Prior(dist.Dirichlet(np.array(counts, float)), stats.dirichlet(counts))


def von_mises(direction: float, concentration: float) -> Prior:
    return Prior(dist.VonMises(direction, concentration), stats.vonmises(concentration, direction))


def log_density(law: Any, y: np.ndarray) -> np.ndarray:
    return law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)


def choose(rng: np.random.Generator, probs: np.ndarray) -> np.ndarray:
    """An index for each row of probabilities."""
    return rng.multinomial(1, probs).argmax(-1)


@dataclass
class Inflated:
    """0 with probability `gate`, and otherwise a draw from `law`."""

    law: Any
    gate: np.ndarray

    def rvs(self, size: tuple, random_state: np.random.Generator) -> np.ndarray:
        return self.law.rvs(size, random_state) * (random_state.random(size) > self.gate)

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        own_zeros = self.law.pmf(0) if hasattr(self.law, "pmf") else 0
        at_zero = np.log(self.gate + (1 - self.gate) * own_zeros)
        return np.where(y == 0, at_zero, np.log1p(-self.gate) + log_density(self.law, y))


@dataclass
class NormalMixture:
    """Components lie along the last axis."""

    loc: np.ndarray
    scale: np.ndarray
    probs: np.ndarray

    def rvs(self, size: tuple, random_state: np.random.Generator) -> np.ndarray:
        shape = (*size, self.probs.shape[-1])
        picked = random_state.multinomial(1, np.broadcast_to(self.probs, shape))
        return (picked * random_state.normal(self.loc, self.scale, shape)).sum(-1)

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        terms = stats.norm.logpdf(y[..., None], self.loc, self.scale)
        return special.logsumexp(terms + np.log(self.probs), -1)


@dataclass
class Symbols:
    """Codes 0, 1, ... with the probabilities along the last axis."""

    probs: np.ndarray

    def rvs(self, size: tuple, random_state: np.random.Generator) -> np.ndarray:
        return choose(random_state, np.broadcast_to(self.probs, (*size, self.probs.shape[-1])))

    def logpmf(self, y: np.ndarray) -> np.ndarray:
        return ((y[..., None] == np.arange(self.probs.shape[-1])) * np.log(self.probs)).sum(-1)
