"""Spaces that a prior asks for, whose entries are tied together: in order, or to sum to zero."""

import math

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints, transforms

from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.parameters.supports import Support, is_kind
from bayeshmm.model.parameters.transforms import (
    Bounded,
    Covariance,
    Real,
    Shape,
    Simplex,
    Transform,
)
from bayeshmm.support.pytree import Array, pytree

_LEAST_GAP = 1e-9


class _OrderedWithin(constraints.Constraint):
    """Increasing vectors, whose entries each meet a constraint on single numbers."""

    event_dim = 1

    def __init__(self, entries: constraints.Constraint) -> None:
        self.entries = entries

    def __call__(self, x: Array) -> Array:
        return constraints.ordered_vector(x) & self.entries(x).all(-1)

    def feasible_like(self, prototype: Array) -> Array:
        return transforms.biject_to(self)(jnp.zeros_like(prototype))

    def tree_flatten(self) -> tuple:
        return (self.entries,), (("entries",), {})

    def __repr__(self) -> str:
        return f"increasing, and {self.entries}"


@transforms.biject_to.register(_OrderedWithin)
def _onto_ordered(constraint: _OrderedWithin) -> transforms.Transform:
    steps = [transforms.OrderedTransform(), transforms.biject_to(constraint.entries)]
    return transforms.ComposeTransform(steps)


@pytree
class Ordered(Transform):
    """Values of `entries` that increase along the last axis, by their first and their log gaps."""

    entries: Real | Bounded

    @property
    def constraint(self) -> constraints.Constraint:
        return _OrderedWithin(self.entries.constraint)

    def link(self, value: Array) -> Array:
        # The search may propose values out of order, or equal.
        linked = self.entries.link(jnp.sort(value))
        gaps = jnp.log(jnp.maximum(jnp.diff(linked), _LEAST_GAP))
        return jnp.concatenate([linked[..., :1], gaps], -1)

    def inverse(self, linked: Array) -> Array:
        return self.entries.inverse(transforms.OrderedTransform()(linked))

    def log_jacobian(self, linked: Array) -> Array:
        ordered = transforms.OrderedTransform()(linked)
        return self.entries.log_jacobian(ordered) + linked[..., 1:].sum()

    def embed(self, value: np.ndarray) -> np.ndarray:
        return self.entries.embed(value)


@pytree
class Bijected(Transform):
    """Any other constraint, through NumPyro's map onto it, in steps of `unit`.

    Attributes:
        moving: Which entries the constraint leaves free, as it does not a correlation's diagonal.
    """

    tie: Stored
    unit: Array
    moving: Array

    @classmethod
    def of(cls, tie: constraints.Constraint, shape: Shape, unit: Array = 1.0) -> "Bijected":
        onto = transforms.biject_to(tie)
        points = onto(np.random.default_rng(0).normal(size=(2, *onto.inverse_shape(shape))))
        return cls(Stored.of(tie), np.array(unit), np.ptp(np.asarray(points), 0) > 1e-9)

    @property
    def constraint(self) -> constraints.Constraint:
        return self.tie.build()

    def size(self, shape: Shape) -> int:
        return math.prod(self._map.inverse_shape(shape))

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        point = self.unit * point.reshape(self._map.inverse_shape(shape))
        value = self._map(point)
        log_jacobian = self._map.log_abs_det_jacobian(point, value).sum()
        return value, log_jacobian + point.size * jnp.log(self.unit)

    def unconstrain(self, value: Array) -> Array:
        return self._map.inv(value).ravel() / self.unit

    def varies(self, shape: Shape) -> np.ndarray:
        return self.moving

    @property
    def _map(self) -> transforms.Transform:
        return transforms.biject_to(self.constraint)


def tied_transform(transform: Transform, support: Support, shape: Shape) -> Transform:
    """`transform`, narrowed to the tie of a prior's `support`. ValueError if the two conflict."""
    tie = support.tie
    if isinstance(transform, Simplex | Covariance):
        covers_probabilities = np.all((support.low <= 0) & (support.high >= 1))
        if covers_probabilities if isinstance(transform, Simplex) else support.is_unbounded:
            if tie is None or is_kind(tie, transform.constraint):
                return transform
            if is_kind(tie, constraints.corr_matrix) and isinstance(transform, Covariance):
                return Bijected.of(tie, shape)
        rows = "rows of probabilities, such as a Dirichlet"
        matrices = "covariance matrices, such as an InverseWishart"
        raise ValueError(f"it must be over {rows if isinstance(transform, Simplex) else matrices}")
    if tie is None:
        return transform
    if is_kind(tie, constraints.ordered_vector) and isinstance(transform, Real):
        centre, unit = (np.mean(x, -1, keepdims=True) for x in (transform.centre, transform.unit))
        return Ordered(Real(centre, unit))
    if isinstance(transform, Bounded) and transform.low is not None:
        high = np.inf if transform.high is None else transform.high
        if is_kind(tie, constraints.ordered_vector) and np.ndim(transform.low + high) == 0:
            return Ordered(transform)
        if is_kind(tie, constraints.simplex) and np.all((transform.low <= 0) & (high >= 1)):
            return Simplex.of(np.ones(shape, bool))
    if not isinstance(transform, Real):
        raise ValueError(f"its support, {tie}, holds values that the parameter cannot take")
    if is_kind(tie, constraints.simplex):
        return Simplex.of(np.ones(shape, bool))
    # Of the others, only a sum of zero holds in any unit.
    step = np.mean(transform.unit) if isinstance(tie, constraints.zero_sum) else 1.0
    try:
        return Bijected.of(tie, shape, step)
    except NotImplementedError:
        raise ValueError(f"NumPyro has no coordinates for its support, {tie}") from None


def start_in(transform: Transform, start: np.ndarray, shape: Shape) -> np.ndarray:
    """`start` if it lies in the space, and otherwise a point near the space's middle."""
    if np.isfinite(start).all() and np.all(transform.constraint(start)):
        return start
    if not isinstance(transform, Ordered):
        return np.asarray(transform.constrain(np.zeros(transform.size(shape)), shape)[0])
    middle = transform.entries.link(np.asarray(start)).mean(-1, keepdims=True)
    spread = middle + np.linspace(-0.3, 0.3, shape[-1])
    return np.asarray(transform.entries.inverse(spread))
