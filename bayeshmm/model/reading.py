"""Data as a model needs them: in order of time, if order matters to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeshmm.data import Table, as_untimed, clock, grid
from bayeshmm.data.column import join
from bayeshmm.data.timing import with_dates
from bayeshmm.model.emissions.channel import columns_of
from bayeshmm.model.specification import Specification


def table_for(model: Specification, data: Any, given: Any = None) -> Table:
    """Any `data` argument as a table, after the earlier data in `given`."""
    past = None if given is None else table_for(model, given)
    table = data if isinstance(data, Table) else in_order(model, as_untimed(data), past)
    table = _on_its_clock(model, table)
    return _with_constants(
        model, table if past is None else _on_its_clock(model, table.after(past))
    )


def in_order(model: Specification, table: Table, past: Table | None = None) -> Table:
    """A table from `as_untimed`, on the grid of any dates that it carries."""
    freq = "rows" if model.needs.elapsed_time else None
    return with_dates(table, _named_columns(model), freq, past) if needs_order(model) else table


def needs_order(model: Specification) -> bool:
    """False for a mixture with no lags, whose rows may have any dates."""
    return model.transitions.has_memory or model.needs.earlier_rows > 0


def _on_its_clock(model: Specification, table: Table) -> Table:
    """A step for each row in continuous time. Other models need the times to lie on a grid."""
    if table.step_times is None:
        return table
    if model.needs.elapsed_time:
        return replace(table, freq="rows")
    if clock.is_uneven(table.freq) and needs_order(model):
        grid.refuse_uneven(table.step_times, table.lengths, table.where)
    return table


def _with_constants(model: Specification, table: Table) -> Table:
    """Covariates that are constant within each sequence, carried into steps with no observation."""
    needs = model.needs
    gappy = [c for c in needs.covariates if c in table.columns and table.is_missing(c).any()]
    if not (constant := [column for column in gappy if table.is_constant(column)]):
        return table
    named = _named_columns(model) if None not in model.families else set(table.columns)
    observed = [c for c in table.columns if c in named and c not in needs.columns]
    is_blank = np.all([table.is_missing(column) for column in observed], 0)
    rows = np.where(is_blank, table.num_steps, 0) + np.arange(table.num_steps)
    carried = {c: join([table.columns[c], table.filled(c)])[rows] for c in constant}
    return replace(table, columns=table.columns | carried)


def _named_columns(model: Specification) -> set:
    """The columns that the model reads by name."""
    return {*(column for key in model.families for column in columns_of(key)), *model.needs.columns}
