"""An emission channel: a family bound to its columns."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import States
from bayeshmm.model.batch import Lookup, map_rows
from bayeshmm.model.component import Component
from bayeshmm.model.emissions.family import Columns, Family, Observed, seen_values
from bayeshmm.model.parameters.labelled import names_along, with_labels
from bayeshmm.model.parameters.parameter import Parameter, Shared, Slot
from bayeshmm.model.parameters.supports import is_kind
from bayeshmm.model.parameters.tied import Ordered
from bayeshmm.model.parameters.transforms import Circular, Real, Simplex, Transform, transform_for
from bayeshmm.model.terms.basis import Coefficients
from bayeshmm.model.terms.groups import by_step
from bayeshmm.model.terms.pooling import Pooled, pool
from bayeshmm.support.limits import require_entries
from bayeshmm.support.pytree import Array, Values, pytree, static, unseen


@pytree
class Channel(Component):
    """Columns that are independent of the other channels given the state.

    Attributes:
        family: With its settings resolved and its arguments moved into `parameters`.
        columns: Their names, which are "y", or "y0", "y1" and so on, for unnamed data.
        keyed: Whether the model named the columns, rather than taking all that have no role.
        named: Whether `columns` are the user's names.
        others: Columns with another role: covariates, groups, and those of the other channels.
    """

    family: Family = static(key=Family.outline)
    columns: Columns = static(key=len)
    keyed: bool = static(key=unseen)
    named: bool = static(key=unseen)
    others: Columns = static(key=unseen)

    def find(self, table: Table) -> Columns:
        """The channel's columns in `table`: by name, or by position where a side has no names."""
        if all(column in table.columns for column in self.columns):
            return self.columns
        spare = spare_columns(table, self.others)
        by_position = not (self.named and table.named) or (len(spare) == 1 and not self.keyed)
        if self.keyed:
            # A key gives way only to a single column that no other part could mean.
            by_position &= len(spare) == 1 and all(c in table.columns for c in self.others)
        if by_position and len(spare) == len(self.columns):
            return spare
        if self.named and (table.named or self.keyed):
            return self.columns  # The table's own error names the missing column.
        raise ValueError(
            f"The model has {len(self.columns)} column(s) of observations, but the data have "
            f"{len(spare)}. {SEVERAL_SEQUENCES}"
        )

    def read(self, table: Table) -> Observed:
        return self.family.read(table, self.find(table)) | self.read_groups(table)

    def columns_used(self, table: Table) -> tuple:
        return (*self.find(table), *self.family.covariates(), *super().columns_used(table))

    def by_state(self, params: Values, num_states: int) -> Values:
        """The family's parameters, each with states first. If pooled, the population's."""
        values = {}
        for parameter, name in zip(self.parameters, self.family.parameters, strict=False):
            values[name] = params[parameter.name]
            if "state" not in parameter.dims:
                values[name] = jnp.broadcast_to(values[name], (num_states, *parameter.shape))
        return values

    def over_steps(
        self,
        function: Callable[[Values, Observed], Any],
        params: Values,
        observed: Observed,
        num_states: int,
    ) -> Any:
        """`function(values by state, observed)`, which gives a row a step, at each step's group."""
        values = self.by_state(params, num_states)
        if not self.pooled:
            return function(values, observed)
        rows = {name: x for name, x in observed.items() if name != "groups"}

        def is_lookup(x: Any) -> bool:
            return isinstance(x, Lookup)

        def one_step(own: Values, row: Observed) -> Any:
            result = function(values | own, map_rows(lambda x: x[None], row))
            return jax.tree.map(lambda x: x[0], result)

        axes = jax.tree.map(lambda x: None if is_lookup(x) else 0, rows, is_leaf=is_lookup)
        return jax.vmap(one_step, (0, axes))(self.by_group(params, observed, num_states), rows)

    def by_group(self, params: Values, observed: Observed, num_states: int) -> Values:
        """The pooled parameters at each step, (T, K, ...)."""
        values = {}
        for p in self.pooled:
            value = by_step(params[p.name], observed["groups"][p.name])
            if "state" not in p.dims:
                value = jnp.repeat(value[:, None], num_states, 1)
            values[p.population.removeprefix(self.prefix)] = value
        return values

    def along(self, params: Values, observed: Observed, path: Array, num_states: int) -> Values:
        """The family's parameters at each step of `path`, (T, ...)."""
        values = {name: value[path] for name, value in self.by_state(params, num_states).items()}
        pooled = self.by_group(params, observed, num_states).items()
        return values | {name: value[jnp.arange(len(path)), path] for name, value in pooled}

    def tidied(self, draws: Values) -> Values:
        """This channel's draws (N, ...) after the family's `tidy`."""
        if any(isinstance(p.transform, Ordered) and p.dims[-1] != "state" for p in self.parameters):
            return {}  # The prior orders the family's own labels.
        tidy = self.prefixed(self.family.tidy(self.own(draws)))
        for p in (p for p in self.pooled if isinstance(p.effect_scale, Circular)):
            # The groups' angles follow their population's by whole turns.
            tidy[p.name] = draws[p.name] + (tidy[p.population] - draws[p.population])[:, None]
        return tidy

    def log_density(self, params: Values, observed: Observed, num_states: int) -> Array:
        """log p(y_t | state k), (T, K)."""
        return self.over_steps(self.family.log_density, params, observed, num_states)

    def sample(
        self, key: Array, params: Values, observed: Observed, path: Array, num_states: int
    ) -> Array:
        """One observation for each step of `path`."""
        return self.family.sample(key, self.along(params, observed, path, num_states), observed)

    def statistics(self, params: Values, inputs: Observed, states: States) -> Any:
        return self.family.statistics(self.by_state(params, states.num_states), inputs, states)


SEVERAL_SEQUENCES = "If the rows of an array are separate sequences, pass list(array)."


def spare_columns(table: Table, others: Columns) -> Columns:
    return tuple(column for column in table.columns if column not in others)


def columns_of(key: Hashable) -> Columns:
    """The columns that a dict key names."""
    return () if key is None else key if isinstance(key, tuple) else (key,)


def prefix_of(key: Hashable) -> str:
    """What a dict key puts before the names of its family's parameters."""
    return "".join(f"{column}_" for column in columns_of(key))


def bind_channel(
    family: Family,
    key: Hashable,
    others: Columns,
    states: tuple,
    table: Table | None,
    values: Values,
    priors: bool,
) -> Channel:
    """Settle a family's columns, shapes and priors. `key` is None if it takes all spare columns."""
    prefix, pooled = prefix_of(key), pooled_arguments(family)
    asked = family.arguments | {name: argument.prior for name, argument in pooled.items()}
    asked = {name: argument for name, argument in asked.items() if argument is not None}
    arguments = asked if priors else _without_priors(asked)
    arguments = arguments | {
        n: with_labels(values[prefix + n]) for n in family.parameters if prefix + n in values
    }
    fixed = family.changed(arguments=arguments).fixed
    channel = _place(family, key, others, states, table, fixed)
    found = channel.columns if table is None else channel.find(table)
    resolved = family.changed(arguments=arguments).resolve(table, found, fixed)
    channel = replace(channel, family=resolved.changed(arguments={}))

    slots = {}
    for name, constraint in resolved.parameters.items():
        own = tuple((prefix + dim, labels) for dim, labels in resolved.axes(name, channel.columns))
        is_shared = name in fixed and isinstance(asked.get(name), Shared)
        axes = own if is_shared else (("state", states), *own)
        require_entries(prefix + name, [len(labels) for _, labels in axes])
        slots[name] = Slot.of(prefix + name, axes, constraint, arguments.get(name))

    def finished(parameters: list, conjugate: Any = None, usual: Sequence = ()) -> Channel:
        own_transforms = {parameter.name: parameter.transform for parameter in usual}
        for (name, slot), population in zip(slots.items(), list(parameters), strict=True):
            if name in pooled:
                link = _link_for(slot, own_transforms.get(slot.name))
                scale = pooled[name].spread or _default_spread(own_transforms.get(slot.name))
                about = (link, slot.constraint, pooled[name].by, scale)
                parameters += pool(slot.name, population, slot.axes, *about, table, values)
        return replace(channel, parameters=tuple(parameters), conjugate=conjugate)

    if all(slot.fixed is not None for slot in slots.values()):
        return finished([slot.independent(None) for slot in slots.values()])
    assert table is not None
    observed = channel.read(table)
    for column, seen in zip(found, seen_values(observed), strict=False):
        if not len(seen):
            raise ValueError(
                f"Column {column!r} has no observed values, so nothing can be learned."
            )
    conjugate = None if pooled else resolved.conjugate_prior(slots, observed)
    if conjugate is not None:
        typical = conjugate.typical()
        parameters = [slot.under_conjugate(*typical[name]) for name, slot in slots.items()]
        return finished(resolved.with_transforms(parameters, observed), conjugate)
    if "prior" in arguments:
        raise ValueError(
            f"{family!r}: a joint prior= cannot go with a prior on a single parameter, with a "
            "shared mean or with pooling. Give one or the other."
        )
    defaults = resolved.priors_for(observed)

    def independent(own: Iterable[Slot]) -> list[Parameter]:
        parameters = [slot.independent(defaults[n]) for n, slot in zip(slots, own, strict=True)]
        return resolved.with_transforms(parameters, observed)

    usual = independent(replace(slot, prior=None) for slot in slots.values()) if pooled else ()
    return finished(independent(slots.values()), usual=usual)


def pooled_arguments(family: Family) -> dict[str, Pooled]:
    return {name: x for name, x in family.arguments.items() if isinstance(x, Pooled)}


def _link_for(slot: Slot, usual: Transform | None) -> Transform:
    """The scale of a pooled parameter's effects. `usual` is its transform under a default prior."""
    if isinstance(usual, Coefficients):
        return usual.for_effects(usual.basis.centre)
    if is_kind(slot.constraint, constraints.simplex):
        return Simplex.of(np.ones(slot.shape, bool), False)
    return transform_for(slot.constraint, slot.shape, np.zeros(slot.shape), np.ones(slot.shape))


def _default_spread(usual: Transform | None) -> Array:
    """For a mean, about one sd of the data: its default prior is 2.5 of them wide."""
    if isinstance(usual, Coefficients):
        return 0.4 * usual.steps
    return 0.4 * usual.unit if isinstance(usual, Real) else np.array(1.0)


def _place(
    family: Family,
    key: Hashable,
    others: Columns,
    states: tuple,
    table: Table | None,
    fixed: Values,
) -> Channel:
    """A channel that knows its columns and nothing else yet."""
    if key is not None:
        return Channel((), None, prefix_of(key), family, columns_of(key), True, True, others)
    spare = _named_by(family, states, fixed) if table is None else spare_columns(table, others)
    count = len(spare) or (family.num_columns(fixed) if table is None else 0)
    if table is not None and (count == 0 or (count > 1 and not family.multivariate)):
        raise ValueError(
            f"{type(family).__name__} takes one column, but the data have {count}: "
            f"{list(spare)[:12]}. Pass one column, or name the channels: "
            f"{{column: {type(family).__name__}()}}. {SEVERAL_SEQUENCES}"
        )
    unnamed = _unnamed(count)
    named = set(spare) not in (set(), set(unnamed)) if table is None else table.named
    return Channel((), None, "", family, spare if named else unnamed, False, named, others)


def _unnamed(count: int) -> Columns:
    return ("y",) if count == 1 else tuple(f"y{d}" for d in range(count))


def _named_by(family: Family, states: tuple, fixed: Values) -> Columns:
    """The columns that labelled values name, where there are no data to do so."""
    unnamed = _unnamed(family.num_columns(fixed))
    for name, value in fixed.items():
        # A lone axis may as well be that of the states.
        is_clear = np.ndim(value) > 1 or "column" in getattr(value, "dims", ())
        names = names_along(value, "column", states) if family.multivariate and is_clear else None
        if names and "column" in dict(family.axes(name, unnamed)):
            return names
    return ()


def _without_priors(arguments: dict[str, Any]) -> dict[str, Any]:
    """What maximum likelihood keeps of a family's arguments: fixed values and sharing."""
    return {
        name: Shared() if isinstance(argument, Shared) else argument
        for name, argument in arguments.items()
        if name != "prior" and not isinstance(argument, Distribution)
    }
