"""Every emission family, with true parameters for two states and SciPy's version of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

import bayeshmm as bh

CHAIN = {"initial": np.array([0.5, 0.5]), "transition": np.array([[0.9, 0.1], [0.15, 0.85]])}


class Oracle:
    """One state's distribution. Values are (T,) for one column and (T, D) for several."""

    def __init__(self, frozen):
        self.frozen = frozen
        self.discrete = hasattr(frozen, "logpmf")

    def log_density(self, y):
        return self.frozen.logpmf(y) if self.discrete else self.frozen.logpdf(y)

    def bounds(self, y):
        return self.frozen.cdf(y - self.discrete), self.frozen.cdf(y)

    def draw(self, size, rng):
        return self.frozen.rvs(size=size, random_state=rng)


class Joint(Oracle):
    def __init__(self, frozen, marginals):
        super().__init__(frozen)
        self.bounds = Oracle(marginals).bounds


class Angles(Oracle):
    def bounds(self, y):
        return (self.frozen.cdf(y) - self.frozen.cdf(-np.pi),) * 2


class Mixed:
    def __init__(self, weights, parts):
        self.weights, self.parts = weights, parts

    def log_density(self, y):
        densities = [part.logpdf(y).reshape(len(y), -1).sum(1) for part in self.parts]
        return np.log(self.weights @ np.exp(densities))

    def bounds(self, y):
        return (np.tensordot(self.weights, [part.cdf(y) for part in self.parts], 1),) * 2

    def draw(self, size, rng):
        shape = (size, *np.shape(self.parts[0].mean()))
        draws = np.array([part.rvs(shape, random_state=rng) for part in self.parts])
        return draws[rng.choice(len(draws), size, p=self.weights), np.arange(size)]


class Gated(Oracle):
    def __init__(self, gate, frozen):
        super().__init__(frozen)
        self.gate = gate

    def log_density(self, y):
        own = np.where((y > 0) | self.discrete, np.exp(super().log_density(y)), 0)
        return np.log(self.gate * (y == 0) + (1 - self.gate) * own)

    def bounds(self, y):
        below, upto = (self.gate + (1 - self.gate) * p for p in super().bounds(y))
        return below * (y > 0), upto

    def draw(self, size, rng):
        return super().draw(size, rng) * (rng.random(size) > self.gate)


def gamma(mean, sd):
    return stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)


def negative_binomial(mean, concentration):
    return stats.nbinom(concentration, concentration / (concentration + mean))


def mixture(loc, scale, probs):
    return Mixed(probs, [stats.norm(*pair) for pair in zip(loc, scale, strict=True)])


@dataclass(frozen=True)
class Case:
    """`bad` is a value outside the support. State 0 is the one that a fit puts first."""

    name: str
    family: bh.Family
    params: dict
    oracle: Callable
    conjugate: bool
    bad: object = np.inf
    width: int = 1

    @property
    def columns(self):
        return [self.name] if self.width == 1 else [f"{self.name}{d}" for d in range(self.width)]

    @property
    def key(self):
        return self.name if self.width == 1 else tuple(self.columns)

    @property
    def truth(self):
        """The parameters under their names in a dict of channels."""
        return {f"{'_'.join(self.columns)}_{n}": np.array(v) for n, v in self.params.items()}

    @property
    def oracles(self):
        by_state = [{n: np.array(v[k]) for n, v in self.params.items()} for k in range(2)]
        made = [self.oracle(**values) for values in by_state]
        return [x if isinstance(x, Oracle | Mixed) else Oracle(x) for x in made]

    def log_emission(self, frame):
        """SciPy's log-density of each row in each state, and 0 for missing rows."""
        y = frame[self.columns].dropna()
        terms = np.zeros((len(frame), 2))
        values = y.to_numpy() if self.width > 1 else y[self.name].to_numpy()
        for k, oracle in enumerate(self.oracles if len(y) else []):
            terms[y.index, k] = oracle.log_density(values)
        return terms


# fmt: off
CASES = [
    Case("normal", bh.Gaussian(), {"loc": [-1, 2], "scale": [0.7, 1.2]}, stats.norm, True),
    Case(
        "vector", bh.MultivariateGaussian(),
        {"loc": [[0, 1], [2, -1]],
         "covariance_matrix": [[[1, 0.5], [0.5, 1]], [[0.5, -0.2], [-0.2, 2]]]},
        lambda loc, covariance_matrix: Joint(
            stats.multivariate_normal(loc, covariance_matrix),
            stats.norm(loc, np.sqrt(np.diag(covariance_matrix)))),
        True, width=2,
    ),
    Case(
        "heavy vector", bh.MultivariateStudentT(),
        {"df": [4, 7], "loc": [[0, 1], [4, -3]],
         "scale_matrix": [[[1, 0.5], [0.5, 1]], [[0.5, -0.2], [-0.2, 2]]]},
        lambda df, loc, scale_matrix: Joint(
            stats.multivariate_t(loc, scale_matrix, df),
            stats.t(df, loc, np.sqrt(np.diag(scale_matrix)))),
        False, width=2,
    ),
    Case(
        "symbol", bh.Categorical(3), {"probs": [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]]},
        lambda probs: stats.rv_discrete(values=(range(3), probs)), True, 3,
    ),
    Case("flag", bh.Bernoulli(), {"probs": [0.1, 0.85]}, lambda probs: stats.bernoulli(probs),
         True, 2),
    Case("count", bh.Poisson(), {"rate": [1.5, 7]}, lambda rate: stats.poisson(rate), True, 1.5),
    Case("wait", bh.Exponential(), {"rate": [4, 0.3]}, lambda rate: stats.expon(scale=1 / rate),
         True, -1),
    Case(
        "lognormal", bh.LogNormal(), {"loc": [0, 2], "scale": [0.5, 0.8]},
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)), True, 0,
    ),
    Case("hits", bh.Binomial(12), {"probs": [0.2, 0.6]}, lambda probs: stats.binom(12, probs),
         True, 13),
    Case(
        "votes", bh.Multinomial(8), {"probs": [[0.1, 0.3, 0.6], [0.5, 0.3, 0.2]]},
        lambda probs: Joint(stats.multinomial(8, probs), stats.binom(8, probs)), True, -1, 3,
    ),
    Case(
        "mixture", bh.GaussianMixture(2),
        {"loc": [[-4, 0], [2, 6]], "scale": [[0.6, 0.8], [0.5, 1]],
         "probs": [[0.3, 0.7], [0.6, 0.4]]},
        mixture, True,
    ),
    Case(
        "blobs", bh.GaussianMixture(2),
        {"loc": [[[-4, 1], [0, -2]], [[2, 3], [6, 0]]],
         "scale": [[[0.6, 1], [0.8, 0.7]], [[0.7, 0.6], [1, 0.9]]],
         "probs": [[0.4, 0.6], [0.5, 0.5]]},
        mixture, True, width=2,
    ),
    Case(
        "catch", bh.ZeroInflated(bh.Poisson()), {"rate": [2, 9], "gate": [0.4, 0.15]},
        lambda rate, gate: Gated(gate, stats.poisson(rate)), True, -1,
    ),
    Case(
        "spend", bh.ZeroInflated(bh.LogNormal()),
        {"loc": [0, 2], "scale": [0.5, 0.6], "gate": [0.4, 0.1]},
        lambda loc, scale, gate: Gated(gate, stats.lognorm(scale, scale=np.exp(loc))), True, -1,
    ),
    Case("heavy", bh.StudentT(), {"df": [3, 5], "loc": [-2, 2], "scale": [0.6, 1]}, stats.t, False),
    Case("step", bh.Gamma(), {"mean": [0.5, 5], "sd": [0.6, 2.5]}, gamma, False, 0),
    Case(
        "wind", bh.Weibull(), {"scale": [2, 9], "concentration": [1.2, 3]},
        lambda scale, concentration: stats.weibull_min(concentration, scale=scale), False, -2,
    ),
    Case(
        "share", bh.Beta(), {"concentration1": [0.8, 9], "concentration0": [5, 4]},
        lambda concentration1, concentration0: stats.beta(concentration1, concentration0), False, 1,
    ),
    Case("reads", bh.NegativeBinomial(), {"mean": [3, 30], "concentration": [1.5, 5]},
         negative_binomial, False, 0.5),
    Case(
        "turn", bh.VonMises(), {"loc": [-2.6, 0.3], "concentration": [2, 8]},
        lambda loc, concentration: Angles(stats.vonmises(concentration, loc)), False, 90,
    ),
    Case(
        "rain", bh.ZeroInflated(bh.Gamma()), {"mean": [1, 8], "sd": [0.8, 4], "gate": [0.5, 0.1]},
        lambda mean, sd, gate: Gated(gate, gamma(mean, sd)), False, -1,
    ),
    Case(
        "eggs", bh.ZeroInflated(bh.NegativeBinomial()),
        {"mean": [5, 40], "concentration": [4, 6], "gate": [0.4, 0.1]},
        lambda mean, concentration, gate: Gated(gate, negative_binomial(mean, concentration)),
        False, 2.5,
    ),
    # With the intercept alone, a regression is its response's family under another parameter.
    Case("choice", bh.Regression(response="logistic"), {"coef": [[-2], [1.5]]},
         lambda coef: stats.bernoulli(special.expit(coef[0])), False, 2),
]
# fmt: on
BY_NAME = {case.name: case for case in CASES}


def model_of(cases, **options):
    """One model with a channel for each case."""
    return bh.HMM(2, {case.key: case.family for case in cases}, **options)


def truth_of(cases):
    return CHAIN | {name: value for case in cases for name, value in case.truth.items()}


def simulate(lengths, seed=0, missing=0.1):
    """SciPy's draws for every case along one path, with the columns "sequence" and "state"."""
    rng, path = np.random.default_rng(seed), []
    for length in lengths:
        for t in range(length):
            path.append(rng.choice(2, p=CHAIN["transition"][path[-1]] if t else CHAIN["initial"]))
    frame = pd.DataFrame({"sequence": np.repeat(range(len(lengths)), lengths), "state": path})
    for case in CASES:
        both = np.array([oracle.draw(len(path), rng) for oracle in case.oracles], float)
        y = both[path, np.arange(len(path))].reshape(len(path), -1)
        y[rng.random(len(path)) < missing] = np.nan
        frame[case.columns] = y
    return frame
