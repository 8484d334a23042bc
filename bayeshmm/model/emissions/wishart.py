"""The normal-inverse-Wishart prior of a mean vector and a covariance matrix."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular

from bayeshmm.model.conjugate import Conjugate, Goal, Site, pooled
from bayeshmm.model.priors import describe
from bayeshmm.model.pytree import Array, Values, pytree


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """covariance ~ InverseWishart(df, scale_matrix) and mean ~ Normal(loc, covariance / count).

    Each argument is the same for all states, or has a leading axis with an entry for each.
    """

    loc: Any
    count: Any
    df: Any
    scale_matrix: Any


@pytree
class MeanAndCovariance(Conjugate):
    """The prior over whichever of `loc` and `covariance_matrix` are free.

    `loc` and `count` are None if the mean is fixed. `df` and `scale` are None if the covariance
    is, and `covariance` then holds it.
    """

    loc: Array
    count: Array
    df: Array
    scale: Array
    covariance: Array

    def update(self, statistics: tuple[Array, Array, Array], values: Values) -> Self:
        # The sums are of deviations from the current means, so no digits cancel.
        n, first, products = statistics
        posterior = self
        if self.count is not None:
            offset, count = self.loc - values["loc"], self.count + n
            shift = (self.count[:, None] * offset + first) / jnp.where(count > 0, count, 1)[:, None]
            products = products + outer(offset, self.count) - outer(shift, count)
            posterior = replace(posterior, loc=values["loc"] + shift, count=count)
        if self.df is None:
            return posterior
        scale = self.scale + pooled(products, self.scale)
        return replace(posterior, df=self.df + pooled(n, self.df), scale=(scale + scale.mT) / 2)

    @property
    def _power(self) -> Array:
        """Twice the power of 1 / determinant in the density, less `df`."""
        assert self.scale is not None and self.df is not None
        return (
            self.scale.shape[-1] + 1 + (0 if self.count is None else self.count.size / self.df.size)
        )

    def mode(self, values: Values) -> Values:
        mode = {} if self.loc is None else {"loc": self.loc}
        if self.df is not None:
            power = (self.df + self._power)[..., None, None]
            current = values["covariance_matrix"]
            mode["covariance_matrix"] = jnp.where(power > 1e-9, self.scale / power, current)
        return mode

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        count = sum(x.size for x in (self.loc, self.scale) if x is not None)
        if self.df is None or self.scale is None:
            return jnp.zeros(0), (count,)
        return (self.df[..., None] - jnp.arange(self.scale.shape[-1])) / 2, (count,)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        draw = {}
        if self.scale is None:
            root = jnp.linalg.cholesky(self.covariance)
        else:
            # Bartlett's factor of a standard Wishart matrix.
            bartlett = jnp.tril(normal[-self.scale.size :].reshape(self.scale.shape), -1)
            bartlett += jnp.eye(self.scale.shape[-1]) * jnp.sqrt(2 * jnp.exp(log_gamma))[..., None]
            root = solve_triangular(bartlett, jnp.linalg.cholesky(self.scale).mT, lower=True).mT
            draw["covariance_matrix"] = root @ root.mT
        if self.loc is not None:
            step = root @ normal[: self.loc.size].reshape(*self.loc.shape, 1)
            draw["loc"] = self.loc + step[..., 0] / jnp.sqrt(self.count)[:, None]
        return draw

    def log_density(self, values: Values) -> Array:
        whiten, log_determinant = whitening(values["covariance_matrix"])
        precision, total = whiten.mT @ whiten, 0.0
        if self.loc is not None:
            total -= (precision * outer(values["loc"] - self.loc, self.count)).sum() / 2
        if self.df is not None:
            total -= ((self.df + self._power) * log_determinant).sum() / 2
            total -= (precision * self.scale).sum() / 2
        return total

    def declare(self, site: Site, values: Values) -> Values:
        drawn = {}
        if self.df is not None:
            prior = dist.InverseWishart(self.df, scale_matrix=self.scale)
            drawn["covariance_matrix"] = site("covariance_matrix", prior.to_event())
        if self.count is not None:
            covariance = drawn.get("covariance_matrix", self.covariance) / self.count[:, None, None]
            drawn["loc"] = site("loc", dist.MultivariateNormal(self.loc, covariance).to_event())
        return drawn

    def aimed(self, goal: Goal) -> Self:
        if goal != "ml":
            return self
        flat = self if self.count is None else replace(self, count=0 * self.count)
        if self.df is None or self.scale is None:
            return flat
        return replace(flat, df=0 * self.df - self._power, scale=0 * self.scale)

    def typical(self) -> dict[str, tuple[Array, Array]]:
        covariance = self.covariance if self.df is None else self.scale / self.df[..., None, None]
        sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        unit = None if self.count is None else sd / np.sqrt(np.minimum(self.count, 1))[:, None]
        return {"loc": (self.loc, unit), "covariance_matrix": (covariance, 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        both = {"loc": [self.loc, self.count], "covariance_matrix": [self.df, self.scale]}
        return {name: arrays for name, arrays in both.items() if arrays[0] is not None}

    def __str__(self) -> str:
        given = {"loc": self.loc, "count": self.count, "df": self.df, "scale_matrix": self.scale}
        name = "Normal" * (self.loc is not None) + "InverseWishart" * (self.df is not None)
        return f"{name}({describe(**{k: v for k, v in given.items() if v is not None})})"


def outer(x: Array, weight: Array) -> Array:
    """weight * x x' over the last axis of x."""
    return weight[..., None, None] * x[..., :, None] * x[..., None, :]


def whitening(covariance: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factors of covariance matrices, and their log determinants."""
    root = jnp.linalg.cholesky(covariance)
    identity = jnp.broadcast_to(jnp.eye(root.shape[-1]), root.shape)
    log_determinant = 2 * jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(-1)
    return solve_triangular(root, identity, lower=True), log_determinant
