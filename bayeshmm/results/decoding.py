"""Scores and states of data: filtering, smoothing and decoding."""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.inference import chunks
from bayeshmm.inference.queries import Answer, Query, over_draws, require_possible, step_scores
from bayeshmm.kernels import exact, paths
from bayeshmm.kernels.trellis import sum_states
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.precision import double
from bayeshmm.model.pytree import Array, Values
from bayeshmm.results.base import Fitted, Prepared

_WORTH_CHUNKS = 200_000  # steps times states


@double
def score(fit: Fitted, data: Any = None, given: Any = None, pointwise: bool = False) -> Any:
    """The log of the mean over draws of p(data, known states | given, parameters).

    It is -inf for data that the model cannot produce. With `pointwise`, a Series of the same for
    each row given the rows before it; over several draws those do not add up to the total.
    """
    prepared = table, batch = fit.prepare(data, given)
    past = None if given is None else _is_past(table, len(batch.first))
    if past is not None or not pointwise:
        chunk = chunks.chunk_length(fit.joint, batch, fit.flat, _WORTH_CHUNKS)
        query = _total if chunk is None or past is not None else _total_in_chunks(chunk)
        answer = fit.ask(query, batch, past)
        if past is not None:
            fit.require_possible(prepared, answer.each)
    if not pointwise:
        return float(answer.log_mean)
    scores = fit.ask(step_scores, batch).log_mean
    return table.to_series(np.array(scores[: table.num_steps]), "log_density")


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
    prepared = fit.prepare(data)
    return prepared.table.to_series(state_names(fit, best_path(fit, prepared)), "state")


def best_path(fit: Fitted, prepared: Prepared) -> np.ndarray:
    """The position of each step's state on the most probable path."""
    table, batch = prepared
    path, possible = over_draws(_viterbi, fit.joint, batch, fit.centre[None]).mean
    if not possible:
        require_possible(fit.joint, batch, table, fit.centre)
    return path[: table.num_steps]


def state_names(fit: Fitted, path: np.ndarray) -> Any:
    """The names of the states along a path."""
    return state_index(fit).take(path).array if fit.model.has_names else path.astype(int)


def state_index(fit: Fitted) -> pd.Index:
    return pd.Index(fit.states, name="state", tupleize_cols=False)


def _probabilities(fit: Fitted, query: Query, data: Any, given: Any) -> pd.DataFrame:
    prepared = table, batch = fit.prepare(data, given)
    answer = fit.ask(query, batch)
    fit.require_possible(prepared, answer.each)
    # Rounding can leave a certain state a hair above 1.
    return table.to_frame(np.minimum(answer.mean[: table.num_steps], 1), state_index(fit))


def _is_past(table: Table, size: int) -> np.ndarray:
    past = np.zeros(size, bool)
    past[: table.num_steps] = np.arange(table.num_steps) < np.repeat(
        table.starts + table.past, table.lengths
    )
    return past


def _total(joint: Joint, batch: Batch, params: Values, key: Array, past: Array | None) -> Answer:
    trellis = joint.trellis(params, batch)
    if past is None:
        return Answer(log_mean=exact.log_likelihood(trellis))
    terms = exact.filter_states(trellis).log_increments
    return Answer(log_mean=jnp.where(past, 0, terms).sum(), each=jnp.where(past, terms, 0).sum())


@cache
def _total_in_chunks(length: int) -> Query:
    """Cached, so that it compiles once."""
    return lambda joint, batch, params, key, extra: Answer(
        log_mean=chunks.log_likelihood(joint, batch, params, length)
    )


def _filtered(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    log_increments, filtered = exact.filter_states(joint.trellis(params, batch))
    return Answer(filtered, each=log_increments.sum())


def _predicted(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    trellis = joint.trellis(params, batch)
    log_increments, filtered = exact.filter_states(trellis)
    predicted = exact.predict_states(joint.chain(params, batch)[0], trellis, filtered)
    return Answer(predicted, each=log_increments.sum())


def _smoothed(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    result = exact.smooth_states(joint.trellis(params, batch))
    # Dividing by the sum undoes rounding, so that a certain state has exactly 1.
    smoothed = result.smoothed / sum_states(result.smoothed)[:, None]
    return Answer(smoothed, each=result.log_increments.sum())


def _viterbi(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    path, reached = paths.viterbi(joint.trellis(params, batch))
    return Answer((path, reached.all()))
