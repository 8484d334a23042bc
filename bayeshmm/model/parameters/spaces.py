"""Where a parameter can lie, and the map to there from unconstrained, unit-free coordinates."""

import math
from abc import ABC, abstractmethod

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


class Space(ABC):
    """The set of values of one parameter array."""

    @property
    def constraint(self) -> constraints.Constraint:
        """The space as NumPyro states it."""
        return constraints.real

    def size(self, shape: Shape) -> int:
        """The number of free coordinates."""
        return math.prod(shape)

    @abstractmethod
    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        """The value at flat coordinates `point`, and the log Jacobian of the map."""

    @abstractmethod
    def unconstrain(self, value: Array) -> Array:
        """The flat coordinates of a value."""

    @abstractmethod
    def embed(self, value: np.ndarray) -> np.ndarray:
        """The value on a scale where distances between states mean something, for relabelling."""

    def average(self, draws: np.ndarray) -> np.ndarray:
        """The mean over the first axis."""
        return draws.mean(0)

    def varies(self, shape: Shape) -> np.ndarray:
        """Which entries are not constants."""
        return np.ones(shape, bool)


@pytree
class Real(Space):
    """Any number, in steps of `unit` from `centre`, so that the data's units do not matter."""

    centre: Array
    unit: Array

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        log_jacobian = jnp.log(jnp.broadcast_to(self.unit, shape)).sum()
        return self.centre + self.unit * point.reshape(shape), log_jacobian

    def unconstrain(self, value: Array) -> Array:
        return ((value - self.centre) / self.unit).ravel()

    def embed(self, value: np.ndarray) -> np.ndarray:
        return value


@pytree
class Bounded(Space):
    """Numbers above `low`, below `high`, or both; None is no bound."""

    low: Array
    high: Array

    @property
    def constraint(self) -> constraints.Constraint:
        if self.high is None:
            return constraints.greater_than_eq(self.low)
        if self.low is None:
            return constraints.less_than(self.high)
        return constraints.interval(self.low, self.high)

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        point = point.reshape(shape)
        if self.high is None:
            return self.low + jnp.exp(point), point.sum()
        if self.low is None:
            return self.high - jnp.exp(point), point.sum()
        width = self.high - self.low
        log_slope = jnp.log(width) + jax.nn.log_sigmoid(point) + jax.nn.log_sigmoid(-point)
        return self.low + width * jax.nn.sigmoid(point), log_slope.sum()

    def unconstrain(self, value: Array) -> Array:
        if self.high is None:
            return _log(value - self.low).ravel()
        if self.low is None:
            return _log(self.high - value).ravel()
        return (_log(value - self.low) - _log(self.high - value)).ravel()

    def embed(self, value: np.ndarray) -> np.ndarray:
        if self.high is None:
            return np.log(np.maximum(value - self.low, 1e-300))
        return value


@pytree
class Circular(Space):
    """Angles. The coordinate is the angle itself, so nothing jumps at ±pi.

    A periodic density is improper on the line, and a chain would drift over ever more turns. So in
    place of a Jacobian there is a window whose copies a turn apart add up to a constant: it keeps
    chains within about a turn of zero, and leaves the distribution on the circle exact.
    """

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        log_window = jax.nn.log_sigmoid(np.pi + point) + jax.nn.log_sigmoid(np.pi - point)
        return point.reshape(shape), log_window.sum()

    def unconstrain(self, value: Array) -> Array:
        return value.ravel()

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
class Simplex(Space):
    """Rows of probabilities, as log-odds against one entry a row. Zeros of the mask stay exact."""

    shape: Shape = static()
    allowed: bytes = static()

    @classmethod
    def of(cls, allowed: np.ndarray) -> "Simplex":
        return cls(allowed.shape, allowed.astype(bool).tobytes())

    @property
    def constraint(self) -> constraints.Constraint:
        return constraints.simplex

    @property
    def mask(self) -> np.ndarray:
        return np.frombuffer(self.allowed, bool).reshape(self.shape)

    @property
    def reference(self) -> np.ndarray:
        """One allowed entry a row: in a square matrix the diagonal, which is seldom small."""
        square = len(self.shape) > 1 and self.shape[-1] == self.shape[-2]
        score = self.mask * (1 + (np.eye(self.shape[-1]) if square else 0))
        return np.arange(self.shape[-1]) == score.argmax(-1)[..., None]

    def size(self, shape: Shape) -> int:
        return int((self.mask & ~self.reference).sum())

    def constrain(self, point: Array, shape: Shape) -> tuple[Array, Array]:
        is_free = self.mask & ~self.reference
        position = (np.cumsum(is_free) * is_free.ravel()).reshape(shape)
        logits = jnp.concatenate([jnp.zeros(1), point])[position]
        log_probs = jax.nn.log_softmax(jnp.where(self.mask, logits, -jnp.inf))
        return jnp.exp(log_probs), jnp.where(self.mask, log_probs, 0).sum()

    def unconstrain(self, value: Array) -> Array:
        log_probs = _log(value)
        logits = log_probs - (log_probs * self.reference).sum(-1, keepdims=True)
        return logits[self.mask & ~self.reference]

    def embed(self, value: np.ndarray) -> np.ndarray:
        return np.sqrt(value)

    def varies(self, shape: Shape) -> np.ndarray:
        return self.mask & (self.mask.sum(-1, keepdims=True) > 1)


@pytree
class Covariance(Space):
    """Positive definite matrices, by their Cholesky factors, for columns of size `unit`."""

    unit: Array

    @property
    def constraint(self) -> constraints.Constraint:
        return constraints.positive_definite

    def size(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * (shape[-1] + 1) // 2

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


def space_of(
    constraint: constraints.Constraint,
    shape: Shape,
    centre: np.ndarray,
    unit: np.ndarray,
    within: Support | None = None,
) -> Space:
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
