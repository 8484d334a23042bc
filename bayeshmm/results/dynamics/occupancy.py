"""How much time is spent in each state, and how many sequences are in each."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.sparse.csgraph import shortest_path

from bayeshmm.model.batch import map_rows
from bayeshmm.model.dynamics import long_run, passage
from bayeshmm.results import blocks
from bayeshmm.results.base import Fitted
from bayeshmm.results.dynamics.conditions import Matrices, matrices_at_draws, over_time
from bayeshmm.results.labels import interval_names
from bayeshmm.results.prediction.visits import checked_times
from bayeshmm.results.states.decoding import smooth, state_index
from bayeshmm.support.precision import double

if TYPE_CHECKING:
    import xarray as xr

_DRAWS, _SEQUENCES, _TIMES = 200, 200, 21


@double
def time_in_state(fit: Fitted, horizon: float = np.inf, at: Any = None) -> "xr.DataArray":
    """The expected time in to_state up to `horizon`, from a start in from_state, under `Rates`.

    Over an infinite horizon it is inf for a state that the chain may reach and keep returning to.
    """
    _require_rates(fit, "time_in_state")
    matrices = Matrices.of(fit, at)
    generators, size = passage.generator(matrices.flat), len(fit.states)
    if not (isinstance(horizon, float) and horizon == np.inf):
        (horizon,) = checked_times("horizon", [horizon], 0)
        # The upper right block of this exponential is the integral of expm(Q t).
        block = np.zeros((len(generators), 2 * size, 2 * size))
        block[:, :size, :size], block[:, :size, size:] = generators * horizon, np.eye(size)
        return matrices.labelled(horizon * linalg.expm(block)[:, :size, size:], "time_in_state")
    possible = (matrices.flat > 0).any(0)
    passing = np.setdiff1d(np.arange(size), np.concatenate(long_run.closed_classes(possible)))
    times = np.where(np.isfinite(shortest_path(possible)), np.inf, 0 * generators)
    among = np.ix_(np.arange(len(times)), passing, passing)
    times[among] = np.linalg.inv(-generators[among]) * (times[among] > 0)
    return matrices.labelled(times, "time_in_state")


@double
def prevalence(fit: Fitted, times: Any = None, data: Any = None, *, prob: float = 0.9) -> Any:
    """The observed and the expected share of sequences in each state, under `Rates`.

    Observed: each sequence is in the state of its latest row, or in that row's states by their
    smoothed probabilities. It drops out after its last row, unless it is absorbed. Expected: each
    goes on from its first row, at the rates there.

    Args:
        times: Since each sequence's first row. By default 21, up to the longest follow-up.
        prob: The probability of the interval on the expected share.

    Returns:
        A frame on (time, state), with the number of sequences "followed" at each time.
    """
    _require_rates(fit, "prevalence")
    (levels, names), (table, batch) = interval_names(prob), fit.prepare(data)
    clock = table.gaps().cumsum()
    clock -= np.repeat(clock[table.starts], table.lengths)
    ends = table.starts + table.lengths - 1
    times = np.linspace(0, clock.max(), _TIMES) if times is None else checked_times("times", times)
    if (times < 0).any():
        raise ValueError("times count from each sequence's first row, so none may be negative.")
    probs = smooth(fit, table.by_step()).to_numpy()
    weights = np.ones(len(ends)) if table.weights is None else table.weights
    is_absorbing = fit.joint.dynamics.possible.sum(1) == 1

    counts, slack = np.zeros((len(times), len(fit.states))), 1e-9 * clock.max()
    for i, time in enumerate(times):
        latest = table.starts + np.add.reduceat(clock <= time + slack, table.starts) - 1
        counts[i] = weights @ (
            probs[latest] * ((clock[ends] >= time - slack)[:, None] | is_absorbing)
        )
    followed = counts.sum(1, keepdims=True)

    expected = _expected(fit, batch, table.starts, probs, weights, times)
    columns = {"observed": counts / np.where(followed > 0, followed, np.nan)}
    columns["expected"] = expected.mean(0)
    if len(expected) > 1:
        columns |= dict(zip(names, np.quantile(expected, levels, 0), strict=True))
    columns["followed"] = np.broadcast_to(followed, counts.shape)
    index = pd.MultiIndex.from_product([times, state_index(fit)], names=["time", "state"])
    return pd.DataFrame({name: x.ravel() for name, x in columns.items()}, index)


def _expected(
    fit: Fitted,
    batch: Any,
    starts: np.ndarray,
    probs: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """(draw, time, K). Where the rates differ by sequence, evenly spread ones stand for all."""
    first = probs[starts] * (weights / weights.sum())[:, None]
    if not fit.joint.dynamics.effects:
        starts, first = starts[:1], first.sum(0, keepdims=True)
    elif len(starts) > _SEQUENCES:
        spaced = (np.arange(_SEQUENCES) + 0.5) / _SEQUENCES * weights.sum()
        starts = starts[np.searchsorted(weights.cumsum(), spaced)]
        chosen = probs[starts] * (first.sum(0) / np.maximum(probs[starts].sum(0), 1e-300))
        first = np.where(chosen.any(0), chosen, first.sum(0) / _SEQUENCES)
    inputs = {"effects": map_rows(lambda x: x[starts], batch.dynamics["effects"])}
    packed = blocks.spread_draws(fit, min(len(fit.flat), _DRAWS))
    rates = np.asarray(matrices_at_draws(fit.joint, packed, inputs))
    return np.stack([np.einsum("si,nsij->nj", first, over_time(rates, t)) for t in times], 1)


def _require_rates(fit: Fitted, query: str) -> None:
    if not fit.joint.dynamics.is_continuous:
        raise ValueError(f"{query} needs a model in continuous time: transitions=Rates().")
