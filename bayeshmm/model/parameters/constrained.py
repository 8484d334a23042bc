"""Parameters with some entries fixed, or some states tied."""

import math

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import constraints

from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.parameters.labelled import OPEN
from bayeshmm.model.parameters.parameter import TYPED, Parameter, checked
from bayeshmm.model.parameters.priors import show
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Constrained(Parameter):
    """A parameter that keeps only some of its transform's coordinates.

    Attributes:
        is_open: Which entries are not fixed, flat.
        leaders: For each state, the one whose value it takes.
        inside: A value that has weight under the prior, which a fixed entry need not.
    """

    is_open: bytes = static(default=b"")
    leaders: tuple[int, ...] = static(default=())
    inside: Array = None

    @classmethod
    def of(
        cls,
        free: Parameter,
        constraint: constraints.Constraint,
        partly: np.ndarray | None,
        leaders: np.ndarray | None,
    ) -> "Constrained":
        is_open = np.ones(free.shape, bool) if partly is None else partly == OPEN
        by_state = is_open.reshape(len(is_open), -1)
        if free.size != is_open.size and (by_state != by_state[:, :1]).any():
            raise ValueError(f"Each state's {free.name} must be fixed as a whole, or be None.")
        given = np.where(is_open, free.start, 0 if partly is None else partly)
        start = checked(free.name, given, free.axes, constraint)
        leaders = np.arange(len(start)) if leaders is None else leaders
        own = is_open.tobytes(), tuple(leaders.tolist()), free.start
        return cls(free.name, free.axes, start[leaders], free.transform, free.prior, *own)

    @property
    def size(self) -> int:
        return int(self._kept.sum())

    def varies(self) -> np.ndarray:
        return super().varies() & self._open

    def average(self, draws: np.ndarray) -> np.ndarray:
        return np.where(self._open, super().average(draws), self.start)

    def constrain(self, point: Array, params: Values) -> tuple[Array, Array]:
        assert self.transform is not None
        # The coordinates that are left out stay at 0, where they add a constant to the Jacobian.
        whole = jnp.zeros(self._kept.size).at[np.flatnonzero(self._kept)].set(point)
        value, log_jacobian = self.transform.constrain(whole, self.shape)
        return self._held(value), log_jacobian

    def unconstrain(self, params: Values) -> Array:
        value = jnp.where(self._leading, params[self.name], self.inside)
        return super().unconstrain({self.name: value})[np.flatnonzero(self._kept)]

    def log_prior(self, params: Values, sampling: Array) -> Array:
        value = jnp.where(self._leading, params[self.name], self.inside)
        return super().log_prior({self.name: value}, sampling)

    def declare(self, params: Values) -> Array:
        value = numpyro.sample(f"{self.name}_entries", self.distribution(params))
        return numpyro.deterministic(self.name, self._held(value))

    def constants(self) -> list[np.ndarray]:
        leaders = np.array(self.leaders)
        # A group is known by its leader, unless it has no other member.
        group = np.where(np.bincount(leaders)[leaders] > 1, 1.0 + leaders, 0)
        return [*super().constants(), 1.0 * self._open, self.start * ~self._open, group]

    def describe(self) -> str | None:
        if self._open.all():
            return f"{super().describe()}, tied as {list(self.leaders)}"
        fixed = show(np.where(self._open, np.nan, self.start)).replace("nan", "None")
        return f"{super().describe()}, where not fixed at {fixed}"

    def _held(self, value: Array) -> Array:
        return jnp.where(self._open, jnp.asarray(value)[np.array(self.leaders)], self.start)

    @property
    def _open(self) -> np.ndarray:
        return np.frombuffer(self.is_open, bool).reshape(self.shape)

    @property
    def _leading(self) -> np.ndarray:
        """The entries that are estimated in their own right."""
        return (self._open.T & (self.leaders == np.arange(len(self.leaders)))).T

    @property
    def _kept(self) -> np.ndarray:
        """Which of the transform's coordinates those have. They run state by state."""
        assert self.transform is not None
        size = self.transform.size(self.shape)
        if size == math.prod(self.shape):
            return self._leading.ravel()
        return self._leading.reshape(self.shape[0], -1)[:, 0].repeat(size // self.shape[0])


@pytree
class Rows(Parameter):
    """Rows of probabilities with some cells fixed, where their component is not conjugate."""

    rows: Dirichlet | None = None

    def log_prior(self, params: Values, sampling: Array) -> Array:
        assert self.rows is not None
        return self.rows.log_density(params)

    def declare(self, params: Values) -> Array:
        assert self.rows is not None
        drawn = self.rows.declare(lambda name, law: numpyro.sample(f"{name}_open", law), params)
        return numpyro.deterministic(self.name, drawn[self.name])

    def constants(self) -> list[np.ndarray]:
        assert self.rows is not None
        return self.rows.constants()[self.name]

    def describe(self) -> str:
        return f"{self.name} ~ {self.rows}"


def open_cells(name: str, partly: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Of rows of probabilities, the cells left to estimate, and the others unless all are 0."""
    is_open = partly == OPEN
    fixed = np.where(is_open, 0, partly)
    total = fixed.sum(-1, keepdims=True)
    is_full = ~is_open.any(-1, keepdims=True) | (total > 1 - 1e-12)
    if not (fixed >= 0).all() or (is_full & (abs(total - 1) > TYPED)).any():
        raise ValueError(
            f"The fixed entries of {name} must be probabilities that sum to at most 1 in each row, "
            f"and to 1 in a row with nothing left open; got the sums {show(total.ravel())}."
        )
    return is_open & ~is_full, fixed / np.where(is_full, total, 1) if fixed.any() else None
