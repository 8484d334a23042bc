"""Arrays in which only some entries are free, and the rest are exactly 0."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayeshmm.model.parameters.spaces import Shape, Space
from bayeshmm.support.pytree import Array, pytree, static


@pytree
class Masked(Space):
    """Any numbers in the entries of the mask."""

    shape: Shape = static()
    entries: bytes = static()

    @classmethod
    def of(cls, mask: np.ndarray, *fields: Array) -> Self:
        return cls(mask.shape, mask.astype(bool).tobytes(), *fields)

    @property
    def mask(self) -> np.ndarray:
        return np.frombuffer(self.entries, bool).reshape(self.shape)

    def size(self, shape: Shape) -> int:
        return int(self.mask.sum())

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        return self.placed(point), 0.0

    def unconstrain(self, value: Array) -> Array:
        return value[self.mask]

    def embed(self, value: np.ndarray) -> np.ndarray:
        return value

    def varies(self, shape: Shape) -> np.ndarray:
        return self.mask

    def placed(self, entries: Array) -> Array:
        """The array that holds `entries` in the mask."""
        position = (np.cumsum(self.mask) * self.mask.ravel()).reshape(self.shape)
        return jnp.concatenate([jnp.zeros(1), entries])[position]


@pytree
class MaskedPositive(Masked):
    """Positive numbers in the entries of the mask."""

    @property
    def constraint(self) -> constraints.Constraint:
        return constraints.nonnegative

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        return self.placed(jnp.exp(point)), point.sum()

    def unconstrain(self, value: Array) -> Array:
        return jnp.log(jnp.maximum(value[self.mask], 1e-300))
