"""Conjugate priors. Each states its update once; EM takes the mode and Gibbs a draw."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from bayeshmm.model.priors import describe
from bayeshmm.model.pytree import Array, Values, pytree, static

# "start" is the mode in unconstrained space, which always exists: chains start from it.
Goal = Literal["ml", "map", "start", "bayes"]
Site = Callable[[str, Distribution], Array]

TINY = np.finfo(float).tiny


class Conjugate(ABC):
    """A prior over some parameters of one part, under the names that the part gives them."""

    @abstractmethod
    def update(self, statistics: Any, values: Values) -> Self:
        """The posterior, given the part's statistics, which it gathered at `values`."""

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
    def aimed(self, goal: Goal) -> Self:
        """The prior that an estimator uses; for ML the flat one."""

    @abstractmethod
    def typical(self) -> dict[str, tuple[Array, Array]]:
        """For each parameter, a typical value and a unit of change."""

    @abstractmethod
    def constants(self) -> dict[str, list[Array]]:
        """For each parameter, its hyperparameters, each with that parameter's leading axes."""

    def in_order(self, order: np.ndarray, state_axes: dict[str, int]) -> Self:
        """With its states in `order`, given the number of axes of states of each parameter."""
        moved = {
            id(array): array[np.ix_(*[order] * state_axes[name])]
            for name, arrays in self.constants().items()
            for array in arrays
        }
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


def pooled(statistic: Array, like: Array) -> Array:
    """A (K, ...) statistic, summed over states if the parameter `like` is shared."""
    return statistic.sum(0) if statistic.ndim > like.ndim else statistic


def xlogy(x: Array, y: Array) -> Array:
    """x log y, and 0 with no gradient where x is 0."""
    return x * jnp.log(jnp.where(x == 0, 1, y))


def _counts_for(goal: Goal, counts: Array, is_default: Array) -> Array:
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


@pytree
class Dirichlet(Conjugate):
    """Rows of probabilities. A concentration of 0 forbids its cell. Statistics are counts."""

    name: str = static()
    concentration: Array
    is_default: Array

    def update(self, statistics: Array, values: Values) -> Self:
        posterior = self.concentration + pooled(statistics, self.concentration)
        return replace(self, concentration=jnp.where(self.concentration > 0, posterior, 0))

    def mode(self, values: Values) -> Values:
        counts = jnp.maximum(self.concentration - 1, 0)
        total = counts.sum(-1, keepdims=True)
        return {self.name: jnp.where(total > 0, counts / total, values[self.name])}

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        return jnp.where(self.concentration > 0, self.concentration, 1), (0,)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        allowed = self.concentration > 0
        probs = jax.nn.softmax(jnp.where(allowed, log_gamma, -jnp.inf))
        # A draw too small for a float must not turn into a forbidden cell.
        return {self.name: jnp.where(allowed, jnp.maximum(probs, TINY), 0)}

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        # The gammas' sum is independent of the probabilities.
        allowed = self.concentration > 0
        total = jnp.where(allowed, jnp.exp(log_gamma), 0).sum(-1, keepdims=True)
        return jnp.log(jnp.maximum(values[self.name] * total, TINY)), normal

    def log_density(self, values: Values) -> Array:
        power = jnp.where(self.concentration > 0, self.concentration - 1, 0)
        return xlogy(power, values[self.name]).sum()

    def declare(self, site: Site, values: Values) -> Values:
        if (self.concentration > 0).all():
            return {self.name: site(self.name, dist.Dirichlet(self.concentration).to_event())}
        rows = []
        for i, row in enumerate(self.concentration):
            cells = np.flatnonzero(row)
            probs = site(f"{self.name}_{i}", dist.Dirichlet(row[cells])) if len(cells) > 1 else 1
            rows.append(jnp.zeros(len(row)).at[cells].set(probs))
        return {self.name: jnp.stack(rows)}

    def aimed(self, goal: Goal) -> Self:
        return replace(self, concentration=_counts_for(goal, self.concentration, self.is_default))

    def typical(self) -> dict[str, tuple[Array, Array]]:
        return {self.name: (self.concentration / self.concentration.sum(-1, keepdims=True), 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        return {self.name: [self.concentration]}

    def __str__(self) -> str:
        return f"Dirichlet({describe(concentration=self.concentration)})"


@pytree
class Beta(Conjugate):
    """One probability: the first cell of a Dirichlet over success and failure."""

    cells: Dirichlet

    @classmethod
    def of(cls, name: str, successes: Array, failures: Array, is_default: bool) -> "Beta":
        return cls(Dirichlet(name, np.stack([successes, failures], -1), np.array(is_default)))

    def _both(self, values: Values) -> Values:
        probs = values[self.cells.name]
        return {self.cells.name: jnp.stack([probs, 1 - probs], -1)}

    def _first(self, values: Values) -> Values:
        return {self.cells.name: values[self.cells.name][..., 0]}

    def update(self, statistics: tuple[Array, Array], values: Values) -> Self:
        return replace(self, cells=self.cells.update(jnp.stack(statistics, -1), values))

    def mode(self, values: Values) -> Values:
        return self._first(self.cells.mode(self._both(values)))

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        return self.cells.noise()

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        probs = self._first(self.cells.draw(log_gamma, normal))[self.cells.name]
        return {self.cells.name: jnp.minimum(probs, np.nextafter(1, 0))}

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        return self.cells.noise_at(self._both(values), log_gamma, normal)

    def log_density(self, values: Values) -> Array:
        return self.cells.log_density(self._both(values))

    def declare(self, site: Site, values: Values) -> Values:
        prior = dist.Beta(self.cells.concentration[..., 0], self.cells.concentration[..., 1])
        return {self.cells.name: site(self.cells.name, prior.to_event())}

    def aimed(self, goal: Goal) -> Self:
        return replace(self, cells=self.cells.aimed(goal))

    def typical(self) -> dict[str, tuple[Array, Array]]:
        return {self.cells.name: (self.cells.typical()[self.cells.name][0][..., 0], 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        return self.cells.constants()

    def __str__(self) -> str:
        successes, failures = np.moveaxis(self.cells.concentration, -1, 0)
        return f"Beta({describe(concentration1=successes, concentration0=failures)})"


@pytree
class Gamma(Conjugate):
    """A rate. Statistics are the number of events and the exposure."""

    name: str = static()
    concentration: Array
    rate: Array
    is_default: Array

    def update(self, statistics: tuple[Array, Array], values: Values) -> Self:
        events, exposure = (pooled(statistic, self.rate) for statistic in statistics)
        return replace(self, concentration=self.concentration + events, rate=self.rate + exposure)

    def mode(self, values: Values) -> Values:
        mode = (self.concentration - 1) / self.rate
        return {self.name: jnp.where(jnp.isnan(mode), values[self.name], mode)}

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        return self.concentration, (0,)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        return {self.name: jnp.maximum(jnp.exp(log_gamma) / self.rate, TINY)}

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        return jnp.log(jnp.maximum(values[self.name] * self.rate, TINY)), normal

    def log_density(self, values: Values) -> Array:
        rate = values[self.name]
        return (xlogy(self.concentration - 1, rate) - self.rate * rate).sum()

    def declare(self, site: Site, values: Values) -> Values:
        return {self.name: site(self.name, dist.Gamma(self.concentration, self.rate).to_event())}

    def aimed(self, goal: Goal) -> Self:
        concentration = _counts_for(goal, self.concentration, self.is_default)
        return replace(self, concentration=concentration, rate=self.rate * (goal != "ml"))

    def typical(self) -> dict[str, tuple[Array, Array]]:
        return {self.name: (self.concentration / self.rate, 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        return {self.name: [self.concentration, self.rate]}

    def __str__(self) -> str:
        return f"Gamma({describe(concentration=self.concentration, rate=self.rate)})"
