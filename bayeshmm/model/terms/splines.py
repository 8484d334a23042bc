"""Penalised cubic splines, which are random effects with another design matrix.

A curve is held as its values at the knots. Its prior is normal, with the integral of the squared
second derivative as the penalty (Wood, Generalized Additive Models, 2017, section 5.3.1).
"""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.data.column import show
from bayeshmm.model.terms.random import RandomEffects
from bayeshmm.support.limits import require_room
from bayeshmm.support.pytree import Array, Values, pytree, static

_LINE = 0.1  # the penalty on a straight line, as a share of that on the gentlest bend


@pytree
class Curve(RandomEffects):
    """A smooth's effect at its knots, (knot, ...). The first column of its design is its covariate.

    Attributes:
        root: From effects to those values, and back, (2, knots, knots). The last effect is unused,
            since the curve averages 0 over the training data.
    """

    knots: Array = None
    period: float | None = static(default=None)
    root: Array = None

    def read(self, table: Table, needed: np.ndarray) -> np.ndarray:
        return self._basis(self.design.matrix(table, needed))

    def read_at(self, at: Table, training: Table | None, needed: np.ndarray | None) -> Any:
        if self.period is not None and self.design.columns[0] not in at.columns:
            return None
        return self._basis(self.design.matrix_at(at, training, needed))

    def added(self, params: Values, inputs: Array) -> Array:
        return jnp.moveaxis(params[self.name], 0, -1) @ inputs.T

    def from_effects(self, params: Values, effects: Array) -> Array:
        return jnp.tensordot(self.root[0], effects, 1)

    def effects(self, params: Values) -> Array:
        return jnp.tensordot(self.root[1], params[self.name], 1)

    def varies(self) -> np.ndarray:
        return np.broadcast_to(super().varies()[0], self.shape)

    def describe(self) -> str | None:
        if self.transform is None:
            return super().describe()
        return f"{self.name} ~ a cubic spline of size {self.spread} on {self.link}"

    def _basis(self, matrix: np.ndarray) -> np.ndarray:
        basis = spline_basis(matrix[:, 0], np.asarray(self.knots), self.period)
        return basis if self.times is None else basis * matrix[:, [self.times]]


def knots_for(x: np.ndarray, column: Hashable, size: int, period: float | None) -> np.ndarray:
    """Evenly spaced over a period, or else over the ranks of the distinct values."""
    distinct = np.unique(x if period is None else x % period)
    if len(distinct) < size:
        remedy = f"Pass size={len(distinct)} or less" if len(distinct) > 2 else "Use Linear"
        raise ValueError(
            f"The column {show(column)} has {len(distinct)} distinct value(s) in the rows that the "
            f"model uses, and a smooth of size {size} needs as many as that. {remedy}."
        )
    if period is None:
        return np.quantile(distinct, np.linspace(0, 1, size))
    return np.arange(size) * period / size


def spline_basis(x: np.ndarray, knots: np.ndarray, period: float | None) -> np.ndarray:
    """The weight (T, knots) of each knot's value in the curve at `x`."""
    require_room("A smooth", "Use a smaller size, or fewer steps.", steps=len(x), knots=len(knots))
    spline = _through_each_knot(knots, period)
    if period is not None:
        return spline(x)
    inside = np.clip(x, knots[0], knots[-1])
    return spline(inside) + (x - inside)[:, None] * spline(inside, 1)


def prior_root(
    basis: np.ndarray, weights: np.ndarray, knots: np.ndarray, period: float | None
) -> np.ndarray:
    """`Curve.root`, for a curve whose mean square over the weighted rows of `basis` is 1 a priori.

    Its columns are orthogonal over those rows, so each effect can be centred by itself.
    """
    from scipy.linalg import null_space

    spline, weights = _through_each_knot(knots, period), weights / weights.sum()
    # The second derivative is linear between knots, so Simpson's rule is exact for its square.
    ends, gaps = spline(spline.x, 2), np.diff(spline.x)[:, None]
    points = (ends[:-1], ends[:-1] + ends[1:], ends[1:])
    penalty = sum(bend.T @ (gaps * bend) for bend in points)
    centred = null_space((weights @ basis)[None])
    penalties, shapes = np.linalg.eigh(centred.T @ penalty @ centred)
    if period is None:
        penalties[0] = _LINE * penalties[1]
    root = centred @ shapes / np.sqrt(penalties.clip(1e-14 * penalties[-1]))
    sizes, rotation = np.linalg.eigh(root.T @ (basis.T * weights) @ basis @ root)
    root = np.pad(root @ rotation[:, ::-1] / np.sqrt(sizes.sum()), ((0, 0), (0, 1)))
    return np.stack([root, np.linalg.pinv(root)])


def _through_each_knot(knots: np.ndarray, period: float | None) -> Any:
    """The splines that are 1 at one knot and 0 at the others."""
    from scipy.interpolate import CubicSpline

    values = np.eye(len(knots))
    if period is None:
        return CubicSpline(knots, values, bc_type="natural")
    closed = np.append(knots, knots[0] + period), np.vstack([values, values[0]])
    return CubicSpline(*closed, bc_type="periodic")
