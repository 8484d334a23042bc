"""Predictive checks: do simulated data look like the observed data?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.data import Table, grid
from bayeshmm.results import blocks, columns
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks.replicates import observed_values, replicates
from bayeshmm.results.checks.statistics import for_column, for_paths
from bayeshmm.results.labels import interval_names
from bayeshmm.support.limits import require_count
from bayeshmm.support.precision import double

_USUAL_STATISTICS = 20  # a column, for the limit on size


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """Statistics of the data beside those of simulated data.

    Attributes:
        observed: A row for each draw and a column for each (column, statistic). Only those of the
            hidden states vary by draw: they are of a path drawn given the data.
        simulated: The same for each draw's simulated data.
        prob: The probability of the intervals in `table`.
    """

    observed: pd.DataFrame
    simulated: pd.DataFrame
    prob: float

    @property
    def table(self) -> pd.DataFrame:
        """Each statistic as observed, its simulated median and interval, and "p_value".

        That is the share of simulations above the observed value, with ties counting half. Near
        0 or 1, the model does not reproduce the statistic.
        """
        observed, simulated = self.observed, self.simulated
        levels, names = interval_names(self.prob)
        above = (simulated > observed).sum() + (simulated == observed).sum() / 2
        table = {"observed": observed.median(), "simulated": simulated.median()}
        table |= {n: simulated.quantile(q) for n, q in zip(names, levels, strict=True)}
        return pd.DataFrame(table | {"p_value": above / (simulated + observed).count()})

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.3g}".format)
        return f"Predictive check on {len(self.simulated):,} simulated data sets\n{table}"


@double
def predictive_check(
    fit: Fitted,
    data: Any = None,
    *,
    statistics: Mapping[str, Callable[[pd.DataFrame], float]] | None = None,
    num_samples: int = 500,
    prob: float = 0.9,
    seed: int = 0,
) -> PredictiveCheck:
    """Compare the data with simulations that have the same lengths, covariates and gaps.

    On a posterior this is a posterior predictive check, and on `model.sample_prior(data)` a prior
    predictive check. It covers each column's shape, autocorrelation and runs, and the dwell times
    of the states. Where sequences stop on entering a state, such as death, simulated ones enter
    it at the same steps.

    Args:
        statistics: More of them, by name. Each takes a frame of the observed columns, on the
            input's index, and returns a number.
        num_samples: The number of simulated data sets.
    """
    interval_names(prob)
    custom = {} if statistics is None else statistics
    if not isinstance(custom, Mapping) or not all(map(callable, custom.values())):
        raise ValueError(f"statistics must be a dict of names and functions, got {statistics!r}.")
    prepared = fit.prepare(data)
    if prepared.table.weights is not None:
        prepared = fit.prepare(prepared.table.repeated("A predictive check"))
    position, families = grid.positions(prepared.table.lengths), columns.observed_columns(fit.joint)
    count = require_count("num_samples", num_samples)
    width = _USUAL_STATISTICS * len(families) + 2 * len(fit.states) + len(custom)
    blocks.require_room("The check", "Lower num_samples.", draws=count, statistics=width)
    actual = observed_values(fit.joint, prepared)
    usual = {c: for_column(families[c], y, position) for c, y in actual.items() if (y == y).any()}
    if not usual:
        raise ValueError("Every value is missing, so there is nothing to check.")
    own = columns.variable_names(["state", "custom"], map(str, families))
    of_path = for_paths(fit.states if len(fit.states) > 1 else (), position)

    def of_data(values: dict) -> dict:
        found = {(c, name): x for c, of in usual.items() for name, x in of(values[c]).items()}
        frame = _as_frame(prepared.table, families, values) if custom else None
        return found | {(own["custom"], name): float(of(frame)) for name, of in custom.items()}

    def of_states(path: np.ndarray) -> dict:
        return {(own["state"], name): x for name, x in of_path(path).items()}

    observed, simulated = [], []
    # Draws from a vague prior can overflow, and constant data have no autocorrelation.
    with np.errstate(all="ignore"):
        fixed = of_data(actual)
        names = list(fixed | of_states(np.zeros_like(position)))
        for block in replicates(fit, prepared, blocks.spread_draws(fit, count), seed):
            for i, (path, inferred) in enumerate(zip(block.paths, block.inferred, strict=True)):
                new = of_data({c: y[i] for c, y in block.values.items()})
                simulated.append(np.array(list((new | of_states(path)).values())))
                observed.append(np.array(list((fixed | of_states(inferred)).values())))
    labels = pd.MultiIndex.from_tuples(names, names=["column", "statistic"])
    defined = ~(np.isnan(np.array(observed)) | np.isnan(np.array(simulated))).all(0)
    defined |= labels.get_level_values("column") == own["custom"]
    frames = (pd.DataFrame(x, columns=labels).rename_axis("draw") for x in (observed, simulated))
    seen, new = (frame.loc[:, defined] for frame in frames)
    return PredictiveCheck(seen, new, prob)


def _as_frame(table: Table, families: dict, values: dict) -> pd.DataFrame:
    def held(name: Any, y: np.ndarray) -> pd.Series:
        if columns.symbols_of(families[name]) is None:
            return table.to_series(y.copy())
        return table.to_series(families[name].write(np.nan_to_num(y))).where(y[table.steps] >= 0)

    return pd.DataFrame({name: held(name, y) for name, y in values.items()})
