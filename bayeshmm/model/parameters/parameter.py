"""One named array of a model: fixed, or free with a transform and a prior."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from bayeshmm.data.column import label
from bayeshmm.model.parameters.labelled import Axes, aligned, places
from bayeshmm.model.parameters.priors import Restricted, Stored, show
from bayeshmm.model.parameters.spanning import Spanning
from bayeshmm.model.parameters.supports import (
    Support,
    base_of,
    bounds,
    is_kind,
    unwrapped_prior,
)
from bayeshmm.model.parameters.transforms import Bounded, Transform
from bayeshmm.support.pytree import Array, Values, pytree, static

STATE_DIMS = ("state", "from_state", "to_state")
TYPED = 2e-3  # probabilities are often typed or published to three decimals


@dataclass(frozen=True, eq=False, repr=False)
class Shared:
    """One value for all states, with the default prior or the NumPyro distribution `prior`.

    Args:
        groups: A label for each state. Only states with the same one then share a value.
    """

    prior: Distribution | None = None
    groups: Any = None

    def __post_init__(self) -> None:
        if self.groups is not None and not isinstance(self.groups, Mapping):
            if isinstance(self.groups, str | set) or np.ndim(self.groups) != 1:
                raise ValueError(f"groups must list a label for each state, got {self.groups!r}.")
            is_labelled = hasattr(self.groups, "to_dict")
            groups = self.groups.to_dict() if is_labelled else tuple(map(label, self.groups))
            object.__setattr__(self, "groups", groups)
        if not isinstance(self.prior, Distribution | None):
            raise ValueError(
                f"Shared takes a NumPyro distribution as its prior, got {self.prior!r}. "
                "To fix the parameter, give the number itself."
            )

    def __repr__(self) -> str:
        prior = [] if self.prior is None else [str(Stored.of(self.prior))]
        return f"Shared({', '.join(prior + [f'groups={self.groups}'] * (self.groups is not None))})"


def _without_names(axes: Axes) -> tuple:
    return tuple((dim in STATE_DIMS and dim, len(labels)) for dim, labels in axes)


@pytree
class Parameter:
    """A parameter whose shape and prior are settled.

    Attributes:
        start: The value if it is fixed, and otherwise a typical value under the prior.
        transform: None if the value is fixed, or follows from other parameters.
        prior: None if there is none, or if the component's conjugate prior covers it.
    """

    name: str = static()
    axes: Axes = static(key=_without_names)
    start: Array
    transform: Transform | None = None
    prior: Stored | None = None

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(dim for dim, _ in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.axes)

    @property
    def size(self) -> int:
        """The number of free coordinates."""
        return 0 if self.transform is None else self.transform.size(self.shape)

    @property
    def against(self) -> Any:
        """The `Simplex` of moves, if the values are relative to each row's reference move."""
        return None

    def rebased(self, values: np.ndarray) -> np.ndarray:
        """Values whose states were renamed, made relative to the reference moves again."""
        return values

    def taken_from(self, other: "Parameter", value: np.ndarray) -> np.ndarray:
        """Another fit's `value`, with its symbols, columns and terms in this one's order."""
        ours = dict(self.axes)
        for axis, (dim, labels) in enumerate(other.axes):
            if dim not in STATE_DIMS and set(ours.get(dim, ())) == set(labels):
                value = np.take(value, places(ours[dim], labels), axis)
        return value

    def varies(self) -> np.ndarray:
        """Which entries are estimated."""
        return (
            np.zeros(self.shape, bool)
            if self.transform is None
            else self.transform.varies(self.shape)
        )

    def embed(self, value: np.ndarray) -> np.ndarray:
        """Free values on a scale where distances between states mean something."""
        assert self.transform is not None
        return self.transform.embed(value)

    def average(self, draws: np.ndarray) -> np.ndarray:
        """The mean over the first axis. Fixed values stay exactly as they are."""
        if self.transform is not None:
            return np.asarray(self.transform.average(draws))
        return np.asarray(draws.mean(0) if self.varies().any() else draws[0])

    def constrain(self, point: Array, params: Values) -> tuple[Array, Array]:
        """The value and log Jacobian at `point`. `params` holds the parameters before this one."""
        return (
            (self.start, 0.0)
            if self.transform is None
            else self.transform.constrain(point, self.shape)
        )

    def unconstrain(self, params: Values) -> Array:
        """The inverse of `constrain`."""
        return (
            np.zeros(0) if self.transform is None else self.transform.unconstrain(params[self.name])
        )

    def distribution(self, params: Values) -> Distribution | None:
        """The parameter's own prior, over its whole array."""
        if self.prior is None:
            return None
        prior = self.prior.build()
        prior = prior.expand(self.shape[: len(self.shape) - prior.event_dim])
        assert self.transform is not None
        constraint = self.transform.constraint
        is_cut = constraint.event_dim and not is_kind(base_of(prior.support), constraint)
        if is_cut or isinstance(self.transform, Bounded):
            prior = Restricted(prior, constraint)
        return prior.to_event()

    def log_prior(self, params: Values, sampling: Array) -> Array:
        """The log density of the parameter's own prior; see `Component.log_prior`."""
        prior = self.distribution(params)
        if prior is None or self.prior is None:
            return 0.0
        log_density = prior.log_prob(params[self.name])
        if self.prior.kind is Spanning:
            # MAP is its mode over log x, where it is flat. Over x it would reward small sizes.
            log_density += (1 - sampling) * jnp.log(params[self.name]).sum()
        return log_density

    def declare(self, params: Values) -> Array:
        """The value as a site of the NumPyro model."""
        prior = self.distribution(params)
        if prior is None:
            return numpyro.deterministic(self.name, self.constrain(None, params)[0])
        return numpyro.sample(self.name, prior)

    def constants(self) -> list[np.ndarray]:
        """The arrays, on the parameter's leading axes, by which the model tells states apart."""
        if self.transform is None:
            return [self.start]
        if self.prior is None:
            return []
        prior = unwrapped_prior(self.prior.build())
        if not self.shape or len(prior.shape()) < len(self.shape):
            return []
        if not prior.batch_shape and not _treats_entries_alike(prior):
            return [np.arange(self.shape[0])]
        # The arguments that differ by state have the prior's leading axes.
        return [
            leaf
            for leaf in jax.tree.leaves(Stored.of(prior))
            if leaf.shape[:1] == self.shape[:1] and leaf.ndim >= len(prior.batch_shape)
        ]

    def describe(self) -> str | None:
        """A line on the prior or fixed value, unless a conjugate prior covers it."""
        if self.transform is None:
            return f"{self.name} = {show(self.start)}"
        return None if self.prior is None else f"{self.name} ~ {self.prior}"


@pytree
class Proportional(Parameter):
    """A positive parameter whose coordinate is the log of its ratio to the earlier one `to`."""

    to: str = static(default="")

    def constrain(self, point: Array, params: Values) -> tuple[Array, Array]:
        value = params[self.to] * jnp.exp(point.reshape(self.shape))
        return value, jnp.log(value).sum()

    def unconstrain(self, params: Values) -> Array:
        return jnp.log(params[self.name] / params[self.to]).ravel()


def shape_of(axes: Axes) -> tuple[int, ...]:
    return tuple(len(labels) for _, labels in axes)


def entry_name(name: str, labels: tuple) -> str:
    """Such as "transition[calm, wild]"."""
    return f"{name}[{', '.join(map(str, labels))}]" if labels else name


def show_axes(axes: Axes) -> str:
    return f"shape {shape_of(axes)} ({', '.join(dim for dim, _ in axes) or 'one number'})"


def broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    """Whether an array of `shape` can fill the shape `to`."""
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(have in (1, want) for have, want in pairs)


def checked(name: str, value: Any, axes: Axes, constraint: constraints.Constraint) -> np.ndarray:
    """A value that the user gave for a parameter, in its full shape and the order of `axes`."""
    shape, is_simplex = shape_of(axes), isinstance(constraint, type(constraints.simplex))
    value = aligned(name, value, axes, absent=0.0 if is_simplex else None)
    try:
        array = np.array(value, float)
    except TypeError, ValueError:
        raise ValueError(
            f"{name} must be a number or an array of numbers, got {value!r}."
        ) from None
    whole = (
        array.shape[array.ndim - constraint.event_dim :]
        == shape[len(shape) - constraint.event_dim :]
    )
    if not broadcasts(array.shape, shape) or not whole:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}.")
    array = np.array(np.broadcast_to(array, shape))
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {show(array)}.")
    if is_simplex:
        total = array.sum(-1, keepdims=True)
        if (array < 0).any() or (abs(total - 1) > TYPED).any():
            raise ValueError(
                f"{name} must hold probabilities that sum to 1 in each row, got {show(array)} "
                f"with sums {show(total.ravel())}."
            )
        return array / total
    if not np.all(constraint(array)):
        low, high = bounds(constraint)
        rule = (
            f"between {show(low)} and {show(high)}"
            if np.isfinite(high).any()
            else f"above {show(low)}"
        )
        if is_kind(constraint, constraints.positive_definite):
            rule = "symmetric and positive definite"
        elif constraint.event_dim:
            rule = f"in the support of its prior ({constraint})"
        raise ValueError(f"{name} must be {rule}, got {show(array)}.")
    return array


def _treats_entries_alike(prior: Distribution) -> bool:
    """Whether only its arguments can tell apart the entries of a prior over vectors."""
    if isinstance(prior, dist.ImproperUniform):
        tie = Support.of(prior.support).tie
        return tie is None or is_kind(tie, constraints.simplex, constraints.zero_sum(1))
    return isinstance(prior, dist.Dirichlet | dist.ZeroSumNormal)


def distinct_labels(name: str, labels: Any) -> tuple[Hashable, ...]:
    """Labels as plain Python values, from the labels themselves or their number."""
    is_count = isinstance(labels, int | np.integer) and not isinstance(labels, bool)
    if not is_count and (isinstance(labels, str | set) or not np.iterable(labels)):
        raise ValueError(f"{name} must be a whole number or a list of names, got {labels!r}.")
    if not 0 < (labels if is_count else len(labels := list(labels))) <= 1_000_000:
        raise ValueError(f"{name} must number from 1 to 1,000,000.")
    if is_count:
        return tuple(range(labels))
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    if not all(isinstance(label, Hashable) for label in labels) or len(set(labels)) < len(labels):
        raise ValueError(f"{name} must be distinct names, got {list(labels)}.")
    return labels
