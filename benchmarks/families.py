"""Each family through `score` and `fit_ml`."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import bayeshmm as bh
from benchmarks import peers, problems
from benchmarks.harness import duration, in_turns, race, require, timed

STEPS = 20_000
CHAIN = {"initial": np.full(3, 1 / 3), "transition": problems.sticky(3, 0.95)}
SIZES = np.array([1.0, 4, 12])
SHARES = np.array([0.15, 0.5, 0.85])
ROWS = 0.1 + 0.7 * np.eye(3)
PAIRS = np.stack([2 * SIZES, 2 * SIZES + 3], 1)

# A family, its parameters, and the same distribution in NumPyro.
CASES = [
    (bh.Gaussian(), {"loc": SIZES, "scale": np.ones(3)}, dist.Normal),
    (
        bh.MultivariateGaussian(),
        {"loc": PAIRS, "covariance_matrix": np.eye(2) + 0.5},
        dist.MultivariateNormal,
    ),
    (bh.StudentT(), {"df": 5.0, "loc": SIZES, "scale": 1.0}, dist.StudentT),
    (
        bh.GaussianMixture(2),
        {"loc": PAIRS, "scale": 0.7, "probs": np.full((3, 2), 0.5)},
        lambda loc, scale, probs: dist.MixtureSameFamily(
            dist.Categorical(probs), dist.Normal(loc, scale)
        ),
    ),
    (bh.Exponential(), {"rate": SIZES**2}, dist.Exponential),
    (
        bh.Gamma(),
        {"mean": SIZES, "sd": SIZES / 2},
        lambda mean, sd: dist.Gamma((mean / sd) ** 2, mean / sd**2),
    ),
    (bh.LogNormal(), {"loc": np.log(SIZES), "scale": 0.4}, dist.LogNormal),
    (bh.Weibull(), {"scale": SIZES, "concentration": 3.0}, dist.Weibull),
    (bh.Beta(), {"concentration1": 20 * SHARES, "concentration0": 20 - 20 * SHARES}, dist.Beta),
    (bh.VonMises(), {"loc": np.array([-2.0, 0, 2]), "concentration": 4.0}, dist.VonMises),
    (bh.Poisson(), {"rate": SIZES}, dist.Poisson),
    (
        bh.NegativeBinomial(),
        {"mean": 3 * SIZES, "concentration": 8.0},
        lambda mean, concentration: dist.NegativeBinomialLogits(
            concentration, jnp.log(mean / concentration)
        ),
    ),
    (
        bh.ZeroInflated(bh.Poisson()),
        {"gate": 0.2, "rate": 2 * SIZES},
        dist.ZeroInflatedPoisson,
    ),
    (bh.Bernoulli(), {"probs": SHARES}, dist.Bernoulli),
    (bh.Binomial(10), {"probs": SHARES}, lambda probs: dist.Binomial(10, probs)),
    (bh.Categorical(), {"probs": ROWS}, dist.Categorical),
    (bh.Multinomial(5), {"probs": ROWS}, lambda probs: dist.Multinomial(5, probs)),
]


def simulated(model: bh.HMM, values: dict, steps: int) -> tuple[bh.Fit, np.ndarray]:
    """A model of three states at a case's values, and observations from it."""
    known = model.with_params(**CHAIN, **values)
    return known, known.simulate(steps).drop(columns="state").to_numpy().squeeze()


def families() -> Iterator[dict]:
    for family, values, distribution in CASES:
        model = bh.HMM(3, family)
        known, y = simulated(model, values, STEPS)

        @jax.enable_x64(True)
        @jax.jit
        def plain(values: dict, y: np.ndarray) -> jax.Array:
            terms = distribution(**values).log_prob(y[:, None])
            return peers.forward_scan(*map(jnp.log, CHAIN.values()), terms)

        ours, theirs = in_turns([lambda: known.score(y), lambda: float(plain(values, y))], 0.2)
        work = f"`{type(family).__name__}`, T={STEPS:,}"
        require(np.isclose(ours.result, theirs.result, 1e-7), work)
        fit = timed(lambda: model.fit_ml(y), 0)
        require(fit.result.log_likelihood > ours.result, work)
        yield race(work, ours, {"NumPyro": theirs.later}, 2) | {"`fit_ml`": duration(fit.later)}
