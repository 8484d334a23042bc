"""An emission channel: a family bound to its columns."""

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import States
from bayeshmm.model.batch import Lookup, map_rows
from bayeshmm.model.component import Component
from bayeshmm.model.emissions.family import Columns, Family, Observed, seen_rows
from bayeshmm.model.emissions.lagged import rolled, with_lags
from bayeshmm.model.parameters.tied import Ordered
from bayeshmm.model.parameters.transforms import Circular
from bayeshmm.model.terms.design import usable_steps
from bayeshmm.model.terms.deviations import Deviations, lags_inside
from bayeshmm.model.terms.lags import has_lags
from bayeshmm.model.terms.pooling import GroupValues
from bayeshmm.model.terms.stated import lag_names
from bayeshmm.support.pytree import Array, Values, pytree, static, unseen

_NAMED_COLUMNS = 8  # the most that a parameter's name lists


@pytree
class Channel(Component):
    """Columns that are independent of the other channels given the state.

    Attributes:
        family: With its settings resolved and its arguments moved into `parameters`.
        columns: Their names, which are "y", or "y0", "y1" and so on, for unnamed data.
        keyed: Whether the model named the columns, rather than taking all that have no role.
        named: Whether `columns` are the user's names.
        others: Columns with another role: covariates, groups, and those of the other channels.
        lags: The highest order of its `Lags` terms.
    """

    family: Family = static(key=Family.outline)
    columns: Columns = static(key=len)
    keyed: bool = static(key=unseen)
    named: bool = static(key=unseen)
    others: Columns = static(key=unseen)
    lags: int = static(default=0)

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

    @property
    def earlier_rows(self) -> int:
        """How many of its own earlier values a step depends on."""
        return max(self.lags, self.family.needs.earlier_rows)

    @property
    def memory(self) -> int:
        """How many earlier states a step depends on: the order of any mean-adjusted lags."""
        return max((p.shape[-1] for p in self.parameters if isinstance(p, Deviations)), default=0)

    def read(self, table: Table) -> Observed:
        """What the family reads; with terms also their "effects", and where they are "drawable"."""
        columns = self.find(table)
        table, history = with_lags(self.family, table, columns, self.lags)
        observed = self.family.read(table, columns) | history
        if not self.effects:
            return observed
        used = seen_rows(observed["seen"])
        held = history["history"]["held"] if history else seen_rows(observed.get("held", used))
        designs = [
            effect.design for effect in self.effects if effect.design.columns and effect.columns
        ]
        # The level from which a lag deviates needs the covariates of its own row.
        usable = usable_steps(designs, table, held if self.memory else used, held)
        others = ~table.is_missing(lag_names(self.lags)[0]) if self.lags else used
        inputs = [e.read(table, usable if e.design in designs else others) for e in self.effects]
        observed |= {"effects": inputs} | ({"drawable": usable} if designs else {})
        if self.memory:
            steps = np.arange(table.num_steps)
            back = [(steps - lag).clip(0) for lag in range(1, self.memory + 1) if inputs[1:]]
            observed["earlier"] = [map_rows(itemgetter(at), inputs) for at in back]
            observed["inside"] = lags_inside(table, self.memory)
        return observed

    def for_terms(self, table: Table) -> tuple[Table, np.ndarray]:
        columns = self.find(table)
        table = with_lags(self.family, table, columns, self.lags)[0]
        return table, seen_rows(self.family.read(table, columns)["seen"])

    def columns_used(self, table: Table) -> tuple:
        return (*self.find(table), *self.family.covariates(), *super().columns_used(table))

    def possible_states(self, observed: Observed, num_states: int) -> np.ndarray | None:
        """Which states (T, K) can emit each row whatever the parameters; None if all can."""
        starts = self.by_state({p.name: p.start for p in self.parameters}, num_states)
        return self.family.possible_states(starts, observed)

    def by_state(self, params: Values, num_states: int) -> Values:
        """The family's parameters, each with states first. With terms, their baselines."""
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
        histories: Array = None,
    ) -> Any:
        """`function(values by state, observed)`, which gives (T, K, ...), with their terms.

        With `histories` it gives (T, N, ...). Without, each state is taken to have lasted.
        """
        if histories is not None and not self.memory:
            result = self.over_steps(function, params, observed, num_states)
            return jax.tree.map(lambda x: x[:, histories[:, 0]], result)
        values = self.by_state(params, num_states)
        if not self.effects:
            return function(values, observed)
        rows = {name: x for name, x in observed.items() if name not in ("effects", "earlier")}

        def is_lookup(x: Any) -> bool:
            return isinstance(x, Lookup)

        def one_step(own: Values, row: Observed) -> Any:
            result = function(values | own, map_rows(lambda x: x[None], row))
            return jax.tree.map(lambda x: x[0], result)

        axes = jax.tree.map(lambda x: None if is_lookup(x) else 0, rows, is_leaf=is_lookup)
        if not self.memory:
            return jax.vmap(one_step, (0, axes))(self.by_step(params, observed, num_states), rows)
        if histories is None:
            histories = np.arange(num_states)[:, None].repeat(1 + self.memory, 1)
        varying = self._after(params, observed, histories[None], num_states)
        return jax.vmap(one_step, (0, axes))(varying, rows)

    def by_step(self, params: Values, observed: Observed, num_states: int) -> Values:
        """The parameters that have terms, at each step, (T, K, ...)."""
        values, by_state = {}, self.by_state(params, num_states)
        for name, predictor in self.predictors(observed).items():
            name, value = name.removeprefix(self.prefix), predictor.value(params)
            is_shared = value.ndim == by_state[name].ndim
            values[name] = jnp.repeat(value[:, None], num_states, 1) if is_shared else value
        return values

    def along(self, params: Values, observed: Observed, path: Array, num_states: int) -> Values:
        """The family's parameters (T, ...) on a path: (T,), or with memory each step's history."""
        if self.memory:
            values = self._after(params, observed, path[:, None], num_states)
            return {name: value[:, 0] for name, value in values.items()}
        values = {name: value[path] for name, value in self.by_state(params, num_states).items()}
        varying = self.by_step(params, observed, num_states).items()
        return values | {name: value[jnp.arange(len(path)), path] for name, value in varying}

    def tidied(self, draws: Values) -> Values:
        """This channel's draws (N, ...) after the family's `tidy`."""
        if self._is_ordered:
            return {}
        tidy = self.prefixed(self.family.tidy(self.own(draws), self._dims))
        for p in self.pooled:
            if isinstance(p, GroupValues) and isinstance(p.link, Circular):
                # The groups' angles follow their population's by whole turns.
                tidy[p.name] = draws[p.name] + (tidy[p.baseline] - draws[p.baseline])[:, None]
        return tidy

    def log_density(
        self, params: Values, observed: Observed, num_states: int, histories: Array = None
    ) -> Array:
        """log p(y_t | state k), (T, K); or given each of the `histories`, (T, N)."""
        return self.over_steps(self.family.log_density, params, observed, num_states, histories)

    def sample(
        self, key: Array, params: Values, observed: Observed, path: Array, num_states: int
    ) -> Array:
        """An observation a step on a path, as in `along`. NaN where a covariate is missing."""

        def draw(key: Array, observed: Observed, path: Array) -> Array:
            y = self.family.sample(key, self.along(params, observed, path, num_states), observed)
            return jnp.where(observed["drawable"], y.T, jnp.nan).T if "drawable" in observed else y

        if self.lags:
            return rolled(draw, self.family, self.effects, key, observed, path)
        return draw(key, observed, path)

    def statistics(self, params: Values, inputs: Observed, states: States) -> Any:
        return self.family.statistics(self.by_state(params, states.num_states), inputs, states)

    def alike_labels(self, num_states: int) -> list[int]:
        """The size of each set of the family's own labels that can be swapped at will."""
        return [] if self._is_ordered else self.family.alike_labels(self._dims, num_states)

    def can_predict(self, table: Table, observed: Observed) -> np.ndarray:
        """Whether each step has the lags and covariates that its distribution depends on."""
        able = np.ones(len(observed["seen"]), bool) & observed.get("drawable", True)
        able = (able & self.family.can_predict(observed))[: table.num_steps]
        if not self.earlier_rows:
            return able
        is_whole = ~np.any([table.is_missing(column) for column in self.find(table)], 0)
        return able & has_lags(table, is_whole, self.earlier_rows)

    @property
    def _is_ordered(self) -> bool:
        """Whether the prior orders the family's own labels."""
        return any(
            isinstance(p.transform, Ordered) and p.dims[-1] != "state" for p in self.parameters
        )

    @property
    def _dims(self) -> dict[str, tuple[str, ...]]:
        dims = {p.name: tuple(d.removeprefix(self.prefix) for d in p.dims) for p in self.parameters}
        return self.own(dims)

    def _after(
        self, params: Values, observed: Observed, histories: Array, num_states: int
    ) -> Values:
        """The family's parameters (T, N, ...) after histories (T or 1, N, states back in time)."""
        steps = jnp.arange(len(observed["inside"]))[:, None]
        now, state = self.by_step(params, observed, num_states), histories[..., 0] + 0 * steps
        values = {
            name: jnp.asarray(x)[state] for name, x in self.by_state(params, num_states).items()
        }
        values |= {name: x[steps, state] for name, x in now.items()}
        earlier = [self.by_step(params, {"effects": x}, num_states) for x in observed["earlier"]]
        for effect, lags in self.with_inputs(observed):
            if isinstance(effect, Deviations):
                name = effect.baseline.removeprefix(self.prefix)
                levels = [each[name] for each in (now, *(earlier or [now] * self.memory))]
                values[name] = effect.adjusted(params, lags, observed["inside"], levels, histories)
        return values


SEVERAL_SEQUENCES = "If the rows of an array are separate sequences, pass list(array)."


def spare_columns(table: Table, others: Columns) -> Columns:
    return tuple(column for column in table.columns if column not in others)


def columns_of(key: Hashable) -> Columns:
    """The columns that a dict key names."""
    return () if key is None else key if isinstance(key, tuple) else (key,)


def prefix_of(key: Hashable) -> str:
    """What a dict key puts before the names of its family's parameters."""
    columns = columns_of(key)
    columns = columns if len(columns) <= _NAMED_COLUMNS else (columns[0], "to", columns[-1])
    return "".join(f"{column}_" for column in columns)
