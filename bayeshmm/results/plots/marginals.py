"""The distribution of one column in each state, for any family."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from bayeshmm.data import Table, grid
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.family import Observed
from bayeshmm.results.columns import symbols_of
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import key_of, seed_key_data

_STEPS = 150  # at which a density that depends on covariates or lags is averaged


def is_conditional(channel: Channel, table: Table) -> bool:
    """Whether the distribution in a state differs from step to step."""
    return bool(channel.earlier_rows) or len(channel.columns_used(table)) > len(channel.columns)


def densities(
    channel: Channel,
    column: Hashable,
    x: np.ndarray,
    draws: Values,
    table: Table,
    probs: np.ndarray,
) -> np.ndarray:
    """p(column = x | state), (draw, x, K), over the covariates and lags that each state meets.

    `probs` is (T, K), the probability of each state at each step, and 0 where nothing was seen.
    """
    length, found = channel.earlier_rows + 1, channel.find(table)
    probs = probs * (grid.positions(table.lengths) >= length - 1)[:, None]
    count = _STEPS if is_conditional(channel, table) else 1
    # Steps are picked so that every state has its share, and weighted to undo that.
    share = probs / np.maximum(probs.sum(0), 1e-300)
    chance = share.sum(1).cumsum()
    steps = np.searchsorted(chance, (np.arange(count) + 0.5) / count * chance[-1])
    weights = share[steps] / share[steps].sum(1, keepdims=True) + 1e-12

    probe = table.windows(np.repeat(steps, len(x)), length)
    columns, last = dict(probe.columns), slice(length - 1, None, length)
    for name in found:
        if symbols_of(channel.family):
            codes = np.tile(x, count)
            columns[name] = channel.family.write(codes) if name == column else codes * np.nan
            continue
        columns[name] = np.array(probe.numbers(name))
        columns[name][last] = np.tile(x, count) if name == column else np.nan
    observed = channel.read(replace(probe, columns=columns))
    return np.asarray(_averaged(channel, draws, observed, weights / weights.sum(0), length))


def frequencies(
    channel: Channel, index: int, edges: np.ndarray, draws: Values, table: Table, probs: np.ndarray
) -> np.ndarray:
    """The same between `edges`, (1, bin, K), by simulation: for counts that other columns bound."""
    observed, num_states = channel.read(table), probs.shape[1]
    size = len(next(iter(draws.values())))
    repeats = int(np.clip(100_000 // table.num_steps, 1, 500))
    total = np.zeros((len(edges) - 1, num_states))
    for k, i in np.ndindex(num_states, repeats):
        params = {name: values[i * size // repeats] for name, values in draws.items()}
        path = np.full(table.num_steps, k)
        y = np.asarray(_sample(channel, seed_key_data(0, k, i), params, observed, path, num_states))
        total[:, k] += np.histogram(y.reshape(len(y), -1)[:, index], edges, weights=probs[:, k])[0]
    return (total / np.maximum(repeats * probs.sum(0), 1e-300) / np.diff(edges)[:, None])[None]


@partial(compiled, static_argnums=4)
def _averaged(
    channel: Channel, draws: Values, observed: Observed, weights: Array, length: int
) -> Array:
    def at(params: Values) -> Array:
        logs = channel.log_density(params, observed, weights.shape[1])[length - 1 :: length]
        by_step = jax.numpy.exp(logs).reshape(len(weights), -1, weights.shape[1])
        return (by_step * weights[:, None]).sum(0)

    return jax.lax.map(at, draws)


@partial(compiled, static_argnums=5)
def _sample(
    channel: Channel, key_data: Array, params: Values, observed: Observed, path: Array, size: int
) -> Array:
    return channel.sample(key_of(key_data), params, observed, path, size)
