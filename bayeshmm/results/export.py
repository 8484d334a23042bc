"""A fit as ArviZ's groups."""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayeshmm.inference.prior_draws import draw_prior
from bayeshmm.results import blocks
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks import loo, sensitivity
from bayeshmm.results.checks.replicates import observed_values, replicates
from bayeshmm.results.columns import observed_columns, variable_names
from bayeshmm.results.labels import labelled
from bayeshmm.support.precision import double

if TYPE_CHECKING:
    import xarray as xr

_PRIOR_DRAWS = 1000
_RESERVED = ("chain", "draw", "step", "sequence")


@double
def to_arviz(
    fit: Fitted,
    *,
    prior: bool = False,
    prior_predictive: bool = False,
    posterior_predictive: bool = False,
    log_prior: bool = False,
    log_likelihood: bool | str = False,
    seed: int = 0,
) -> Any:
    """The posterior, sample stats and observed data, for ArviZ's own functions.

    Each flag adds the group of its name. Observations lie on "step", which counts the steps
    of all sequences end to end, and symbols are held as their codes.

    Args:
        log_likelihood: True or "step" for log p(y_t | all other y), or "sequence" for each
            sequence's total.
    """
    import xarray as xr

    if log_likelihood or prior_predictive or posterior_predictive:
        fit = loo.written_out(fit, "ArviZ")
    observed = observed_values(fit.joint, fit.prepare(None))
    by = "step" if log_likelihood is True else log_likelihood
    kept = loo.units(fit, by)[0] if by else np.zeros(0, int)  # type: ignore[arg-type]
    size = int(sum((~np.isnan(y)).sum() for y in observed.values()))
    for wanted, what, instead, draws, width in [
        (by, "log_likelihood", "loo()", len(fit.flat), len(kept)),
        (posterior_predictive, "posterior_predictive", "predictive_check()", len(fit.flat), size),
        (prior_predictive, "prior_predictive", "predictive_check()", _PRIOR_DRAWS, size),
    ]:
        if wanted:
            remedy = f"Use {instead}, which does not keep this array."
            blocks.require_room(f"The group {what}", remedy, draws=draws, observations=width)

    stats = {name: labelled(x, (), name) for name, x in sample_stats(fit).items()}
    found = {
        "posterior": _parameters(fit),
        "sample_stats": xr.Dataset(stats),
        "observed_data": _observations(fit, observed, observed),
    }
    if prior or prior_predictive:
        before = replace(fit, packed=draw_prior(fit.joint, _PRIOR_DRAWS, seed)[None])
        found |= {"prior": _parameters(before)} if prior else {}
        found |= (
            {"prior_predictive": _predictive(before, observed, seed)} if prior_predictive else {}
        )
    if posterior_predictive:
        found["posterior_predictive"] = _predictive(fit, observed, seed)
    if log_prior:
        values = sensitivity.log_densities(fit)[0].reshape(fit.packed.shape[:2])
        found["log_prior"] = labelled(values, (), "log_prior").to_dataset()
    if by:
        names = list(found["observed_data"].data_vars)
        name = str(names[0]) if len(names) == 1 else "observations"
        found["log_likelihood"] = _log_likelihood(fit, str(by), kept).to_dataset(name=name)
    import xarray as xr

    return xr.DataTree.from_dict(found)


def sample_stats(fit: Fitted) -> dict[str, np.ndarray]:
    """A sampler's record of each draw, if there is one, in the types that ArviZ expects."""
    types = {"diverging": bool, "n_steps": int}
    return {k: x.astype(types.get(k, float)) for k, x in getattr(fit, "sample_stats", {}).items()}


def _parameters(fit: Fitted) -> "xr.Dataset":
    draws = fit.draws[[p.name for p in fit.joint.parameters if p.varies().any()]]
    return draws.rename(variable_names(draws.variables))


def _observations(fit: Fitted, observed: dict, values: dict[Hashable, np.ndarray]) -> "xr.Dataset":
    """`values`, (step,) or (chain, draw, step), at the steps where each column was observed.

    ArviZ cannot skip gaps, so a column with more of them than the rest has its own dimension.
    """
    import xarray as xr

    families, names = observed_columns(fit.joint), variable_names(observed, _RESERVED)
    seen = {column: ~np.isnan(y) for column, y in observed.items()}
    anything, arrays = np.any(list(seen.values()), 0), {}
    dims = variable_names([f"{name}_step" for name in names.values()], names.values())
    for column, name in names.items():
        y = values[column][..., seen[column]]
        dim = "step" if (seen[column] == anything).all() else dims[f"{name}_step"]
        y = y.astype(int) if families[column].support.is_discrete else y
        coords = dict(zip(("chain", "draw"), map(np.arange, y.shape[:-1]), strict=False))
        coords[dim] = np.flatnonzero(seen[column])
        arrays[name] = xr.DataArray(y, coords, list(coords))
    return xr.Dataset(arrays)


def _predictive(fit: Fitted, observed: dict, seed: int) -> "xr.Dataset":
    parts = [block.values for block in replicates(fit, fit.prepare(None), fit.flat, seed)]
    shape = (*fit.packed.shape[:2], -1)
    values = {c: np.concatenate([part.pop(c) for part in parts]).reshape(shape) for c in observed}
    return _observations(fit, observed, values)


def _log_likelihood(fit: Fitted, by: str, kept: np.ndarray) -> "xr.DataArray":
    kept, (table, _) = np.sort(kept), fit.prepare(None)
    values = np.concatenate(list(loo.terms(fit, by, kept))).reshape(*fit.packed.shape[:2], -1)
    labels = kept if by == "step" else pd.Index(table.names, tupleize_cols=False)[kept]
    return labelled(values, ((by, tuple(labels.tolist())),), "log_likelihood")
