"""Families on the whole real line besides the Gaussian."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from numpyro.distributions import constraints

from bayeshmm.kernels.xla.logarithm import log1p
from bayeshmm.model.emissions.family import Family, Observed
from bayeshmm.model.emissions.gaussian import WIDTH, scale_prior
from bayeshmm.model.emissions.incomplete import incomplete_beta
from bayeshmm.model.emissions.log_gamma import log_rising
from bayeshmm.model.emissions.scaling import scale_of
from bayeshmm.support.pytree import Array, Values


def df_prior() -> dist.Distribution:
    """For degrees of freedom: 90% of its weight lies between 1.4 and 38."""
    return dist.LogNormal(2.0, 1.0)


class StudentT(Family):
    """Heavy-tailed observations about `loc`, with `df` degrees of freedom and a `scale`."""

    parameters: ClassVar = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    sizes = ("scale",)

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        centre, spread, within = scale_of(y)
        loc = dist.Normal(centre, WIDTH * spread)
        return {"df": df_prior(), "loc": loc, "scale": scale_prior(within)}

    def distribution(self, df: Array, loc: Array, scale: Array) -> dist.Distribution:
        return dist.StudentT(df, loc, scale)

    def log_prob(self, y: Array, df: Array, loc: Array, scale: Array) -> Array:
        peak = log_rising(df / 2, 0.5) - jnp.log(np.sqrt(2 * np.pi) * scale)
        return peak - (df + 1) / 2 * log1p((y - loc) ** 2 * (1 / (df * scale**2)))

    def cdf(self, y: Array, df: Array, loc: Array, scale: Array) -> Array:
        z = (y - loc) / scale
        tail = (
            incomplete_beta(jnp.minimum(df, 1e7) / 2, 0.5, 1 / (1 + z**2 / df), 1 / (1 + df / z**2))
            / 2
        )
        # ML sends df to infinity on normal data, where the incomplete beta loses its digits.
        return jnp.where(df > 1e7, ndtr(z), jnp.where(z < 0, tail, 1 - tail))

    def matched(self, y: np.ndarray) -> Values:
        return {"loc": np.median(y), "scale": abs(y - np.median(y)).mean()}

    def moments(self, values: Values) -> tuple[Array, Array]:
        # The true moments need not exist.
        return values["loc"], values["scale"]

    def mean_and_sd(self, values: Values) -> tuple[Array, Array]:
        """With `df` of 1 or less there is no mean, and this is the centre."""
        df = values["df"]
        return values["loc"], values["scale"] * jnp.sqrt(df / jnp.maximum(df - 2, 0))

    def features(self, observed: Observed) -> np.ndarray:
        y = super().features(observed)
        return np.clip(y, *np.nanquantile(y, [0.02, 0.98], axis=0))
