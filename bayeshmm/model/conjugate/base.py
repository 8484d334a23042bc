"""Conjugate priors. Each states its update once; EM takes the mode and Gibbs a draw."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from numpyro.distributions import Distribution

from bayeshmm.support.pytree import Array, Values

# "start" is the mode in unconstrained space, which always exists: chains start from it.
Goal = Literal["ml", "map", "start", "bayes"]
Site = Callable[[str, Distribution], Array]

TINY = np.finfo(float).tiny


class Conjugate(ABC):
    """A prior over some parameters of one component, under that component's own names."""

    @abstractmethod
    def update(self, statistics: Any, values: Values) -> Self:
        """The posterior, given the component's statistics, which it gathered at `values`."""

    @abstractmethod
    def mode(self, values: Values) -> Values:
        """The mode. Entries that nothing informs keep their `values`."""

    @abstractmethod
    def noise(self) -> tuple[Array, tuple[int, ...]]:
        """What a draw needs: the shape parameters of its gammas, and the shape of its normals."""

    @abstractmethod
    def draw(self, log_gamma: Array, normal: Array) -> Values:
        """A draw, from the logs of standard gammas and from standard normals."""

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        """The noise from which `draw` gives `values`, with spare noise for what they leave open.

        Gibbs uses it to overrelax. The default, all spare noise, makes its draws independent.
        """
        return log_gamma, normal

    @abstractmethod
    def log_density(self, values: Values) -> Array:
        """The log density that `mode` maximises, up to a constant."""

    def log_jacobian(self, values: Values) -> Array:
        """What to add to `log_density` for a density over the reported parameters."""
        return 0.0

    @abstractmethod
    def declare(self, site: Site, values: Values) -> Values:
        """The same prior as NumPyro distributions, each passed to `site` for its value."""

    @abstractmethod
    def for_estimator(self, goal: Goal) -> Self:
        """The prior that an estimator uses; for ML the flat one."""

    @abstractmethod
    def typical(self) -> dict[str, tuple[Array, Array]]:
        """For each parameter, a typical value and a unit of change."""

    @abstractmethod
    def constants(self) -> dict[str, list[Array]]:
        """For each parameter, its hyperparameters, each with that parameter's leading axes."""

    # Variational Bayes, with this as the distribution q. Each gives NaN where q is not proper.

    def effective(self) -> Values:
        """The values at which log p(y | parameters) is its mean under q, less the `correction`."""
        raise NotImplementedError

    def correction(self, statistics: Any) -> Array:
        """What to add to that, (T, K or 1, ...), given the `statistics` of `EachStep`."""
        return jnp.zeros((1, 1))

    @abstractmethod
    def divergence(self, prior: Self) -> Array:
        """KL(q || prior)."""

    def in_order(self, order: np.ndarray, state_axes: dict[str, list[int]]) -> Self:
        """With its states in `order`, given each parameter's axes of states."""
        moved = {}
        for name, arrays in self.constants().items():
            for array in arrays:
                moved[id(array)] = array
                for axis in state_axes[name]:
                    moved[id(array)] = moved[id(array)].take(order, axis)
        return jax.tree.map(lambda array: moved.get(id(array), array), self)


def joined_noise(posteriors: list[Conjugate]) -> tuple[Array, tuple[int, ...]]:
    """The `noise` of each, flat and end to end."""
    shapes, sizes = zip(*(posterior.noise() for posterior in posteriors), strict=True)
    return jnp.concatenate([jnp.ravel(s) for s in shapes]), (sum(map(math.prod, sizes)),)


def split_noise(
    posteriors: list[Conjugate], log_gamma: Array, normal: Array
) -> list[tuple[Array, Array]]:
    """Each one's share of the random numbers that `joined_noise` asked for."""
    shapes, sizes = zip(*(posterior.noise() for posterior in posteriors), strict=True)

    def split(flat: Array, shapes: Any) -> list[Array]:
        pieces = jnp.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    gammas = split(log_gamma, [jnp.shape(shape) for shape in shapes])
    return list(zip(gammas, split(normal, sizes), strict=True))


def draw_each(posteriors: list[Conjugate], log_gamma: Array, normal: Array) -> list[Values]:
    """A draw from each, given those random numbers."""
    noise = split_noise(posteriors, log_gamma, normal)
    return [posterior.draw(*own) for posterior, own in zip(posteriors, noise, strict=True)]


def over_shared(statistic: Array, like: Array) -> Array:
    """A (K, ...) statistic, summed over states if the parameter `like` is shared."""
    return statistic.sum(0) if statistic.ndim > like.ndim else statistic


def xlogy(x: Array, y: Array) -> Array:
    """x log y, and 0 with no gradient where x is 0."""
    return x * jnp.log(jnp.where(x == 0, 1, y))


def counts_for(goal: Goal, counts: Array, is_default: Array) -> Array:
    """Dirichlet concentrations or gamma shapes for an estimator. Zeros mark forbidden cells."""
    if goal == "bayes":
        return counts
    if goal == "ml":
        return 1.0 * (counts > 0)
    if goal == "start" or is_default:
        return counts + (counts > 0)
    if ((counts > 0) & (counts < 1)).any():
        raise ValueError(
            f"its concentration of {counts[counts > 0].min():g} is below 1, so the density is "
            "unbounded at zero. Use a concentration of 1 or more, the default prior, or fit_bayes"
        )
    return counts


def digamma(x: Array) -> Array:
    """NaN outside the range of a shape parameter."""
    return jnp.where(x > 0, special.digamma(x), jnp.nan)


def log_gap(shape: Array) -> Array:
    """E[log x] - log E[x] for a gamma variable."""
    return digamma(shape) - jnp.log(shape)


def gamma_divergence(shape: Array, rate: Array, prior_shape: Array, prior_rate: Array) -> Array:
    """KL(one gamma distribution || another), summed."""
    terms = (shape - prior_shape) * digamma(shape) - special.gammaln(shape)
    terms += special.gammaln(prior_shape) + prior_shape * jnp.log(rate / prior_rate)
    return (terms + shape * (prior_rate / rate - 1)).sum()
