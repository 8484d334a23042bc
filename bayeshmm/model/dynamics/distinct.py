"""Inputs that repeat from step to step, so that what follows from them is computed once."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.model.batch import Lookup, map_rows, padded_length
from bayeshmm.support.pytree import Array

_GLANCE = 5000  # if no step repeats among this many, the rest are not sorted to find out


def distinct(rows: Any, steps: int) -> dict:
    """Inputs by step under "rows"; or if that pays, the distinct ones and "which" a step has."""
    columns: list = []
    if steps <= padded_length(1):
        return {"rows": rows}
    map_rows(lambda x: columns.extend(x.reshape(steps, -1).T), rows)
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    if not frame.iloc[:_GLANCE].duplicated().any():
        return {"rows": rows}
    which = frame.groupby([*frame]).ngroup()
    kept = np.unique(which, return_index=True)[1]
    if 2 * len(kept) > steps:
        return {"rows": rows}
    kept = np.resize(kept, 32 if len(kept) <= 32 else padded_length(len(kept)))
    return {"rows": Lookup(map_rows(lambda x: x[kept], rows)), "which": which.to_numpy(np.int32)}


def rows_in(inputs: dict) -> Any:
    """The rows at which to compute. Inputs that did not pass through `distinct` are their own."""
    return inputs["rows"].table if "which" in inputs else inputs.get("rows", inputs)


def by_step(by_row: Array, inputs: dict) -> Array:
    """What was computed at those rows, with a row for each step."""
    if "which" not in inputs:
        return by_row
    return by_row.at[inputs["which"]].get(mode="promise_in_bounds")
