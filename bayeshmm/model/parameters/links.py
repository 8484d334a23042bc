"""The scales on which groups differ from their population by normal effects."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayeshmm.model.parameters.spaces import Bounded, Circular, Space, circular_mean, space_of
from bayeshmm.model.terms.basis import Basis, Coefficients
from bayeshmm.support.pytree import Array, pytree, static


@pytree
class Link:
    """The parameter's own scale. Positions and effects have the shape of one group's value."""

    def position(self, value: Array) -> Array:
        return value

    def value(self, position: Array) -> Array:
        """The inverse of `position`."""
        return position

    def shifted(self, population: Array, effects: Array) -> Array:
        """The values (G, ...) of groups with these effects."""
        return self.value(self.position(population) + effects)

    def typical(self, population: np.ndarray) -> np.ndarray:
        """The value of a group with no effects."""
        return population

    def effects(self, population: Array, values: Array) -> Array:
        """The inverse of `shifted`."""
        return self.position(values) - self.position(population)

    def gap(self, difference: Array) -> Array:
        """The shortest effect that leads as far as `difference`."""
        return difference

    def average(self, draws: np.ndarray) -> np.ndarray:
        """The mean over the first axis."""
        return draws.mean(0)

    def free(self, shape: tuple[int, ...]) -> np.ndarray:
        """Which entries have an effect."""
        return np.ones(shape, bool)

    def varies(self, shape: tuple[int, ...]) -> np.ndarray:
        """Which entries of the value the effects move."""
        return np.ones(shape, bool)

    def __str__(self) -> str:
        return "its own scale"


@pytree
class CircularLink(Link):
    """Angles, turned from the population's by their effects."""

    def gap(self, difference: Array) -> Array:
        return difference - 2 * np.pi * jnp.round(difference / (2 * np.pi))

    def average(self, draws: np.ndarray) -> np.ndarray:
        return circular_mean(draws)


@pytree
class BoundedLink(Link):
    """The logarithm for a parameter with one bound, and the logit for one with two."""

    space: Bounded

    def position(self, value: Array) -> Array:
        return self.space.unconstrain(value).reshape(value.shape)

    def value(self, position: Array) -> Array:
        return self.space.constrain(position, position.shape)[0]

    def __str__(self) -> str:
        one_sided = self.space.low is None or self.space.high is None
        return f"the {'log' if one_sided else 'logit'} scale"


@pytree
class Centring(Link):
    """A regression's slopes, and its intercept at the terms' means.

    At an origin far from the data, independent effects would send each group's line far astray.
    """

    basis: Basis
    by_column: bool = static()

    def position(self, value: Array) -> Array:
        return self.basis.standard(value, self.by_column)

    def value(self, position: Array) -> Array:
        return self.basis.in_units(position, self.by_column)

    def __str__(self) -> str:
        return "its own scale" + ", at the terms' means" * bool(self.basis.centre.any())


@pytree
class LogOdds(Link):
    """Rows of probabilities, as log-odds against the `reference` entry of each."""

    allowed: Array
    reference: Array

    def position(self, value: Array) -> Array:
        logs = jnp.log(jnp.maximum(value, 1e-300))
        return jnp.where(self.allowed, logs - (logs * self.reference).sum(-1, keepdims=True), 0)

    def value(self, position: Array) -> Array:
        return jax.nn.softmax(jnp.where(self.allowed, position, -jnp.inf))

    def rebased(self, log_odds: np.ndarray) -> np.ndarray:
        """Log-odds against any one entry a row, as those against the reference."""
        against = (log_odds * self.reference).sum(-1, keepdims=True)
        return np.where(self.allowed, log_odds - against, 0)

    @property
    def leaving(self) -> np.ndarray:
        """For moves, (K, 1): how many a state that may not stay has, and 0 for one that may."""
        return (self.allowed.sum(-1) * ~np.diagonal(self.allowed))[:, None]

    def free(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.allowed & ~self.reference

    def varies(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.allowed & (self.allowed.sum(-1, keepdims=True) > 1)

    def __str__(self) -> str:
        return "the log-odds scale"


@pytree
class LogCholesky(Link):
    """Covariances, by the log diagonal of their Cholesky factor and its rows over that diagonal."""

    def position(self, value: Array) -> Array:
        root = jnp.linalg.cholesky(value)
        diagonal = jnp.diagonal(root, axis1=-2, axis2=-1)[..., None]
        return jnp.tril(root / diagonal, -1) + jnp.log(diagonal) * np.eye(root.shape[-1])

    def value(self, position: Array) -> Array:
        diagonal = jnp.exp(jnp.diagonal(position, axis1=-2, axis2=-1))[..., None]
        root = diagonal * (jnp.tril(position, -1) + np.eye(position.shape[-1]))
        return root @ jnp.swapaxes(root, -1, -2)

    def free(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.tril(np.ones(shape, bool))

    def __str__(self) -> str:
        return "the log-Cholesky scale"


def link_for(
    constraint: constraints.Constraint, shape: tuple[int, ...], usual: Space | None
) -> Link:
    """The link for a family's parameter, whose space under its default prior is `usual`."""
    if isinstance(usual, Coefficients):
        return Centring(Basis(usual.basis.centre, np.ones_like(usual.basis.unit)), usual.by_column)
    if isinstance(constraint, type(constraints.simplex)):
        allowed = np.ones(shape, bool)
        return LogOdds(allowed, allowed & (np.arange(shape[-1]) == 0))
    if isinstance(constraint, type(constraints.positive_definite)):
        return LogCholesky()
    space = space_of(constraint, shape, np.zeros(shape), np.ones(shape))
    if isinstance(space, Circular):
        return CircularLink()
    return BoundedLink(space) if isinstance(space, Bounded) else Link()
