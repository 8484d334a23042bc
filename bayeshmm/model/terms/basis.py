"""Coefficients of centred and scaled terms, so that a covariate's origin and unit do not matter."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayeshmm.data.column import show, show_all
from bayeshmm.model.parameters.transforms import Real, Shape
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, pytree, static

# A term whose unexplained share of spread is below this is a combination of the others.
_COLLINEAR = 1e-7
_LARGEST = 1e150  # of a term, so that sums of its squares are finite


@pytree
class Basis:
    """Standard terms (x - centre) / unit. A centre is 0 unless the first term is the intercept.

    Attributes:
        shear: If there are powers or interactions, a matrix and its inverse, (2, P, P). Each such
            term then loses what its lower orders explain, which is all that an origin changes.
    """

    centre: Array
    unit: Array
    shear: Array = None

    @classmethod
    def of(cls, rows: np.ndarray, is_centred: bool, lower: dict[int, list[int]]) -> "Basis":
        """For terms (T, P) with no intercept among them, given their `Design.lower_orders`.

        Uncentred units are root mean squares. A unit is 0 where nothing is left of a term.
        """
        centre, shear = rows.mean(0) * is_centred, np.eye(rows.shape[1])
        left = rows - centre
        sizes = np.sqrt((left**2).mean(0))
        for j, simpler in lower.items():
            scale = np.sqrt((left[:, simpler] ** 2).mean(0)) + 1e-300
            shear[simpler, j] = np.linalg.lstsq(left[:, simpler] / scale, left[:, j])[0] / scale
            left[:, j] -= left[:, simpler] @ shear[simpler, j]
        unit = np.sqrt((left**2).mean(0))
        # Rounding alone leaves a spread of a few parts in 1e16.
        unit = np.where(unit > 1e-14 * abs(centre) + 1e-11 * sizes, unit, 0)
        return cls(centre, unit, np.stack([shear, np.linalg.inv(shear)]) if lower else None)

    @classmethod
    def checked(
        cls, rows: np.ndarray, is_centred: bool, lower: dict[int, list[int]], names: Sequence[str]
    ) -> "Basis":
        """`of`, unless the effects of some terms could not be told apart."""
        if len(names) and len(rows) < len(names) + is_centred:
            raise ValueError(
                f"The terms {show_all(names)} need at least {len(names) + is_centred} usable "
                f"rows, but the data have {len(rows)}. Use fewer terms or more data."
            )
        if not len(names):
            return cls(np.zeros(0), np.ones(0))
        if (j := first_true(~(abs(rows).max(0) < _LARGEST))) is not None:
            raise ValueError(
                f"The term {show(names[j])} is too large to compute with. Centre and scale its "
                "column, or use a lower degree."
            )
        basis = cls.of(rows, is_centred, lower)
        if (j := first_true(basis.unit == 0)) is not None:
            if np.ptp(rows[:, j]) > 1e-13 * abs(rows[0, j]):
                raise _collinear(names[j], [names[i] for i in lower.get(j, ())])
            raise ValueError(
                f"The term {show(names[j])} is constant ({rows[0, j]:g}) in the rows that the "
                "model uses, so its effect cannot be estimated. Leave it out."
            )
        triangle = np.linalg.qr(basis.terms(rows) / np.sqrt(len(rows)), mode="r")
        if (j := first_true(abs(np.diag(triangle)) < _COLLINEAR)) is not None:
            weights = np.linalg.solve(triangle[:j, :j], triangle[:j, j])
            raise _collinear(
                names[j], [n for n, w in zip(names[:j], weights, strict=True) if abs(w) > 1e-5]
            )
        return basis

    def with_intercept(self) -> "Basis":
        """The same, for terms that begin with a column of ones."""
        shear = self.shear
        if shear is not None:
            shear = np.pad(shear, ((0, 0), (1, 0), (1, 0)))
            shear[:, 0, 0] = 1
        return Basis(np.r_[0, self.centre], np.r_[1, self.unit], shear)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        """The standard terms of rows (T, P)."""
        centred = rows - self.centre
        return (centred if self.shear is None else centred @ self.shear[1]) / self.unit

    def raw(self, terms: Array) -> Array:
        """The inverse of `terms`."""
        centred = terms * self.unit
        return (centred if self.shear is None else centred @ self.shear[0]) + self.centre

    @property
    def matrix(self) -> Array:
        """From coefficients (P, D) in the user's units to those of the standard terms."""
        identity = np.eye(len(self.unit))
        sheared = identity if self.shear is None else self.shear[0]
        return sheared * self.unit[:, None] + identity[:, :1] * self.centre

    @property
    def inverse(self) -> Array:
        identity = np.eye(len(self.unit))
        inverse = identity - identity[:, :1] * self.centre
        return (inverse if self.shear is None else inverse @ self.shear[1]) / self.unit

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


def _collinear(name: str, others: list[str]) -> ValueError:
    return ValueError(
        f"The term {show(name)} is collinear with {show_all(others)}, so their effects cannot be "
        "told apart. Leave one of them out."
    )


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
