"""Data as a model needs them: in order of time, if order matters to it."""

from typing import Any

from bayeshmm.data import Table, as_untimed
from bayeshmm.data.timing import with_dates
from bayeshmm.model.dynamics.independent import Independent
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
    has_lags = any(getattr(family, "lags", 0) for family in model.families.values())
    return has_lags or not isinstance(model.transitions, Independent)


def _named_columns(model: Specification) -> set:
    """The columns that the model reads by name."""
    families = model.families.items()
    own = {column for key, f in families for column in (*columns_of(key), *f.covariates())}
    return {*own, *model.transitions.columns, *model.group_columns}
