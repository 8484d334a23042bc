"""The `at=` argument: values of covariates and groups, and results labelled by them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayeshmm.data import Table, as_untimed
from bayeshmm.data.column import show, show_all
from bayeshmm.model.parameters.parameter import Axes
from bayeshmm.results.labels import labelled

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class At:
    """Columns of one length.

    Attributes:
        several: Whether any was given as an array rather than a single value.
        dim: What to call their dimension, which may be the name of a column.
    """

    columns: dict[Any, np.ndarray]
    several: bool
    dim: str = "at"

    @classmethod
    def of(cls, at: Any, valid: tuple, what: str) -> "At":
        """Check the argument against the `valid` columns, on which `what` depends."""
        if at is None:
            return cls({}, False)
        if isinstance(at, pd.Series):
            at = at.to_dict()
        elif hasattr(at, "columns"):
            at = {column: at[column].to_numpy() for column in at.columns}
        if not isinstance(at, Mapping):
            raise ValueError(
                f"at must be a dict or a data frame of covariate values, got a {type(at).__name__}."
            )
        for column in (column for column in at if column not in valid):
            raise ValueError(
                f"at names {show(column)}, but {what} on {show_all(valid) or 'no column'}."
            )
        lengths = {len(value) for value in at.values() if np.ndim(value)}
        if len(lengths) > 1 or 0 in lengths or any(np.ndim(value) > 1 for value in at.values()):
            shapes = {column: np.shape(value) for column, value in at.items()}
            raise ValueError(
                f"at needs single values or arrays of one length, got shapes {shapes}."
            )
        count = max(lengths, default=1)
        columns = {c: x if np.ndim(x) else [np.asarray(x).item()] * count for c, x in at.items()}
        return cls({c: pd.Series(x).to_numpy() for c, x in columns.items()}, bool(lengths))

    @property
    def count(self) -> int:
        return max(map(len, self.columns.values()), default=1)

    @property
    def table(self) -> Table:
        # A table needs a column, and no covariate can have this name.
        return as_untimed(self.columns or {("at",): np.zeros(1)})

    def labelled(self, values: np.ndarray, axes: Axes, name: str) -> "xr.DataArray":
        """Values (chain, draw, at, ...) on ([chain, draw,] [at,] `axes`)."""
        from bayeshmm.results.arrays import Implied

        values = values if values.shape[0] * values.shape[1] > 1 else values[0, 0]
        result = labelled(values, (("at", tuple(range(self.count))), *axes), name)
        taken = {"chain", "draw", "at", "state", "from_state", "to_state", name, *dict(axes)}
        coords = {f"at_{c}" if c in taken else c: ("at", x) for c, x in self.columns.items()}
        result = Implied(result.assign_coords(coords))
        if self.dim != "at":
            return result.swap_dims(at=self.dim).drop_vars("at")
        return result if self.several else result.isel(at=0).drop_vars("at")
