"""An emission channel: a family bound to its columns."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import Distribution

from bayeshmm.data import Table
from bayeshmm.model.emissions.family import Columns, Family, Observed, seen_values
from bayeshmm.model.parameter import Shared, Slot
from bayeshmm.model.part import Part
from bayeshmm.model.pytree import Array, Values, pytree, static
from bayeshmm.model.states import States


@pytree
class Channel(Part):
    """Columns that are independent of the other channels given the state.

    Attributes:
        family: With its settings resolved and its arguments moved into `parameters`.
        columns: Their names, which are "y", or "y0", "y1" and so on, for unnamed data.
        keyed: Whether the model named the columns, rather than taking all that have no role.
        named: Whether `columns` are the user's names.
        others: Columns with another role, such as covariates.
    """

    family: Family = static()
    columns: Columns = static()
    keyed: bool = static()
    named: bool = static()
    others: Columns = static()

    def find(self, table: Table) -> Columns:
        """The channel's columns in `table`: by name, or by position where a side has no names."""
        if all(column in table.columns for column in self.columns):
            return self.columns
        spare = spare_columns(table, self.others)
        by_position = not (self.named and table.named) or (len(spare) == 1 and not self.keyed)
        if by_position and len(spare) == len(self.columns) and not (self.keyed and len(spare) > 1):
            return spare
        if self.named and (table.named or self.keyed):
            return self.columns  # The table's own error names the missing column.
        raise ValueError(
            f"The model has {len(self.columns)} column(s) of observations, but the data have "
            f"{len(spare)}. {SEVERAL_SEQUENCES}"
        )

    def read(self, table: Table) -> Observed:
        return self.family.read(table, self.find(table))

    def columns_used(self, table: Table) -> tuple:
        return (*self.find(table), *self.family.covariates())

    def by_state(self, params: Values, num_states: int) -> Values:
        """The family's parameters, each with states on its first axis."""
        values = self.own(params)
        for parameter, name in zip(self.parameters, list(values), strict=True):
            if "state" not in parameter.dims:
                values[name] = jnp.broadcast_to(values[name], (num_states, *parameter.shape))
        return values

    def log_density(self, params: Values, observed: Observed, num_states: int) -> Array:
        """log p(y_t | state k), (T, K)."""
        return self.family.log_density(self.by_state(params, num_states), observed)

    def sample(
        self, key: Array, params: Values, observed: Observed, path: Array, num_states: int
    ) -> Array:
        """One observation for each step of `path`."""
        along = {name: value[path] for name, value in self.by_state(params, num_states).items()}
        return self.family.sample(key, along, observed)

    def statistics(self, params: Values, inputs: Observed, states: States) -> Any:
        return self.family.statistics(self.by_state(params, states.num_states), inputs, states)


SEVERAL_SEQUENCES = "If the rows of an array are separate sequences, pass list(array)."


def spare_columns(table: Table, others: Columns) -> Columns:
    return tuple(column for column in table.columns if column not in others)


def prefix_of(key: Hashable) -> str:
    """What a dict key puts before the names of its family's parameters."""
    if key is None:
        return ""
    return "".join(f"{column}_" for column in (key if isinstance(key, tuple) else (key,)))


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
    prefix = prefix_of(key)
    arguments = family.arguments if priors else _without_priors(family.arguments)
    arguments = arguments | {
        n: values[prefix + n] for n in family.parameters if prefix + n in values
    }
    fixed = family.changed(arguments=arguments).fixed
    channel = _place(family, key, others, table, fixed)
    found = channel.columns if table is None else channel.find(table)
    resolved = family.changed(arguments=arguments).resolve(table, found, fixed)
    channel = replace(channel, family=resolved.changed(arguments={}))

    slots = {}
    for name, constraint in resolved.parameters.items():
        own = tuple((prefix + dim, labels) for dim, labels in resolved.axes(name, channel.columns))
        is_shared = name in fixed and isinstance(family.arguments.get(name), Shared)
        axes = own if is_shared else (("state", states), *own)
        slots[name] = Slot.of(prefix + name, axes, constraint, arguments.get(name))
    if all(slot.fixed is not None for slot in slots.values()):
        return replace(channel, parameters=tuple(slot.independent(None) for slot in slots.values()))

    assert table is not None
    observed = channel.read(table)
    for column, seen in zip(found, seen_values(observed), strict=False):
        if not len(seen):
            raise ValueError(
                f"Column {column!r} has no observed values, so nothing can be learned."
            )
    conjugate = resolved.conjugate_prior(slots, observed)
    if conjugate is not None:
        typical = conjugate.typical()
        parameters = [slot.under_conjugate(*typical[name]) for name, slot in slots.items()]
    elif "prior" in arguments:
        raise ValueError(
            f"{family!r}: a joint prior= cannot go with a prior on a single parameter or with a "
            "shared mean. Give one or the other."
        )
    else:
        defaults = resolved.priors_for(observed)
        parameters = [slot.independent(defaults[name]) for name, slot in slots.items()]
    return replace(channel, parameters=tuple(parameters), conjugate=conjugate)


def _place(
    family: Family, key: Hashable, others: Columns, table: Table | None, fixed: Values
) -> Channel:
    """A channel that knows its columns and nothing else yet."""
    if key is not None:
        columns = key if isinstance(key, tuple) else (key,)
        return Channel((), None, prefix_of(key), family, columns, True, True, others)
    spare = () if table is None else spare_columns(table, others)
    count = family.num_columns(fixed) if table is None else len(spare)
    if table is not None and (count == 0 or (count > 1 and not family.multivariate)):
        raise ValueError(
            f"{type(family).__name__} takes one column, but the data have {count}: "
            f"{list(spare)[:12]}. Pass one column, or name the channels: "
            f"{{column: {type(family).__name__}()}}. {SEVERAL_SEQUENCES}"
        )
    named = table is not None and table.named
    unnamed = ("y",) if count == 1 else tuple(f"y{d}" for d in range(count))
    return Channel((), None, "", family, spare if named else unnamed, False, named, others)


def _without_priors(arguments: dict[str, Any]) -> dict[str, Any]:
    """What maximum likelihood keeps of a family's arguments: fixed values and sharing."""
    return {
        name: Shared() if isinstance(argument, Shared) else argument
        for name, argument in arguments.items()
        if name != "prior" and not isinstance(argument, Distribution)
    }
