"""Parameter arrays under their names: as xarray objects, and as the rows of a table."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import Axes, entry_name

if TYPE_CHECKING:
    import xarray as xr


def labelled(values: np.ndarray, axes: Axes, name: str) -> "xr.DataArray":
    """A copy of `values` on `axes`, after chain and draw if it has two axes more."""
    import xarray as xr

    values = np.array(values)
    leading = zip(("chain", "draw"), values.shape[: values.ndim - len(axes)], strict=False)
    coords: dict[str, Any] = {dim: np.arange(size) for dim, size in leading}
    coords |= {dim: _coordinate(labels) for dim, labels in axes}
    return xr.DataArray(values, coords, list(coords), name)


def dataset(joint: Joint, packed: np.ndarray) -> "xr.Dataset":
    """Packed parameters, one set or (chain, draw) of them."""
    import xarray as xr

    values = joint.unpack(packed)
    return xr.Dataset({p.name: labelled(values[p.name], p.axes, p.name) for p in joint.parameters})


def entry_names(joint: Joint, everything: bool = False) -> pd.Index:
    """A name such as "transition[calm, wild]" for each estimated packed entry, or for all."""
    names = [
        entry_name(p.name, entry)
        for p in joint.parameters
        for entry in itertools.product(*(labels for _, labels in p.axes))
    ]
    return pd.Index(names, name="parameter")[joint.varies | everything]


def interval_names(prob: float) -> tuple[list[float], list[str]]:
    """The quantiles that bound a central interval, and their column names, such as "5%"."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, got {prob!r}.")
    levels = [(1 - prob) / 2, (1 + prob) / 2]
    return levels, [f"{100 * level:.6g}%" for level in levels]


def summarised(joint: Joint, flat: np.ndarray, mean: np.ndarray, prob: float) -> pd.DataFrame:
    """For each estimated entry of draws (N, packed), the `mean`, sd and central interval."""
    draws, (levels, names) = flat[:, joint.varies], interval_names(prob)
    columns = {"mean": mean[joint.varies], "sd": draws.std(0, ddof=int(len(draws) > 1))}
    columns |= dict(zip(names, np.quantile(draws, levels, axis=0), strict=True))
    return pd.DataFrame(columns, entry_names(joint))


def _coordinate(labels: tuple) -> np.ndarray:
    if len({type(label) for label in labels}) == 1 and isinstance(labels[0], str | int | float):
        return np.array(labels)
    return pd.Index(labels, tupleize_cols=False).to_numpy()
