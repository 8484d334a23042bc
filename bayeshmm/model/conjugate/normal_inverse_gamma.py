"""The normal-inverse-gamma prior on a mean and a variance."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayeshmm.model.conjugate.base import (
    Conjugate,
    Goal,
    Site,
    gamma_divergence,
    log_gap,
    over_shared,
)
from bayeshmm.model.parameters.priors import describe
from bayeshmm.support.pytree import Array, Values, pytree


@dataclass(frozen=True, eq=False)
class NormalInverseGamma:
    """variance ~ InverseGamma(shape, scale) and mean ~ Normal(loc, variance / count).

    Each argument is a number, or an array with an entry for each state.
    """

    loc: Any
    count: Any
    shape: Any
    scale: Any


@pytree
class MeanAndVariance(Conjugate):
    """The normal-inverse-gamma prior, over whichever of `loc` and `scale` are free.

    `loc` and `count` are None if the mean is fixed. `shape` and `scale` are None if the standard
    deviation is, and `sd` then holds it.
    """

    loc: Array
    count: Array
    shape: Array
    scale: Array
    sd: Array

    def update(self, statistics: tuple[Array, Array, Array], values: Values) -> Self:
        # The sums are of deviations from the current means, so no digits cancel.
        n, first, squares = statistics
        posterior = self
        if self.loc is not None:
            offset, count = self.loc - values["loc"], self.count + n
            shift = (self.count * offset + first) / jnp.where(count > 0, count, 1)
            squares = squares + self.count * offset**2 - count * shift**2
            posterior = replace(posterior, loc=values["loc"] + shift, count=count)
        if self.shape is None:
            return posterior
        shape = self.shape + over_shared(n, self.shape) / 2
        scale = self.scale + over_shared(jnp.maximum(squares, 0), self.shape) / 2
        return replace(posterior, shape=shape, scale=scale)

    @property
    def _power(self) -> Array:
        """The power of 1 / variance in the density, less `shape`."""
        assert self.shape is not None
        return 1 + (0 if self.loc is None else self.loc.size / self.shape.size / 2)

    def mode(self, values: Values) -> Values:
        mode = {} if self.loc is None else {"loc": self.loc}
        if self.shape is not None:
            power = self.shape + self._power
            mode["scale"] = jnp.where(power > 1e-9, jnp.sqrt(self.scale / power), values["scale"])
        return mode

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        shapes = jnp.zeros(0) if self.shape is None else self.shape
        return shapes, (0,) if self.loc is None else self.loc.shape

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        draw = {}
        if self.scale is not None:
            # A vague prior on an empty state can ask for more than a float holds.
            draw["scale"] = jnp.sqrt(self.scale) * jnp.exp(jnp.minimum(-log_gamma / 2, 200))
        if self.count is not None:
            draw["loc"] = self.loc + normal * draw.get("scale", self.sd) / jnp.sqrt(self.count)
        return draw

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        sd = self.sd if self.scale is None else values["scale"]
        if self.scale is not None:
            log_gamma = jnp.log(self.scale / sd**2)
        if self.count is not None:
            normal = (values["loc"] - self.loc) * jnp.sqrt(self.count) / sd
        return log_gamma, normal

    def log_density(self, values: Values) -> Array:
        return self.log_terms(values).sum()

    def log_terms(self, values: Values) -> Array:
        """`log_density` for each variance."""
        variance, squares = values["scale"] ** 2, 0.0
        if self.loc is not None:
            squares = over_shared(self.count * (values["loc"] - self.loc) ** 2 / 2, variance)
        if self.shape is None:
            return -squares / variance
        return -(self.shape + self._power) * jnp.log(variance) - (self.scale + squares) / variance

    def log_height(self, at_peak: Array) -> Array:
        """The log of the peak or the integral of exp(`log_terms`), less what `shape` alone sets."""
        height = -(self.shape + at_peak * self._power) * jnp.log(self.scale)
        return height if self.count is None else height - (1 - at_peak) * jnp.log(self.count) / 2

    def log_jacobian(self, values: Values) -> Array:
        return 0.0 if self.shape is None else jnp.log(values["scale"]).sum()

    def declare(self, site: Site, values: Values) -> Values:
        drawn = {}
        if self.shape is not None:
            drawn["scale"] = site("scale", root_inverse_gamma(self.shape, self.scale).to_event())
        if self.count is not None:
            sd: Array = drawn.get("scale", self.sd)
            drawn["loc"] = site("loc", dist.Normal(self.loc, sd / jnp.sqrt(self.count)).to_event())
        return drawn

    def for_estimator(self, goal: Goal) -> Self:
        if goal != "ml":
            return self
        flat = self if self.count is None else replace(self, count=0 * self.count)
        if self.shape is None:
            return flat
        return replace(flat, shape=0 * self.shape - self._power, scale=0 * self.shape)

    def typical(self) -> dict[str, tuple[Array, Array]]:
        sd = self.sd if self.shape is None else np.sqrt(self.scale / self.shape)
        unit = None if self.count is None else sd / np.sqrt(np.minimum(self.count, 1))
        return {"loc": (self.loc, unit), "scale": (sd, 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        both = {"loc": [self.loc, self.count], "scale": [self.shape, self.scale]}
        return {name: arrays for name, arrays in both.items() if arrays[0] is not None}

    @property
    def _harmonic_variance(self) -> Array:
        """1 over the expected precision."""
        return self.sd**2 if self.shape is None else self.scale / self.shape

    def effective(self) -> Values:
        values = {} if self.loc is None else {"loc": self.loc}
        return (
            values if self.shape is None else values | {"scale": jnp.sqrt(self._harmonic_variance)}
        )

    def correction(self, statistics: tuple[Array, ...]) -> Array:
        of_scale = 0 if self.shape is None else log_gap(self.shape)
        return statistics[0] * (of_scale - (0 if self.count is None else 1 / self.count)) / 2

    def divergence(self, prior: Self) -> Array:
        total = 0.0
        if self.loc is not None:
            ratio, offset = (
                prior.count / self.count,
                (self.loc - prior.loc) ** 2 / self._harmonic_variance,
            )
            total += (ratio - 1 - jnp.log(ratio) + prior.count * offset).sum() / 2
        if self.shape is not None:
            total += gamma_divergence(self.shape, self.scale, prior.shape, prior.scale)
        return total

    def __str__(self) -> str:
        if self.shape is None:
            return f"Normal({describe(loc=self.loc, scale=self.sd / np.sqrt(self.count))})"
        variance = describe(shape=self.shape, scale=self.scale)
        if self.loc is None:
            return f"sqrt(InverseGamma({variance}))"
        return f"NormalInverseGamma({describe(loc=self.loc, count=self.count)}, {variance})"


def root_inverse_gamma(shape: Array, scale: Array) -> dist.Distribution:
    """The distribution of a standard deviation whose variance is inverse gamma."""
    root = dist.transforms.PowerTransform(0.5)
    return dist.TransformedDistribution(dist.InverseGamma(shape, scale), root)
