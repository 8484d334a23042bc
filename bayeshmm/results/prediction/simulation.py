"""New data from a fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayeshmm.data import Data, as_untimed
from bayeshmm.data.grid import MAX_STEPS
from bayeshmm.inference.ages import with_enough_ages
from bayeshmm.inference.over_draws import Answer, over_draws
from bayeshmm.model.batch import Batch
from bayeshmm.model.dynamics.class_labels import CLASS
from bayeshmm.model.dynamics.classes import ClassDynamics
from bayeshmm.model.joint import Joint
from bayeshmm.model.reading import in_order
from bayeshmm.results.base import Fitted
from bayeshmm.results.columns import by_column, observed_columns, silent_states
from bayeshmm.results.prediction.visits import entry_shares, schedule
from bayeshmm.results.states.decoding import state_names
from bayeshmm.support.limits import require_count, require_steps
from bayeshmm.support.masks import first_true
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import seed_key_data


@double
def simulate(
    fit: Fitted, steps: Any, covariates: Any = None, *, times: Any = None, seed: int = 0
) -> pd.DataFrame:
    """New data and their states, from one draw of the parameters picked at random.

    Args:
        steps: The length of one sequence, or a list of lengths for several.
        covariates: A row for each step, if the model reads any, or one number or label a column.
            Without its column of groups, each sequence is a new group.
        times: Under `Rates`, a number for each row, or for each row of every sequence alike. By
            default 0, 1, 2 and so on. A sequence ends when it enters an exact state.

    Returns:
        The model's columns ("y" for unnamed data), "state", "sequence" if there are several,
        under `Rates` "time", and under `Classes` "class".
    """
    if times is not None and not fit.model.needs.elapsed_time:
        raise ValueError("times= needs a model in continuous time: transitions=Rates().")
    several = np.ndim(steps) > 0
    lengths = [require_count("steps", n) for n in (steps if several else [steps])]
    if not 0 < sum(lengths) <= MAX_STEPS:
        raise ValueError(f"simulate makes 1 to {MAX_STEPS:,} steps in all, got {sum(lengths):,}.")
    require_steps(sum(lengths), len(fit.states))
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    frame = _inputs(fit, covariates, sequence)
    families, blank = observed_columns(fit.joint), frame.copy()
    for column in families:
        blank[column] = np.nan
    timed: dict = (
        {"time": schedule(times, lengths), "freq": "rows"} if fit.model.needs.elapsed_time else {}
    )
    table = as_untimed(Data(blank, sequence=sequence if several else None, **timed))
    packed = fit.flat[np.random.default_rng(seed_key_data(seed)).integers(len(fit.flat))]
    batch = with_enough_ages(fit.joint, fit.joint.read(table), packed)
    path, values, shares = over_draws(simulated, fit.joint, batch, packed[None], seed=seed).each
    inner, space = path[0, : len(frame)], fit.joint.space(batch.ages)
    path = inner if space.reported is None else space.reported[inner]
    drawn = by_column(fit.joint, [np.array(y[0, : len(frame)]) for y in values])
    columns = {name: families[name].write(y) for name, y in drawn.items()}
    for name, y in columns.items():
        if (row := first_true(pd.isna(y))) is not None:
            raise ValueError(
                f"Column {name!r} cannot be simulated at row {row}: either a covariate is missing "
                "there (a column that the model itself makes cannot be one), or the lags explode."
            )
    for channel, silent in zip(fit.joint.channels, silent_states(fit), strict=True):
        for name in channel.columns if silent.any() else ():
            columns[name] = families[name].write(np.where(silent[path], np.nan, drawn[name]))
    extras = {"state": state_names(fit, path)} | ({"sequence": sequence} if several else {})
    if isinstance(dynamics := fit.joint.dynamics, ClassDynamics):
        extras[CLASS] = pd.Index(dynamics.classes, tupleize_cols=False)[
            inner // len(fit.states)
        ].array
    is_absorbed = np.isin(path, fit.joint.dynamics.exact)
    if timed:
        early = 0 if shares is None else is_absorbed * table.gaps() * (1 - shares[0, : len(path)])
        extras["time"] = timed["time"] - early
    for name in extras.keys() & (columns.keys() | set(frame)):
        extras[f"simulated_{name}"] = extras.pop(name)
    rows = pd.DataFrame(columns | {c: frame[c] for c in frame if c not in columns} | extras)
    is_after = np.roll(is_absorbed, 1) & ~table.is_first
    return rows[~is_after].reset_index(drop=True) if is_after.any() else rows


def _inputs(fit: Fitted, covariates: Any, sequence: np.ndarray) -> pd.DataFrame:
    """The columns that the model reads and does not make."""
    frame = pd.DataFrame(index=pd.RangeIndex(len(sequence)))
    if isinstance(covariates, Mapping):
        covariates = {c: x if np.ndim(x) else [x] * len(frame) for c, x in covariates.items()}
    if covariates is not None:
        rows = as_untimed(covariates)
        if len(rows.names) == 1 and not rows.labelled and rows.num_steps == len(frame):
            lengths = np.bincount(sequence)
            rows = replace(rows, lengths=lengths, names=(*range(len(lengths)),), past=0 * lengths)
        given = in_order(fit.model, rows)
        if given.num_steps != len(frame):
            raise ValueError(f"covariates needs {len(frame)} rows, got {given.num_steps}.")
        # A column of dates has become the time, and goes back in its place.
        frame = pd.DataFrame({c: given.columns.get(c, given.step_times) for c in rows.columns})
        for column in set(given.sequence_columns) & set(fit.model.needs.columns):
            frame[column] = given.values(column)
    if missing := [
        column for column in fit.model.transitions.needs.covariates if column not in frame
    ]:
        raise ValueError(f"The transitions depend on {missing}: pass their values in covariates=.")
    for p in (p for p in fit.joint.pooled if p.by not in frame):
        names = (f"new {i}" for i in range(sequence[-1] + 1 + len(p.groups)))
        known = set(p.groups)
        frame[p.by] = np.array([name for name in names if name not in known])[sequence]
    return frame


def simulated(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    """An inner path, each channel's observations, and when in its gap a state is entered."""
    path, values = joint.simulate(key, params, batch)
    if not joint.dynamics.exact:
        return Answer(each=(path, values, None))
    shares = entry_shares(joint, batch, params, path, jax.random.fold_in(key, 2**20))
    return Answer(each=(path, values, shares))
