"""Data like the observed data, simulated at each draw of the parameters."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.over_draws import Answer, require_possible
from bayeshmm.kernels.hidden import Process
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results import blocks
from bayeshmm.results.base import Fitted, Prepared
from bayeshmm.results.columns import by_column, symbols_of
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, Values


class Replicates(NamedTuple):
    """A block of simulated data sets. Arrays are (draw, step)."""

    values: dict[Hashable, np.ndarray]  # as from `observed_values`
    paths: np.ndarray  # the states behind them
    inferred: np.ndarray  # paths drawn given the observed data, at the same parameters


def observed_values(joint: Joint, prepared: Prepared) -> dict[Hashable, np.ndarray]:
    """Each column by step, with symbols as codes, and NaN where the likelihood has no term."""
    table, batch = prepared
    values = {}
    for channel, observed in joint.with_data(batch):
        symbols = symbols_of(channel.family)
        seen = observed["seen"][: table.num_steps].reshape(table.num_steps, -1)
        seen = np.broadcast_to(seen, (table.num_steps, len(channel.columns)))
        for name, found, mask in zip(channel.columns, channel.find(table), seen.T, strict=True):
            y = table.numbers(found) if symbols is None else table.codes(found, symbols)
            values[name] = np.where(mask, y, np.nan)
    return values


def replicates(
    fit: Fitted, prepared: Prepared, packed: np.ndarray, seed: int
) -> Iterator[Replicates]:
    """One data set for each packed draw, with the data's lengths, covariates, gaps and endings."""
    table, batch = prepared
    observed, steps, done = observed_values(fit.joint, prepared), table.num_steps, 0
    extra = without_lagged_values(fit.joint, prepared), _followed_up(fit.joint, prepared)
    for (paths, values), inferred, totals in blocks.in_blocks(
        _replicate, fit, batch, packed, extra, seed
    ):
        if (draw := first_true(~(totals > -np.inf))) is not None:
            require_possible(fit.joint, batch, table, packed[done + draw])
        done += len(paths)
        values = by_column(fit.joint, [y[:, :steps] for y in values], 2)
        values = {c: np.where(np.isnan(observed[c]), np.nan, y) for c, y in values.items()}
        yield Replicates(values, paths[:, :steps], inferred[:, :steps])


def without_lagged_values(joint: Joint, prepared: Prepared) -> Batch:
    """The data, where lagged columns keep only the values that the likelihood takes as given."""
    (table, batch), observed = prepared, observed_values(joint, prepared)
    blank = {
        column: np.where(np.isnan(observed[name]), table.numbers(column), np.nan)
        for channel in joint.channels
        if channel.earlier_rows
        for name, column in zip(channel.columns, channel.find(table), strict=True)
    }
    if not blank:
        return batch
    return replace(joint.read(replace(table, columns=table.columns | blank)), ages=batch.ages)


def _followed_up(joint: Joint, prepared: Prepared) -> np.ndarray:
    """Whether anything is recorded at each step, or later in its sequence."""
    table, batch = prepared
    steps, followed = np.arange(table.num_steps), np.zeros(len(batch.first), bool)
    recorded = joint.recorded_steps(batch)[steps]
    last = np.maximum.reduceat(np.where(recorded, steps, -1), table.starts)
    followed[steps] = steps <= np.repeat(last, table.lengths)
    return followed


def _ending_states(path: Array, process: Process, followed: Array) -> Array:
    """The states, such as death, at which the record of a sequence stops.

    One is entered and never followed up. Hidden paths are uncertain, so for an absorbing state
    it is enough that this mostly holds.
    """
    states = jnp.arange(process.space.num_states)
    now, moved = path[:, None] == states, (followed & ~process.first)[:, None]
    before = jnp.roll(now, 1, 0)
    entries, continued = (moved & now & ~before).sum(0), (moved & before).sum(0)
    absorbing = ~process.can_leave()
    return (entries > 0) & jnp.where(absorbing, 2 * continued < entries, continued == 0)


def _replicate(joint: Joint, batch: Batch, params: Values, key: Array, extra: tuple) -> Answer:
    (blank, followed), (new_key, inferred_key) = extra, jax.random.split(key)
    inferred, log_increments = joint.hidden(params, batch).sample(inferred_key)
    # Where an ending state set a sequence's length, a new path of that length must end alike.
    process = joint.process(params, batch)
    ends = _ending_states(inferred, process, followed)
    is_own = inferred[:, None] == jnp.arange(joint.num_states)
    allowed = jnp.where(ends[inferred][:, None], is_own, ~ends) | ~followed[:, None]
    path_key, *keys = jax.random.split(new_key, 1 + len(joint.channels))
    path, _ = process.given(jnp.where(allowed, 0, -jnp.inf)).inner_sample(path_key)
    values = joint.emit(keys, params, blank, path)
    path = process.space.named(path)
    return Answer(each=((path, values), inferred.astype(jnp.int16), log_increments.sum()))
