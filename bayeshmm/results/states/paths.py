"""Whole paths of states: joint draws, their segments, and where they switch."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayeshmm.data import Table, grid
from bayeshmm.inference.over_draws import Answer, require_possible
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results import blocks
from bayeshmm.results.base import Fitted, Prepared
from bayeshmm.results.states.decoding import best_path, state_index, state_names
from bayeshmm.support.limits import require_count
from bayeshmm.support.masks import first_true
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values


@double
def sample_states(
    fit: Fitted, data: Any = None, *, num_samples: int = 100, seed: int = 0
) -> pd.DataFrame:
    """Draws from P(path | data): a row for each input row, and a column for each whole path.

    Each path has its own draw of the parameters, and these are spread evenly over the chains.
    """
    prepared = fit.prepare(data)
    paths = np.concatenate(list(_paths(fit, prepared, num_samples, seed)))
    names = state_index(fit).to_numpy()[paths.T]
    return prepared.table.to_frame(names, pd.RangeIndex(len(paths), name="draw"))


@double
def segments(
    fit: Fitted, data: Any = None, *, num_samples: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """The unbroken stays in one state, a row each.

    Args:
        num_samples: None for the stays of the path that `decode` gives, or a number for those of
            the paths that `sample_states` gives with this seed.

    Returns:
        "draw" if paths are drawn; "sequence" if there are several; "state"; the times "start" and
        "end", both within the stay; its "length" in steps; and "censored", true where it touches
        an end of its sequence and so may be longer.
    """
    prepared = fit.prepare(data)
    if num_samples is None:
        return _stays(fit, prepared.table, best_path(fit, prepared)[None]).drop(columns="draw")
    paths = np.concatenate(list(_paths(fit, prepared, num_samples, seed)))
    return _stays(fit, prepared.table, paths)


@double
def switch_probability(fit: Fitted, data: Any = None) -> pd.Series:
    """P(state at t differs from state at t - 1 | all data); 0 at the start of a sequence.

    It is the share of drawn paths that switch there, computed exactly.
    """
    prepared = table, batch = fit.prepare(data)
    answer = fit.ask(_switches, batch)
    fit.require_possible(prepared, answer.each)
    return table.to_series(np.clip(answer.mean[: table.num_steps], 0, 1), "switch_probability")


def runs(values: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first entry and the length of each run of equal values. `first` also begins a run."""
    begins = np.flatnonzero(first | (values != np.roll(values, 1)))
    return begins, np.diff(begins, append=len(values))


def _paths(fit: Fitted, prepared: Prepared, count: int, seed: int) -> Iterator[np.ndarray]:
    table, batch = prepared
    blocks.require_room(
        "The paths",
        "Lower num_samples. smooth and switch_probability use every draw and keep none.",
        draws=require_count("num_samples", count),
        steps=table.num_steps,
    )
    packed, done = blocks.spread_draws(fit, count), 0
    for paths, totals in blocks.in_blocks(_path, fit, batch, packed, seed=seed):
        if (draw := first_true(~(totals > -np.inf))) is not None:
            require_possible(fit.joint, batch, table, packed[done + draw])
        done += len(paths)
        yield paths[:, : table.num_steps]


def _stays(fit: Fitted, table: Table, paths: np.ndarray) -> pd.DataFrame:
    position = grid.positions(table.lengths)
    begins, length = runs(paths.ravel(), np.tile(position == 0, len(paths)))
    draw, start = np.divmod(begins, table.num_steps)
    sequence, times = np.searchsorted(table.starts, start, side="right") - 1, table.times()
    stays = {"draw": draw}
    if len(table.names) > 1:
        stays["sequence"] = pd.Index(table.names, tupleize_cols=False)[sequence]
    stays |= {
        "state": state_names(fit, paths.ravel()[begins]),
        "start": times[start],
        "end": times[start + length - 1],
        "length": length,
        "censored": (position[start] == 0) | (position[start] + length == table.lengths[sequence]),
    }
    return pd.DataFrame(stays)


def _path(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    path, log_increments = joint.hidden(params, batch).sample(key)
    return Answer(each=(path.astype(jnp.int16), log_increments.sum()))


def _switches(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    switched, log_increments = joint.hidden(params, batch).switches()
    return Answer(switched, each=log_increments.sum())
