"""The steps that a forecast simulates: the end of each sequence, and the future after it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.data import Data, Table, as_untimed, clock, column, grid
from bayeshmm.data.read import is_scalar
from bayeshmm.model.reading import in_order
from bayeshmm.results.base import Fitted
from bayeshmm.results.columns import input_columns


def forecast_origins(fit: Fitted, past: Table) -> np.ndarray:
    """For each sequence, the last step that ends a full set of lags, or else its first step.

    Simulation starts there, so that it fills any later gaps on its way to the future.
    """
    usable = np.ones(past.num_steps, bool)
    position, steps = grid.positions(past.lengths), np.arange(past.num_steps)
    for channel in fit.joint.channels:
        if lags := channel.earlier_rows:
            gaps = np.any([np.isnan(past.numbers(c)) for c in channel.find(past)], 0)
            since_gap = steps - np.maximum.accumulate(np.where(gaps, steps, -1))
            usable &= np.minimum(since_gap, position + 1) >= lags
    return np.maximum.reduceat(np.where(usable | (position == 0), steps, 0), past.starts)


def horizon(
    fit: Fitted, past: Table, begin: np.ndarray, future: list[pd.Index], covariates: Any
) -> Table:
    """Each sequence from its step in `begin`, and then its future steps, which are the rows."""
    steps, ends = len(future[0]), past.starts + past.lengths
    lengths = ends - begin + steps
    source = np.repeat(begin, lengths) + grid.positions(lengths)
    is_future = source >= np.repeat(ends, lengths)
    source[is_future] = past.num_steps + np.arange(steps * len(ends))
    coming = _future_inputs(fit, past, steps, covariates)

    def extended(earlier: np.ndarray, later: np.ndarray | None = None) -> np.ndarray:
        if later is None:
            return column.take(earlier, np.where(is_future, -1, source))
        return column.join([earlier, later])[source]

    used, needs = past.select(fit.joint.columns_used(past)), fit.model.needs
    # A sequence that is cut here must still begin with its group, and with what a start reads.
    carried = {*needs.groups, *needs.at_start, *fit.model.transitions.needs.covariates}
    earlier = {c: past.filled(c) if c in carried else x for c, x in used.columns.items()}
    labels, times = future[0].append(future[1:]), None
    if needs.elapsed_time and past.step_times is not None:
        times = clock.as_instants(past.step_times).append(labels)[source]
    return replace(
        used,
        columns={name: extended(values, coming.get(name)) for name, values in earlier.items()},
        lengths=lengths,
        past=lengths - steps,
        known=None if past.known is None else extended(past.known),
        row_steps=np.flatnonzero(is_future),
        row_labels=labels,
        part_lengths=None,
        step_times=times,
    )


def _future_inputs(fit: Fitted, past: Table, steps: int, covariates: Any) -> dict:
    """The covariates and groups of the future steps, sequence by sequence."""
    needs, last = fit.model.needs, past.starts + past.lengths - 1
    inputs = [c for c in input_columns(fit.joint) if c not in past.sequence_columns]
    inputs = [c for c in inputs if c in needs.groups or c in needs.covariates]
    lasting = [c for c in inputs if c in needs.groups or _is_lasting(fit, past, c)]
    coming = {c: past.filled(c)[last].repeat(steps) for c in lasting}
    needed = [c for c in inputs if c not in coming]
    if covariates is None:
        if needed:
            raise ValueError(
                f"The model reads the covariates {needed}, so a forecast needs their future "
                f"values. Pass covariates= with {steps} row(s), one for each step ahead."
            )
        return coming
    if not inputs:
        raise ValueError("The model reads no covariates, so leave out covariates=.")
    if isinstance(covariates, Mapping):
        covariates = {name: [x] * steps if is_scalar(x) else x for name, x in covariates.items()}
    table = as_untimed(covariates)
    naming = list(past.sequence_columns)
    if len(table.names) == 1 and naming and set(naming) <= set(table.columns):
        values = table.columns if isinstance(covariates, Data | list | tuple) else covariates
        table = as_untimed(Data(values, sequence=naming if naming[1:] else naming[0]))
    table = in_order(fit.model, table, past)
    for names in (needed, [c for c in inputs if c not in needs.groups]):
        if not table.named and len(table.columns) == len(names):
            table = replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
    needed += [c for c in lasting if c in table.columns]
    rows = _future_rows(table, past, steps)
    for name, values in table.select(needed).columns.items():
        if (missing := pd.isna(values[rows])).any():
            row = rows[missing][0]
            raise ValueError(
                f"covariates, {table.where(int(row), name)}: the value is missing, and a "
                "forecast needs every future covariate. Fill it in."
            )
        coming[name] = values[rows]
    return coming


def _is_lasting(fit: Fitted, past: Table, covariate: Any) -> bool:
    """Whether a covariate belongs to whole sequences, as the training data show."""
    trained = (
        fit.table is not None and fit.table.lengths.max() > 1 and fit.table.is_constant(covariate)
    )
    return trained and past.is_constant(covariate)


def _future_rows(table: Table, past: Table, steps: int) -> np.ndarray:
    """The step of the covariates that goes with each future step of each sequence."""
    count = len(past.names)
    if table.labelled and past.labelled:
        position = {name: i for i, name in enumerate(table.names)}
        if absent := [name for name in past.names if name not in position]:
            raise ValueError(f"covariates has no rows for the sequences {column.show_all(absent)}.")
        match = np.array([position[name] for name in past.names])
    else:
        match = np.arange(count) if len(table.names) == count else np.zeros(count, int)
    fits = (table.labelled and past.labelled) or len(table.names) in (1, count)
    if not fits or (table.lengths[match] != steps).any():
        several = f", for all {count} sequences alike or for each of them" if count > 1 else ""
        raise ValueError(
            f"covariates needs {steps} row(s), one for each step ahead{several}; "
            f"got {table.describe()}."
        )
    return (table.starts[match][:, None] + np.arange(steps)).ravel()
