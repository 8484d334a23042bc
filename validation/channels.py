"""Each emission family under an explicit prior, with a simulator and a density of its own.

Values have a leading axis of draws, N. `steps` holds the design: "sequence", "group" and "x".
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

import bayeshmm as bh
from validation import laws
from validation.laws import Values, beta, dirichlet, gamma, log_normal, normal

MISSING = 0.1  # the share of each column


class Channel(ABC):
    """Columns of the data that one family explains."""

    name: str
    family: bh.Family
    width = 1

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.name + f"_{d}" * (self.width > 1) for d in range(self.width))

    @abstractmethod
    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        """One draw from the prior, without the axis of draws."""

    def given_design(self, rng: np.random.Generator, truth: Values, steps: Values) -> Values:
        """The truth, with any parameters whose prior depends on the covariates."""
        return truth

    @abstractmethod
    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        """Observations (T, width) along `steps["state"]`, with some of them missing."""

    @abstractmethod
    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        """(T, N, K), and 0 where a step adds no term."""


@dataclass
class Scalar(Channel):
    """One column, whose `law` takes the steps and then the parameters by name."""

    name: str
    family: bh.Family
    draw: Callable[[np.random.Generator, int, int], Values]
    law: Callable[..., Any]

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        return self.draw(rng, states, groups)

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        path = steps["state"]
        law = self.law(steps, **{name: value[None] for name, value in truth.items()})
        y = law.rvs((len(path), 1, steps["num_states"]), rng)[np.arange(len(path)), :, path]
        return np.where(rng.random(y.shape) < MISSING, np.nan, y)

    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        y = y[..., None]
        return np.where(np.isnan(y), 0, laws.log_density(self.law(steps, **values), y))


def independent(name: str, family: Callable, law: Callable, **priors: laws.Prior) -> Scalar:
    """A family whose parameters have one prior each."""
    return Scalar(
        name,
        family(**{key: prior.stated for key, prior in priors.items()}),
        lambda rng, states, _: {key: prior.draw(rng, states) for key, prior in priors.items()},
        lambda _, **values: law(**values),
    )


def inflated(inner: Scalar) -> Scalar:
    prior = beta(2, 5)
    return Scalar(
        f"inflated_{inner.name}",
        bh.ZeroInflated(inner.family, gate=prior.stated),
        lambda rng, states, groups: (
            inner.draw(rng, states, groups) | {"gate": prior.draw(rng, states)}
        ),
        lambda steps, gate, **values: laws.Inflated(inner.law(steps, **values), gate),
    )


NIG = bh.NormalInverseGamma(loc=1.0, count=1.0, shape=4.0, scale=3.0)


def _mean_and_sd(rng: np.random.Generator, *shape: int, shared: bool = False) -> Values:
    scale = np.sqrt(NIG.scale / rng.gamma(NIG.shape, size=() if shared else shape))
    return {"loc": rng.normal(NIG.loc, scale / np.sqrt(NIG.count), shape), "scale": scale}


def _glm(response: str, law: Callable) -> Scalar:
    prior = normal(0.2, 0.5)
    return Scalar(
        f"{response}_regression",
        bh.Regression(["x"], response=response, coef=prior.stated),
        lambda rng, states, _: {"coef": prior.draw(rng, states, 2)},
        lambda steps, coef: law(coef[..., 0] + coef[..., 1] * steps["x"][:, None, None]),
    )


def pooled(
    name: str, family: Callable, key: str, prior: laws.Prior, shift: Callable, law: Callable
) -> Scalar:
    """The parameter `key` has a value for each group: `shift(population, effect)`."""
    spread_scale = 0.5

    def draw(rng: np.random.Generator, states: int, groups: int) -> Values:
        population, spread = prior.draw(rng, states), abs(rng.normal(0, spread_scale, states))
        by_group = shift(population, rng.normal(0, spread, (groups, states)))
        return {key: population, f"{key}_spread": spread, f"{key}_by_group": by_group}

    return Scalar(
        name,
        family(**{key: bh.Pooled("group", prior.stated, spread=spread_scale)}),
        draw,
        lambda steps, **values: law(values[f"{key}_by_group"].swapaxes(0, 1)[steps["group"]]),
    )


GAUSSIAN = Scalar(
    "gaussian",
    bh.Gaussian(prior=NIG),
    lambda rng, states, _: _mean_and_sd(rng, states),
    lambda _, loc, scale: stats.norm(loc, scale),
)
SHARED_SCALE = Scalar(
    "shared",
    bh.Gaussian(scale=bh.Shared(), prior=NIG),
    lambda rng, states, _: _mean_and_sd(rng, states, shared=True),
    lambda _, loc, scale: stats.norm(loc, scale[:, None]),
)
LOG_NORMAL = Scalar(
    "lognormal",
    bh.LogNormal(prior=NIG),
    GAUSSIAN.draw,
    lambda _, loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
)
_WEIGHTS = dirichlet(3, 3)
MIXTURE = Scalar(
    "mixture",
    bh.GaussianMixture(2, probs=_WEIGHTS.stated, prior=NIG),
    lambda rng, states, _: _mean_and_sd(rng, states, 2) | {"probs": _WEIGHTS.draw(rng, states)},
    lambda _, **values: laws.NormalMixture(**values),
)
POISSON = independent("poisson", bh.Poisson, lambda rate: stats.poisson(rate), rate=gamma(6, 2))
EXPONENTIAL = independent(
    "exponential", bh.Exponential, lambda rate: stats.expon(scale=1 / rate), rate=gamma(4, 2)
)
BERNOULLI = independent(
    "bernoulli", bh.Bernoulli, lambda probs: stats.bernoulli(probs), probs=beta(2, 3)
)
BINOMIAL = independent(
    "binomial",
    lambda probs: bh.Binomial(5, probs),
    lambda probs: stats.binom(5, probs),
    probs=beta(6, 4),
)
CATEGORICAL = independent(
    "categorical", lambda probs: bh.Categorical(3, probs), laws.Symbols, probs=dirichlet(2, 3, 4)
)
STUDENT = independent(
    "student", bh.StudentT, stats.t, df=gamma(4, 0.8), loc=normal(1, 1), scale=log_normal(0, 0.3)
)
GAMMA = independent(
    "gamma",
    bh.Gamma,
    lambda mean, sd: stats.gamma((mean / sd) ** 2, scale=sd**2 / mean),
    mean=log_normal(1, 0.3),
    sd=log_normal(0.5, 0.3),
)
WEIBULL = independent(
    "weibull",
    bh.Weibull,
    lambda scale, concentration: stats.weibull_min(concentration, scale=scale),
    scale=log_normal(1, 0.4),
    concentration=log_normal(0.5, 0.3),
)
BETA = independent(
    "beta",
    bh.Beta,
    lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
    concentration1=log_normal(0.8, 0.35),
    concentration0=log_normal(1.2, 0.35),
)
# The directions straddle the seam at pi.
VON_MISES = independent(
    "vonmises",
    bh.VonMises,
    lambda loc, concentration: stats.vonmises(concentration, loc),
    loc=laws.von_mises(3, 2),
    concentration=gamma(5, 2.5),
)
NEGATIVE_BINOMIAL = independent(
    "negative_binomial",
    bh.NegativeBinomial,
    lambda mean, concentration: stats.nbinom(concentration, concentration / (concentration + mean)),
    mean=gamma(4, 1),
    concentration=log_normal(0.7, 0.6),
)
POISSON_REGRESSION = _glm("poisson", lambda predictor: stats.poisson(np.exp(predictor)))
LOGISTIC_REGRESSION = _glm("logistic", lambda predictor: stats.bernoulli(special.expit(predictor)))
POOLED_MEAN = pooled(
    "gaussian", lambda loc: bh.Gaussian(loc, 1.0), "loc", normal(0, 2), np.add, stats.norm
)
POOLED_RATE = pooled(
    "poisson", bh.Poisson, "rate", gamma(3, 0.5), lambda a, b: a * np.exp(b), stats.poisson
)
