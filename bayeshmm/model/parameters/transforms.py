"""Maps between the values that a parameter can take and a scale with no constraints.

One map serves twice. Optimisers and NUTS move on that scale, and effects are added on it.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints, transforms

from bayeshmm.model.parameters.supports import Support, bounds
from bayeshmm.support.pytree import Array, pytree, static

Shape = tuple[int, ...]


class _Angle(constraints.Constraint):
    """Radians, where whole turns make no difference."""

    def __call__(self, x: Array) -> Array:
        return constraints.real(x)

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple:
        return (), ((), {})


angle = _Angle()


@pytree
class Transform:
    """The identity. A subclass defines `link` and its `inverse`, which keep an array's shape."""

    @property
    def constraint(self) -> constraints.Constraint:
        """The values, as NumPyro states them."""
        return constraints.real

    def link(self, value: Array) -> Array:
        """The value on the unconstrained scale, with 0 in the entries that are not `free`."""
        return value

    def inverse(self, linked: Array) -> Array:
        return linked

    def log_jacobian(self, linked: Array) -> Array:
        """Of `inverse`, over the free entries."""
        return 0.0

    def free(self, shape: Shape) -> np.ndarray:
        """Which entries on the unconstrained scale can move."""
        return np.ones(shape, bool)

    def varies(self, shape: Shape) -> np.ndarray:
        """Which entries of the value those move."""
        return self.free(shape)

    def size(self, shape: Shape) -> int:
        """The number of free entries."""
        return int(np.count_nonzero(self.free(shape)))

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        """The value whose free entries are the flat `point`, and the log Jacobian."""
        linked = placed(point, self.free(shape))
        return self.inverse(linked), self.log_jacobian(linked)

    def unconstrain(self, value: Array) -> Array:
        """The inverse of `constrain`."""
        linked, free = self.link(value), self.free(value.shape)
        return linked.ravel() if free.all() else linked[free]

    def shifted(self, baseline: Array, effects: Array) -> Array:
        """The values with these effects, which may have leading axes."""
        return self.inverse(self.link(baseline) + effects)

    def effects(self, baseline: Array, values: Array) -> Array:
        """The inverse of `shifted`."""
        return self.link(values) - self.link(baseline)

    def unshifted(self, baseline: np.ndarray) -> np.ndarray:
        """The value with no effects."""
        return baseline

    def shortest(self, effects: Array) -> Array:
        """The smallest effects that lead as far."""
        return effects

    def embed(self, value: np.ndarray) -> np.ndarray:
        """The value on a scale where distances between states mean something, for relabelling."""
        return value

    def average(self, draws: np.ndarray) -> np.ndarray:
        """The mean over the first axis."""
        return draws.mean(0)

    def __str__(self) -> str:
        return "its own scale"


def placed(entries: Array, mask: np.ndarray) -> Array:
    """The array that holds the flat `entries` in the mask, and 0 elsewhere."""
    if mask.all():
        return entries.reshape(mask.shape)
    position = (np.cumsum(mask) * mask.ravel()).reshape(mask.shape)
    return jnp.concatenate([jnp.zeros(1), entries])[position]


@pytree
class Real(Transform):
    """Any number, in steps of `unit` from `centre`, so that the data's units do not matter."""

    centre: Array
    unit: Array

    def link(self, value: Array) -> Array:
        return (value - self.centre) / self.unit

    def inverse(self, linked: Array) -> Array:
        return self.centre + self.unit * linked

    def log_jacobian(self, linked: Array) -> Array:
        return jnp.log(jnp.broadcast_to(self.unit, linked.shape)).sum()


@pytree
class Bounded(Transform):
    """Numbers above `low`, below `high`, or both, by a log or a logit. None is no bound."""

    low: Array
    high: Array

    @property
    def constraint(self) -> constraints.Constraint:
        if self.high is None:
            return constraints.greater_than_eq(self.low)
        if self.low is None:
            return constraints.less_than(self.high)
        return constraints.interval(self.low, self.high)

    def link(self, value: Array) -> Array:
        if self.high is None:
            return _log(value - self.low)
        if self.low is None:
            return _log(self.high - value)
        return _log(value - self.low) - _log(self.high - value)

    def inverse(self, linked: Array) -> Array:
        if self.high is None:
            return self.low + jnp.exp(linked)
        if self.low is None:
            return self.high - jnp.exp(linked)
        return self.low + (self.high - self.low) * jax.nn.sigmoid(linked)

    def log_jacobian(self, linked: Array) -> Array:
        if self.low is None or self.high is None:
            return linked.sum()
        log_slope = jax.nn.log_sigmoid(linked) + jax.nn.log_sigmoid(-linked)
        return (jnp.log(self.high - self.low) + log_slope).sum()

    def embed(self, value: np.ndarray) -> np.ndarray:
        if self.high is None:
            return np.log(np.maximum(value - self.low, 1e-300))
        return value

    def __str__(self) -> str:
        return "the log scale" if self.low is None or self.high is None else "the logit scale"


@pytree
class Circular(Transform):
    """Angles. The link is the angle itself, so nothing jumps at ±pi.

    A periodic density is improper on the line, and a chain would drift over ever more turns. So in
    place of a Jacobian there is a taper whose copies a turn apart add up to a constant: it keeps
    chains within about a turn of zero, and leaves the distribution on the circle exact.
    """

    def log_jacobian(self, linked: Array) -> Array:
        return (jax.nn.log_sigmoid(np.pi + linked) + jax.nn.log_sigmoid(np.pi - linked)).sum()

    def shortest(self, effects: Array) -> Array:
        return effects - 2 * np.pi * jnp.round(effects / (2 * np.pi))

    def embed(self, value: np.ndarray) -> np.ndarray:
        return np.stack([np.cos(value), np.sin(value)], -1)

    def average(self, draws: np.ndarray) -> np.ndarray:
        return circular_mean(draws)


def circular_mean(angles: np.ndarray) -> np.ndarray:
    """The mean direction over the first axis, between -pi and pi."""
    return np.arctan2(np.sin(angles).sum(0), np.cos(angles).sum(0))


def unwrapped(angles: np.ndarray) -> np.ndarray:
    """The same directions, each within half a turn of their mean over the first axis."""
    return angles - 2 * np.pi * np.round((angles - circular_mean(angles)) / (2 * np.pi))


@pytree
class Masked(Transform):
    """Any numbers in the entries of a mask. The others are exactly 0, or tied to one of those."""

    shape: Shape = static()
    entries: bytes = static()
    ties: bytes = static(default=b"", kw_only=True)

    @classmethod
    def of(cls, mask: np.ndarray, *fields: Array) -> Self:
        return cls(mask.shape, mask.astype(bool).tobytes(), *fields)

    @classmethod
    def over(cls, owners: np.ndarray, *fields: Array) -> Self:
        """From each entry's owner: its own flat position, that of one it equals, or -1 for a 0."""
        mask = owners == np.arange(owners.size).reshape(owners.shape)
        ties = b"" if (mask == (owners >= 0)).all() else owners.astype(np.int32).tobytes()
        return cls(mask.shape, mask.tobytes(), *fields, ties=ties)

    @property
    def mask(self) -> np.ndarray:
        return np.frombuffer(self.entries, bool).reshape(self.shape)

    def copied(self, x: Array) -> Array:
        """`x`, with its tied entries filled in."""
        return jnp.append(x, 0)[self._owners] if self.ties else x

    def free(self, shape: Shape) -> np.ndarray:
        return self.mask

    def varies(self, shape: Shape) -> np.ndarray:
        return self._owners >= 0 if self.ties else self.mask

    @property
    def _owners(self) -> np.ndarray:
        return np.frombuffer(self.ties, np.int32).reshape(self.shape)


@pytree
class MaskedPositive(Masked):
    """Positive numbers in the entries of the mask."""

    @property
    def constraint(self) -> constraints.Constraint:
        return constraints.nonnegative

    def link(self, value: Array) -> Array:
        return jnp.where(self.mask, _log(value), 0)

    def inverse(self, linked: Array) -> Array:
        return self.copied(jnp.where(self.mask, jnp.exp(linked), 0))

    def log_jacobian(self, linked: Array) -> Array:
        return linked.sum()


@pytree
class Simplex(Masked):
    """Rows of probabilities in the entries of the mask, as log-odds against one entry a row.

    Attributes:
        prefers_diagonal: Whether that is the diagonal of a square matrix, which is seldom small.
            Otherwise it is the row's first entry.
        fixed: If entries outside the mask are not all 0, their values. The mask shares the rest.
    """

    prefers_diagonal: bool = static(default=True)
    fixed: Array = None

    @classmethod
    def around(cls, is_open: np.ndarray, fixed: np.ndarray | None, *fields: Array) -> "Simplex":
        """With the entries that are open. A row with none keeps one, whose share is of nothing."""
        is_closed = ~is_open.any(-1, keepdims=True) & (np.arange(is_open.shape[-1]) == 0)
        return replace(cls.of(is_open | is_closed, *fields), fixed=fixed)

    @property
    def constraint(self) -> constraints.Constraint:
        return constraints.simplex

    @property
    def reference(self) -> np.ndarray:
        """The entry of each row that the log-odds are against."""
        size = self.shape[-1]
        is_diagonal = self.prefers_diagonal and self.shape[-2:] == (size, size)
        score = self.mask * (1 + (np.eye(size) if is_diagonal else 0))
        return np.arange(size) == score.argmax(-1)[..., None]

    @property
    def leaving(self) -> np.ndarray:
        """For moves, (K, 1): how many a state that may not stay has, and 0 for one that may.

        A lone row is like such a state.
        """
        if self.mask.ndim == 1:
            return self.mask.sum(keepdims=True)
        return (self.mask.sum(-1) * ~np.diagonal(self.mask))[:, None]

    def link(self, value: Array) -> Array:
        logs = _log(value)
        return jnp.where(self.mask, logs - (logs * self.reference).sum(-1, keepdims=True), 0)

    def inverse(self, linked: Array) -> Array:
        return filled(self.fixed, jnp.exp(self.log_probs(linked)))

    def normalised(self, weights: Array) -> Array:
        """The rows whose open entries are in proportion to these."""
        shares = weights if self.fixed is None else jnp.where(self.mask, weights + 1e-300, 0)
        return filled(self.fixed, shares / shares.sum(-1, keepdims=True))

    def log_probs(self, linked: Array) -> Array:
        return jax.nn.log_softmax(jnp.where(self.mask, linked, -jnp.inf))

    def log_jacobian(self, linked: Array) -> Array:
        return jnp.where(self.mask, self.log_probs(linked), 0).sum()

    def rebased(self, log_odds: np.ndarray) -> np.ndarray:
        """Log-odds against any one entry a row, as those against the reference."""
        against = (log_odds * self.reference).sum(-1, keepdims=True)
        return np.where(self.mask, log_odds - against, 0)

    def free(self, shape: Shape) -> np.ndarray:
        return self.mask & ~self.reference

    def varies(self, shape: Shape) -> np.ndarray:
        return self.mask & (self.mask.sum(-1, keepdims=True) > 1)

    def embed(self, value: np.ndarray) -> np.ndarray:
        return np.sqrt(value)

    def __str__(self) -> str:
        return "the log-odds scale"


def filled(fixed: Array, shares: Array) -> Array:
    """Rows of probabilities: those `fixed`, if any are, and `shares` of what they leave."""
    return shares if fixed is None else fixed + (1 - fixed.sum(-1, keepdims=True)).clip(0) * shares


@pytree
class Covariance(Transform):
    """Positive definite matrices, by their Cholesky factors, for columns of size `unit`.

    The link has the factor's log diagonal, and its rows over that diagonal. Those ratios grow
    without bound as columns become collinear, so `constrain` takes the rows as they are.
    """

    unit: Array

    @property
    def constraint(self) -> constraints.Constraint:
        return constraints.positive_definite

    def link(self, value: Array) -> Array:
        root = jnp.linalg.cholesky(value)
        diagonal = jnp.diagonal(root, axis1=-2, axis2=-1)[..., None]
        return jnp.tril(root / diagonal, -1) + jnp.log(diagonal) * np.eye(root.shape[-1])

    def inverse(self, linked: Array) -> Array:
        diagonal = jnp.exp(jnp.diagonal(linked, axis1=-2, axis2=-1))[..., None]
        root = diagonal * (jnp.tril(linked, -1) + np.eye(linked.shape[-1]))
        return root @ root.mT

    def free(self, shape: Shape) -> np.ndarray:
        return np.tril(np.ones(shape, bool))

    def varies(self, shape: Shape) -> np.ndarray:
        return np.ones(shape, bool)

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        transform = transforms.biject_to(constraints.positive_definite)
        point = point.reshape(*shape[:-2], -1)
        value = transform(point)
        scaling = (shape[-1] + 1) * jnp.log(jnp.broadcast_to(self.unit, shape[:-1])).sum()
        return value * self._units, transform.log_abs_det_jacobian(point, value).sum() + scaling

    def unconstrain(self, value: Array) -> Array:
        return transforms.biject_to(constraints.positive_definite).inv(value / self._units).ravel()

    def embed(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.diagonal(value, axis1=-2, axis2=-1))

    @property
    def _units(self) -> Array:
        return self.unit[..., :, None] * self.unit[..., None, :]

    def __str__(self) -> str:
        return "the log-Cholesky scale"


def transform_for(
    constraint: constraints.Constraint,
    shape: Shape,
    centre: np.ndarray,
    unit: np.ndarray,
    within: Support | None = None,
) -> Transform:
    """The space that a NumPyro constraint declares, narrowed to the bounds of a prior `within`."""
    if isinstance(constraint, type(constraints.simplex)):
        return Simplex.of(np.ones(shape, bool))
    if isinstance(constraint, type(constraints.positive_definite)):
        return Covariance(np.sqrt(np.diagonal(centre, axis1=-2, axis2=-1)))
    if isinstance(constraint, _Angle):
        return Circular()
    low, high = bounds(constraint)
    if within is not None:
        low, high = np.maximum(low, within.low), np.minimum(high, within.high)
    if (low >= high).any():
        raise ValueError("it gives no weight to any value that the parameter can take")
    if np.isinf(low).all() and np.isinf(high).all():
        return Real(centre, unit)
    if any(np.isinf(bound).any() != np.isinf(bound).all() for bound in (low, high)):
        raise ValueError("it is bounded for some entries and not for others")
    return Bounded(*(None if np.isinf(bound).all() else bound for bound in (low, high)))


def _log(x: Array) -> Array:
    """The logarithm, kept finite for an estimate that lies on the boundary."""
    return jnp.log(jnp.maximum(x, 1e-300))
