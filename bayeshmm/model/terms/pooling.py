"""Partial pooling: one value a group, drawn from a population.

A pooled parameter `x` becomes three: `x`, the population's typical value; `x_spread`, the standard
deviation of the groups' effects on the scale of a link; and `x_by_group`.
"""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.data.column import label
from bayeshmm.model.parameters.labelled import LabelledArray, with_labels
from bayeshmm.model.parameters.parameter import (
    STATE_DIMS,
    Axes,
    Parameter,
    Shared,
    checked,
    shape_of,
)
from bayeshmm.model.parameters.priors import Stored, show
from bayeshmm.model.parameters.transforms import Masked, MaskedPositive, Simplex, Transform, placed
from bayeshmm.model.terms.groups import Membership, group_column, read_groups, training_groups
from bayeshmm.support.pytree import Array, Values, pytree, static, unseen

# The search for start values keeps a spread above this share of its prior's scale.
_LEAST_SPREAD = 0.15


@dataclass(frozen=True, eq=False, repr=False)
class Pooled:
    """One value for each group, partially pooled. It needs `fit_bayes`.

    Args:
        by: The column that names the group of each sequence.
        prior: A NumPyro prior on the population's value, or `Shared()` for one value in all states.
        spread: The scale of the half-normal prior on the standard deviation between groups. By
            default 1 on a log or logit scale, and otherwise scaled to the data.
    """

    by: Hashable
    prior: Any = None
    _: KW_ONLY
    spread: float | None = None

    def __post_init__(self) -> None:
        group_column("Pooled's by", self.by)
        if not isinstance(self.prior, dist.Distribution | Shared | None):
            raise ValueError(
                f"Pooled takes a NumPyro distribution or Shared() as its prior, got {self.prior!r}."
            )
        if self.spread is not None:
            checked("Pooled's spread", self.spread, (), constraints.positive)

    def __repr__(self) -> str:
        prior = Stored.of(self.prior) if isinstance(self.prior, dist.Distribution) else self.prior
        extras = {"prior": prior, "spread": self.spread}
        shown = "".join(f", {name}={x}" for name, x in extras.items() if x is not None)
        return f"Pooled({self.by!r}{shown})"


@pytree
class Spread(Parameter):
    """Standard deviations between groups, half-normal with the given `scale`.

    Attributes:
        odds: If they are those of the log-odds of moves, their transform.
    """

    scale: Array = None
    odds: Any = None

    @property
    def against(self) -> Any:
        return self.odds

    def rebased(self, values: np.ndarray) -> np.ndarray:
        return values if self.odds is None else self._both_ways(values) * self.odds.free(self.shape)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        if self.transform is None:
            return 0.0
        return -0.5 * ((params[self.name] / self.scale) ** 2).sum()

    def declare(self, params: Values) -> Array:
        if not isinstance(self.transform, Masked):
            return super().declare(params)
        if self.transform.mask.all():
            return numpyro.sample(self.name, dist.HalfNormal(self.scale).to_event())
        prior = dist.HalfNormal(self.scale[self.transform.mask]).to_event()
        entries = numpyro.sample(f"{self.name}_entries", prior)
        return numpyro.deterministic(self.name, placed(entries, self.transform.mask))

    def constants(self) -> list[np.ndarray]:
        return [self.start if self.odds is None else self._both_ways(self.start)]

    def describe(self) -> str | None:
        if self.transform is None:
            return super().describe()
        return f"{self.name} ~ HalfNormal(scale={show(self.scale)})"

    def _both_ways(self, values: np.ndarray) -> np.ndarray:
        """Of a state's only two moves, either has the same spread against the other."""
        either = values.sum(-1, keepdims=True) * self.odds.mask
        return np.where(self.odds.leaving == 2, either, values)


@pytree
class GroupValues(Parameter):
    """Each group's value: the population's, shifted by normal effects on the `effect_scale`.

    The free coordinates are the effects, standardised by their mean and spread given the
    population and the `anchor`. With no anchor that is non-centring, which suits groups with few
    data; with a sharp one it is centring, which suits groups with many. Any anchor gives the same
    posterior.

    Attributes:
        by: The column of groups.
        population: The name of the parameter that the groups vary about.
        spread: The name of their standard deviation.
        scale: That of the spread's prior.
        anchor: A normal approximation of each group's likelihood: its precision and position.
    """

    by: Hashable = static(key=unseen, default=None)
    population: str = static(default="")
    spread: str = static(default="")
    effect_scale: Any = None
    scale: Array = None
    anchor: Array = None

    @property
    def groups(self) -> tuple:
        return self.axes[0][1]

    @property
    def against(self) -> Any:
        return getattr(self.effect_scale, "odds", None)

    def rebased(self, values: np.ndarray) -> np.ndarray:
        return values if self.against is None else self.against.rebased(values)

    def read(self, table: Table) -> Membership:
        return read_groups(table, self.by, self.groups)

    def varies(self) -> np.ndarray:
        return np.broadcast_to(
            self.effect_scale.varies(self.shape[1:]) & (self.size > 0), self.shape
        )

    def average(self, draws: np.ndarray) -> np.ndarray:
        return draws[0] if self.transform is None else self.effect_scale.average(draws)

    def constrain(self, point: Array, params: Values) -> tuple[Array, Array]:
        if not isinstance(self.transform, Masked):
            return self.start, 0.0
        mean, sd = self._given_anchor(params)
        effects = mean + sd * placed(point, self.transform.mask)
        return self.effect_scale.shifted(params[self.population], effects), jnp.log(sd).sum()

    def unconstrain(self, params: Values) -> Array:
        if self.transform is None:
            return np.zeros(0)
        mean, sd = self._given_anchor(params)
        return self.transform.unconstrain((self._effects(params) - mean) / sd)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        """The density of the effects. It has no mode, so start values hold the spread up."""
        if not isinstance(self.transform, Masked):
            return 0.0
        spread = self._spread(params)
        squares = self._effects(params) ** 2 + (1.0 - sampling) * (_LEAST_SPREAD * self.scale) ** 2
        return jnp.where(self.transform.mask, -0.5 * squares / spread**2 - jnp.log(spread), 0).sum()

    def declare(self, params: Values) -> Array:
        if not isinstance(self.transform, Masked):
            return super().declare(params)
        prior = dist.Normal().expand([self.size]).to_event()
        noise = placed(numpyro.sample(f"{self.name}_standardised", prior), self.transform.mask)
        return numpyro.deterministic(self.name, self.drawn(params, noise))

    def drawn(self, params: Values, noise: Array) -> Array:
        """The values of groups from the population, given standard normal `noise` (G, ...)."""
        return self.effect_scale.shifted(params[self.population], params[self.spread] * noise)

    def with_new(self, key: Array | None, params: Values, count: int) -> Array:
        """The known groups' values, then `count` fresh ones; without a key, typical ones."""
        shape = (count, *self.shape[1:])
        noise = jnp.zeros(shape) if key is None else jax.random.normal(key, shape)
        return jnp.concatenate([params[self.name], self.drawn(params, noise)])

    def anchor_at(self, params: Values, gradient: Array, curvature: Array) -> Array:
        """The anchor, from derivatives of the log posterior in the unanchored coordinates."""
        assert isinstance(self.transform, Masked)
        spread, effects = self._spread(params), self._effects(params)
        # The standard normal prior accounts for 1 of the curvature, and the data for the rest.
        information = placed(curvature - 1, self.transform.mask)
        informed = information > 0.01
        information = jnp.where(informed, information, 1)
        pull = (placed(gradient, self.transform.mask) + effects / spread) / jnp.sqrt(information)
        newton = spread * jnp.clip(pull, -3, 3) / jnp.sqrt(information)
        position = self.effect_scale.link(params[self.population]) + effects + newton
        return jnp.where(informed, jnp.stack([information / spread**2, position]), 0)

    def describe(self) -> str | None:
        if self.transform is None:
            return super().describe() if self.groups else None
        return (
            f"{self.name} ~ Normal({self.population}, {self.spread}) on {self.effect_scale}, "
            f"for each {self.by!r}"
        )

    def _effects(self, params: Values) -> Array:
        return self.effect_scale.effects(params[self.population], params[self.name])

    def _spread(self, params: Values) -> Array:
        assert isinstance(self.transform, Masked)
        return jnp.where(self.transform.mask[0], params[self.spread], 1)

    def _given_anchor(self, params: Values) -> tuple[Array, Array]:
        precision, position = self.anchor
        variance = 1 / (precision + self._spread(params) ** -2)
        gap = self.effect_scale.shortest(position - self.effect_scale.link(params[self.population]))
        return variance * precision * gap, jnp.sqrt(variance)


def pool(
    name: str,
    population: Parameter,
    axes: Axes,
    link: Transform,
    constraint: constraints.Constraint,
    by: Hashable,
    scale: Array,
    table: Table | None,
    values: Values,
    odds: Simplex | None = None,
) -> tuple[Spread, GroupValues]:
    """The parameters `name`_spread and `name`_by_group, fixed at `values` if there is no table.

    Args:
        axes: Those of one group's value.
        scale: That of the prior on the spread.
        odds: If the effects are on the log-odds of moves, those.
    """
    shape = shape_of(axes)
    free, scale = link.free(shape), np.array(np.broadcast_to(scale, shape), float)
    spread_name, group_name = f"{name}_spread", f"{name}_by_group"
    taken = {"chain", "draw", "at", "step", *STATE_DIMS, *population.dims, population.name}
    dim = f"{by}_group" if by in taken else str(by)
    own_transforms: tuple = (None, None)
    if table is None:
        spread = free * checked(spread_name, values[spread_name], axes, constraints.nonnegative)
        given = _by_group(group_name, values.get(group_name, {}), dim)
        groups = tuple(given)
        start = np.array([checked(group_name, x, axes, constraint) for x in given.values()])
        start = start.reshape(len(groups), *shape)
    else:
        spread, groups = free * scale / 3, training_groups(table, by)
        start = np.repeat(link.unshifted(population.start)[None], len(groups), 0)
        if free.any():
            own_transforms = MaskedPositive.of(free), Masked.of(np.broadcast_to(free, start.shape))
    group_axes = ((dim, groups), *axes)
    about = (by, population.name, spread_name, link, scale, np.zeros((2, *start.shape)))
    return (
        Spread(spread_name, axes, spread, own_transforms[0], None, scale, odds),
        GroupValues(group_name, group_axes, start, own_transforms[1], None, *about),
    )


def _by_group(name: str, given: Any, dim: str) -> Mapping:
    if not isinstance(given, Mapping) and isinstance(table := with_labels(given), LabelledArray):
        table = table.unstacked() if table.dims[0] != dim else table
        groups, rows = table.split(table.dims.index(dim) if dim in table.dims else 0)
        given = None if groups is None else dict(zip(groups, rows, strict=True))
    elif isinstance(given, np.ndarray) and not given.size:
        given = {}
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{name} must name its groups: give a dict of groups and values, or a frame or "
            "DataArray with the groups along its first dimension."
        )
    return {label(group): value for group, value in given.items()}
