"""What the user asked of one parameter, and the `Parameter` that this becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from bayeshmm.data.column import show_all
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.parameters.constrained import Constrained, Rows, open_cells
from bayeshmm.model.parameters.labelled import (
    Axes,
    LabelledArray,
    aligned,
    as_numbers,
    has_open,
    with_labels,
)
from bayeshmm.model.parameters.parameter import (
    Parameter,
    Shared,
    broadcasts,
    checked,
    shape_of,
    show_axes,
)
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.parameters.supports import (
    Support,
    bounds,
    is_kind,
    support_of,
    typical,
    typical_spread,
)
from bayeshmm.model.parameters.tied import start_in, tied_transform
from bayeshmm.model.parameters.transforms import Simplex, transform_for
from bayeshmm.support.pytree import Array


@dataclass(frozen=True, eq=False)
class Slot:
    """What the user asked of one parameter, once its shape is known.

    Attributes:
        partly: If only some entries are fixed, those, with `OPEN` for the others.
        leaders: If only some states are tied, for each the state whose value it takes.
    """

    name: str
    axes: Axes
    constraint: constraints.Constraint
    fixed: np.ndarray | None = None
    prior: Distribution | None = None
    partly: np.ndarray | None = None
    leaders: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, axes: Axes, constraint: constraints.Constraint, argument: Any) -> "Slot":
        """Read a family's argument: None, a prior, `Shared` or a value. `axes` start with state."""
        if isinstance(argument, Shared):
            slot = cls.of(name, axes[1:], constraint, argument.prior)
            if argument.groups is None:
                return slot
            return replace(slot, axes=axes, leaders=_leaders(name, argument.groups, axes[0][1]))
        shape = shape_of(axes)
        if argument is None:
            return cls(name, axes, constraint)
        if isinstance(argument, str):
            raise ValueError(
                f"{name} must be a number or an array of numbers, got {argument!r}. To let it "
                f"depend on that column, write Linear({argument!r}) or Pooled({argument!r})."
            )
        if has_open(argument):
            absent = 0.0 if is_kind(constraint, constraints.simplex) else None
            return cls(name, axes, constraint, partly=partly_given(name, argument, axes, absent))
        if not isinstance(argument, Distribution):
            return cls(name, axes, constraint, fixed=checked(name, argument, axes, constraint))
        _require_in_order(name, argument, axes)
        prior = Stored.of(argument).build()
        if not broadcasts(prior.shape(), shape) or prior.event_dim < constraint.event_dim:
            raise ValueError(
                f"The prior for {name} has shape {prior.shape()}, but {name} has {show_axes(axes)}"
                + (
                    " and needs a prior over whole rows or matrices."
                    if constraint.event_dim
                    else "."
                )
            )
        if prior.support.is_discrete:
            raise ValueError(f"The prior for {name} must be a continuous distribution.")
        return cls(name, axes, constraint, prior=prior)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.axes)

    @property
    def shared(self) -> bool:
        return not self.axes or self.axes[0][0] != "state"

    @property
    def is_constrained(self) -> bool:
        """Whether it is fixed or tied in part, in a way that no conjugate prior honours."""
        return self.leaders is not None or (self.partly is not None and not self._is_rows)

    def dirichlet(self, name: str, priors: bool = True) -> Dirichlet:
        """The prior of rows of probabilities; by default one count a cell."""
        is_default = self.prior is None or not priors
        counts = self.full(1 if self.prior is None or is_default else self.prior.concentration)
        if self.partly is None:
            return Dirichlet(name, counts, np.array(is_default))
        is_open, fixed = open_cells(self.name, self.partly)
        return Dirichlet(name, counts * is_open, np.array(is_default), fixed)

    def full(self, value: Array) -> np.ndarray:
        """`value` in the parameter's shape."""
        return np.array(np.broadcast_to(np.asarray(value, float), self.shape))

    def under_conjugate(self, centre: Array, unit: Array) -> Parameter:
        """The parameter when its component's conjugate prior covers it."""
        if self.fixed is not None:
            return Parameter(self.name, self.axes, self.fixed)
        transform = transform_for(self.constraint, self.shape, self.full(centre), self.full(unit))
        if self.partly is not None:
            transform = Simplex.around(*open_cells(self.name, self.partly))
        return Parameter(self.name, self.axes, self.full(centre), transform)

    def independent(self, default: Distribution | None) -> Parameter:
        """The parameter with a prior of its own: the user's, or else `default`."""
        if self.fixed is not None:
            return Parameter(self.name, self.axes, self.fixed)
        assert default is not None
        if self.partly is not None and self._is_rows:
            if not isinstance(self.prior, dist.Dirichlet | None) or self.leaders is not None:
                raise ValueError(
                    f"With some entries fixed, {self.name} takes only a Dirichlet prior."
                )
            rows = self.dirichlet(self.name)
            return Rows(**vars(self.under_conjugate(*rows.typical()[self.name])), rows=rows)
        if self.partly is not None and default.event_dim > self.constraint.event_dim:
            default = dist.Normal(typical(default), typical_spread(default))
        parameter = self._free(default)
        if not self.is_constrained:
            return parameter
        return Constrained.of(parameter, self.constraint, self.partly, self.leaders)

    @property
    def _is_rows(self) -> bool:
        return is_kind(self.constraint, constraints.simplex)

    def _free(self, default: Distribution) -> Parameter:
        prior = default if self.prior is None else self.prior
        centre, unit = self.full(typical(default)), self.full(typical_spread(default))
        try:
            support = support_of(prior)
            transform = transform_for(self.constraint, self.shape, centre, unit, support)
            transform = tied_transform(transform, support, self.shape)
        except ValueError as error:
            raise ValueError(f"The prior for {self.name} cannot be used: {error}.") from None
        start = self.full(typical(prior))
        if not self.constraint.event_dim:
            start = _inside(start, centre, self.constraint, support)
        start = np.where(np.isfinite(start), start, centre)
        if transform.constraint.event_dim:
            start = start_in(transform, start, self.shape)
        return Parameter(self.name, self.axes, start, transform, Stored.of(prior))


def partly_given(name: str, value: Any, axes: Axes, absent: float | None = None) -> np.ndarray:
    """A value in its full shape, with `OPEN` where the user gave None."""
    given, shape = as_numbers(aligned(name, value, axes, absent)), shape_of(axes)
    if given.shape == shape[:1] != shape[-1:]:
        given = given.reshape(-1, *[1] * (len(shape) - 1))
    if not broadcasts(given.shape, shape):
        raise ValueError(f"{name} must have {show_axes(axes)}, got {given.shape}.")
    return np.array(np.broadcast_to(given, shape))


def _leaders(name: str, groups: Any, states: tuple) -> np.ndarray:
    """For each state, the position of the first one in its group."""
    labels = [groups[s] for s in states if s in groups] if isinstance(groups, Mapping) else groups
    if not len(labels) == len(groups) == len(states):
        raise ValueError(
            f"Shared's groups for {name} must have a label for each of the states "
            f"{show_all(states)}, got {groups!r}."
        )
    return np.array([labels.index(own) for own in labels])


def _require_in_order(name: str, prior: Distribution, axes: Axes) -> None:
    """NumPyro reads its arguments by position, so any labels on them must agree with that."""
    for given in map(with_labels, jax.tree.leaves(prior)):
        if not isinstance(given, LabelledArray):
            continue
        if not np.array_equal(aligned(f"The prior for {name}", given, axes), given.values):
            order = " by ".join(f"{dim} [{show_all(labels)}]" for dim, labels in axes)
            raise ValueError(
                f"The prior for {name} has the argument {given!r}, which NumPyro reads by "
                f"position. Put it in the model's order, {order}, as with .reindex()."
            )


def _inside(
    start: np.ndarray, other: np.ndarray, constraint: constraints.Constraint, support: Support
) -> np.ndarray:
    """`start` where it is strictly inside all bounds, else `other`, else any point that is."""
    low, high = bounds(constraint)
    low, high = np.maximum(low, support.low), np.minimum(high, support.high)
    with np.errstate(invalid="ignore"):
        middle = np.where(
            np.isinf(high), low + 1, np.where(np.isinf(low), high - 1, (low + high) / 2)
        )
    other = np.where((low < other) & (other < high), other, middle)
    return np.where((low < start) & (start < high), start, other)
