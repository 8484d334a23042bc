"""A fit as ArviZ's groups."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.results.base import Fitted
from bayeshmm.results.labels import labelled

if TYPE_CHECKING:
    import xarray as xr

_TYPES = {"diverging": bool, "n_steps": int}


def groups(fit: Fitted, sample_stats: dict[str, np.ndarray]) -> dict[str, "xr.Dataset"]:
    """The posterior of the estimated parameters, the sample stats and the observed data."""
    import xarray as xr

    estimated = [p.name for p in fit.joint.parameters if p.varies().any()]
    stats = {k: labelled(v.astype(_TYPES.get(k, float)), (), k) for k, v in sample_stats.items()}
    table, batch = fit.prepare(None)
    observed = {}
    for channel, inputs in zip(fit.joint.channels, batch.inputs[2:], strict=True):
        values = np.where(inputs["seen"], inputs["y"], np.nan)[: table.num_steps]
        for column, y in zip(channel.columns, values.reshape(table.num_steps, -1).T, strict=True):
            observed[str(column)] = ("step", y)
    return {
        "posterior": fit.draws[estimated],
        "sample_stats": xr.Dataset(stats),
        "observed_data": xr.Dataset(observed, {"step": np.arange(table.num_steps)}),
    }


def for_arviz(datasets: dict[str, "xr.Dataset"]) -> Any:
    """A DataTree for ArviZ 1, or InferenceData for ArviZ 0."""
    import arviz as az
    import xarray as xr

    tree = xr.DataTree.from_dict(datasets)
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree
