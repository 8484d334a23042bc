"""Scores and states of data: filtering, smoothing and decoding."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayeshmm.inference.over_draws import Answer, Query, require_possible
from bayeshmm.inference.passes import queries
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
    if given is not None or pointwise:
        is_past = np.zeros(1, bool) if given is None else table.is_past
        (total, scores), past = fit.ask(_after, batch, np.resize(is_past, len(batch.first)))[1:3]
        fit.require_possible(prepared, past)
    if pointwise:
        return table.to_series(np.array(scores[: table.num_steps]), "log_density")
    if new_groups.has_several(fit.joint, prepared):
        return new_groups.score_apart(fit, prepared)
    if given is None:
        total = queries.by_windows(queries.log_likelihood, fit.joint, batch, fit.flat, 0).log_mean
    return float(total)


@double
def filter_states(fit: Fitted, data: Any = None, given: Any = None) -> pd.DataFrame:
    """P(state at t | data up to t), a row for each input row and a column for each state."""
    return _probabilities(fit, queries.filtered, data, given)


@double
def predict(fit: Fitted, data: Any = None, given: Any = None) -> pd.DataFrame:
    """P(state at t | data before t): each row's state as seen from one step earlier."""
    return _probabilities(fit, queries.predicted, data, given)


@double
def smooth(fit: Fitted, data: Any = None) -> pd.DataFrame:
    """P(state at t | all data of its sequence)."""
    return _probabilities(fit, queries.smoothed, data, None)


@double
def decode(fit: Fitted, data: Any = None) -> pd.Series:
    """The most probable path of states at `params`, by Viterbi's algorithm."""
    prepared = fit.prepare(data, padded=False)
    return prepared.table.to_series(state_names(fit, best_path(fit, prepared)), "state")


def best_path(fit: Fitted, prepared: Prepared) -> np.ndarray:
    """The position of each step's state on the most probable path."""
    table, batch = prepared
    path, unreached = queries.by_windows(queries.viterbi, fit.joint, batch, fit.centre[None]).mean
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
    answer = queries.by_windows(query, fit.joint, batch, fit.flat, seed=0)
    fit.require_possible(prepared, answer.each)
    return table.to_frame(_own(answer.mean[: table.num_steps]), state_index(fit))


def _own(rows: np.ndarray) -> np.ndarray:
    """JAX's arrays are read-only, and a result must not be."""
    return np.require(rows, requirements="W")


def _after(joint: Joint, batch: Batch, params: Values, key: Array, past: Array) -> Answer:
    terms = joint.hidden(params, batch).log_increments()
    total = batch.total(jnp.where(past, 0, terms))
    return Answer(log_mean=(total, terms), each=jnp.where(past, terms, 0).sum())
