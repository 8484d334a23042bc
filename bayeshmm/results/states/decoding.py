"""Scores and states of data: filtering, smoothing and decoding."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.inference.over_draws import Answer, Query, by_windows, require_possible, step_scores
from bayeshmm.inference.passes.windows import path_seams, seams
from bayeshmm.kernels import exact
from bayeshmm.kernels.arithmetic import largest, sum_states
from bayeshmm.kernels.dense import lanes, paths
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results.base import Fitted, Prepared
from bayeshmm.results.states import new_groups
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values


@double
def score(fit: Fitted, data: Any = None, given: Any = None, pointwise: bool = False) -> Any:
    """The log of the mean over draws of p(data, known states | given, parameters).

    It is -inf for data that the model cannot produce. With `pointwise`, a Series of the same for
    each row given the rows before it; over several draws those do not add up to the total.
    """
    prepared = table, batch = fit.prepare(data, given, padded=given is not None or pointwise)
    if given is not None:
        answer = fit.ask(_total_after, batch, _is_past(table, len(batch.first)))
        fit.require_possible(prepared, answer.each)
    if pointwise:
        scores = fit.ask(step_scores, batch).log_mean
        return table.to_series(np.array(scores[: table.num_steps]), "log_density")
    if new_groups.has_several(fit.joint, prepared):
        return new_groups.score_apart(fit, prepared)
    if given is None:
        answer = by_windows(_total, fit.joint, batch, fit.flat, seed=0)
    return float(answer.log_mean)


@double
def filter_states(fit: Fitted, data: Any = None, given: Any = None) -> pd.DataFrame:
    """P(state at t | data up to t), a row for each input row and a column for each state."""
    return _probabilities(fit, _filtered, data, given)


@double
def predict(fit: Fitted, data: Any = None, given: Any = None) -> pd.DataFrame:
    """P(state at t | data before t): each row's state as seen from one step earlier."""
    return _probabilities(fit, _predicted, data, given)


@double
def smooth(fit: Fitted, data: Any = None) -> pd.DataFrame:
    """P(state at t | all data of its sequence)."""
    return _probabilities(fit, _smoothed, data, None)


@double
def decode(fit: Fitted, data: Any = None) -> pd.Series:
    """The most probable path of states at `params`, by Viterbi's algorithm."""
    prepared = fit.prepare(data, padded=False)
    return prepared.table.to_series(state_names(fit, best_path(fit, prepared)), "state")


def best_path(fit: Fitted, prepared: Prepared) -> np.ndarray:
    """The position of each step's state on the most probable path."""
    table, batch = prepared
    path, unreached = by_windows(_viterbi, fit.joint, batch, fit.centre[None]).mean
    if unreached:
        require_possible(fit.joint, batch, table, fit.centre)
    return _own(path[: table.num_steps])


def state_names(fit: Fitted, path: np.ndarray) -> Any:
    """The names of the states along a path."""
    return (
        state_index(fit).take(path).array if fit.model.has_names else path.astype(int, copy=False)
    )


def state_index(fit: Fitted) -> pd.Index:
    return pd.Index(fit.states, name="state", tupleize_cols=False)


def _probabilities(fit: Fitted, query: Query, data: Any, given: Any) -> pd.DataFrame:
    prepared = table, batch = fit.prepare(data, given, padded=False)
    answer = by_windows(query, fit.joint, batch, fit.flat, seed=0)
    fit.require_possible(prepared, answer.each)
    return table.to_frame(_own(answer.mean[: table.num_steps]), state_index(fit))


def _own(rows: np.ndarray) -> np.ndarray:
    """JAX's arrays are read-only, and a result must not be."""
    return np.require(rows, requirements="W")


def _is_past(table: Table, size: int) -> np.ndarray:
    past = np.zeros(size, bool)
    past[: table.num_steps] = np.arange(table.num_steps) < np.repeat(
        table.starts + table.past, table.lengths
    )
    return past


def _total_after(joint: Joint, batch: Batch, params: Values, key: Array, past: Array) -> Answer:
    terms = exact.filter_states(joint.trellis(params, batch)).log_increments
    return Answer(log_mean=jnp.where(past, 0, terms).sum(), each=jnp.where(past, terms, 0).sum())


def _total(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    answer = _filtered(joint, batch, params, key, edges)
    return Answer(log_mean=answer.each, seams=answer.seams)


def _filtered(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    trellis = joint.trellis(params, batch)
    log_increments, filtered = exact.filter_states(trellis)
    return _answer(batch, filtered, log_increments, seams(trellis, edges, filtered))


def _predicted(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    trellis = joint.trellis(params, batch)
    log_increments, filtered = exact.filter_states(trellis)
    predicted = exact.predict_states(joint.chain(params, batch)[0], trellis, filtered)
    return _answer(batch, predicted, log_increments, seams(trellis, edges, filtered))


def _smoothed(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    trellis = joint.trellis(params, batch)
    log_increments, filtered, smoothed, _ = exact.smooth_states(trellis)
    ends = seams(trellis, edges, filtered, smoothed)
    # Dividing by the sum undoes rounding, so that a certain state has exactly 1.
    return _answer(batch, (smoothed.T / sum_states(smoothed)).T, log_increments, ends)


def _answer(batch: Batch, probs: Array, log_increments: Array, ends: Array) -> Answer:
    # Rounding can leave a certain state a hair above 1.
    probs = lanes.deinterleave(lanes.stored(jnp.minimum(probs, 1), batch.first), batch.first)
    return Answer(probs, each=jnp.where(batch.real, log_increments, 0).sum(), seams=ends)


def _viterbi(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    trellis = joint.trellis(params, batch)
    path, scores = paths.viterbi(trellis)
    unreached = ~(largest(scores) > -jnp.inf).all()
    in_order = lanes.deinterleave(path, batch.first).astype(int)
    return Answer((in_order, unreached), seams=path_seams(trellis, edges, path, scores))
