"""Data as a model needs them: in order of time, if order matters to it."""

from typing import Any

from bayeshmm.data import Table, as_untimed
from bayeshmm.data.timing import with_dates
from bayeshmm.model.emissions.channel import columns_of
from bayeshmm.model.specification import Specification


def table_for(model: Specification, data: Any, given: Any = None) -> Table:
    """Any `data` argument as a table, after the earlier data in `given`."""
    past = None if given is None else table_for(model, given)
    table = data if isinstance(data, Table) else in_order(model, as_untimed(data), past)
    return table if past is None else table.after(past)


def in_order(model: Specification, table: Table, past: Table | None = None) -> Table:
    """A table from `as_untimed`, on the grid of any dates that it carries."""
    return with_dates(table, _named_columns(model), past=past) if needs_order(model) else table


def needs_order(model: Specification) -> bool:
    """False for a mixture with no lags, whose rows may have any dates."""
    return model.transitions.has_memory or model.needs.earlier_rows > 0


def _named_columns(model: Specification) -> set:
    """The columns that the model reads by name."""
    return {*(column for key in model.families for column in columns_of(key)), *model.needs.columns}
