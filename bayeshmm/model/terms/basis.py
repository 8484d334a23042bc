"""Coefficients of centred and scaled terms, so that a covariate's origin and unit do not matter."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayeshmm.model.parameters.transforms import Real, Shape
from bayeshmm.support.pytree import Array, pytree, static


@pytree
class Basis:
    """Standard terms (x - centre) / unit. A centre is 0 unless the first term is the intercept."""

    centre: Array
    unit: Array

    @property
    def matrix(self) -> Array:
        """From coefficients (P, D) in the user's units to those of the standard terms."""
        identity = np.eye(len(self.unit))
        return identity * self.unit + identity[:, :1] * self.centre

    @property
    def inverse(self) -> Array:
        identity = np.eye(len(self.unit))
        return (identity - identity[:, :1] * self.centre) / self.unit

    def standard(self, coef: Array, by_column: bool = False) -> Array:
        """The standard terms' coefficients, from the user's: (..., P), or (..., P, D)."""
        return self.matrix @ coef if by_column else coef @ self.matrix.T

    def in_units(self, standard: Array, by_column: bool = False) -> Array:
        """The inverse of `standard`."""
        return self.inverse @ standard if by_column else standard @ self.inverse.T

    def normal(self, loc: Array, rows: Array, columns: Array, shape: Shape) -> dist.Distribution:
        """The user's coefficients, if the standard ones are `loc + rows @ noise @ columns.T`.

        `columns` is lower triangular, and `shape` is (P, D), (P,) or (D,).
        """
        traced = any(isinstance(x, jax.Array) for x in (self.unit, rows))
        module = jnp if traced else np
        # Squaring the root to factor it again would lose a large shift's digits twice over.
        root = module.linalg.qr((self.inverse @ rows).mT, mode="r").mT
        root = root * module.sign(module.diagonal(root, 0, -2, -1))[..., None, :]
        loc = (self.inverse @ loc).reshape(*loc.shape[:-2], *shape)
        if len(shape) == 2:
            return dist.MatrixNormal(loc, root, columns)
        return dist.MultivariateNormal(loc, scale_tril=root * columns)


@pytree
class Coefficients(Real):
    """Coefficients whose free coordinates are those of the standard terms, in units of `step`.

    Attributes:
        step: A size for each column of the response.
        by_column: Whether the coefficients have an axis of columns after that of terms.
    """

    basis: Basis
    step: Array
    by_column: bool = static()

    @property
    def steps(self) -> Array:
        """What a unit of each free coordinate adds to its coefficient, at the terms' means."""
        return self.step / (self.basis.unit[:, None] if self.by_column else self.basis.unit)

    def link(self, value: Array) -> Array:
        return self.embed(value - self.centre) / self.step

    def inverse(self, linked: Array) -> Array:
        return self.centre + self.basis.in_units(self.step * linked, self.by_column)

    def log_jacobian(self, linked: Array) -> Array:
        return jnp.log(jnp.broadcast_to(self.steps, linked.shape)).sum()

    def for_effects(self, origin: Array) -> "Coefficients":
        """The slopes in the user's units, and the intercept where the terms are at `origin`.

        At an origin far from the data, independent effects would send each group's line far astray.
        """
        basis = Basis(origin, np.ones_like(origin))
        return Coefficients(np.array(0.0), np.array(1.0), basis, np.array(1.0), self.by_column)

    def __str__(self) -> str:
        return "its own scale, at the terms' means" if self.basis.centre.any() else "its own scale"

    def embed(self, value: Array) -> Array:
        return self.basis.standard(value, self.by_column)
