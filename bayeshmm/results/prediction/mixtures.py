"""Distributions of single rows that are finite mixtures: over the states, and over the draws."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import ndtri

from bayeshmm.inference.over_draws import OWN, Answer, Query, over_draws
from bayeshmm.kernels.arithmetic import scaled_by
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.family import Observed
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.supports import bounds
from bayeshmm.results import columns
from bayeshmm.results.base import Fitted, Prepared
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values

_WIDENINGS = 400  # of a bracket, each by a factor of 4; enough for any float
_NEGLIGIBLE = 1e-290


def padded_steps(steps: np.ndarray) -> np.ndarray:
    """These steps, repeated up to a number that others share compiled code with."""
    return np.resize(steps, max(16, 1 << (len(steps) - 1).bit_length()))


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Results are (rows, numeric columns), and NaN in a row that lacks its lags or covariates.

    Attributes:
        batch: The `padded_steps` alone.
        draws: The packed parameters, and after them each row's weights on the states.
        defined: For each channel, whether each row has a distribution.
        speaking: For each channel, whether each of those states has observations at all.
    """

    joint: Joint
    batch: Batch
    draws: np.ndarray
    defined: list[np.ndarray]
    speaking: list[np.ndarray]
    seed: int

    @classmethod
    def of(
        cls, fit: Fitted, data: Prepared, steps: np.ndarray, draws: tuple, seed: int = 0
    ) -> "Mixtures":
        """For packed draws, and their weights (draw, `padded_steps`, states or histories)."""
        joint, (packed, weights), chosen = fit.joint, draws, padded_steps(steps)
        defined = [c.can_predict(data.table, x)[steps] for c, x in joint.with_data(data.batch)]
        states = slice(None) if joint.histories is None else joint.histories[:, 0]
        speaking = [~silent[states] for silent in columns.silent_states(fit)]
        rows = np.hstack([packed, weights.reshape(len(packed), -1)])
        return cls(joint, data.batch.rows(lambda x: x[chosen]), rows, defined, speaking, seed)

    @cached_property
    def families(self) -> dict:
        """That of each numeric column."""
        each = columns.observed_columns(self.joint).items()
        return {name: family for name, family in each if columns.symbols_of(family) is None}

    @property
    def mean(self) -> np.ndarray:
        """For angles, the mean direction."""
        return np.where(self._is_angle, np.angle(self._first), self._first.real)

    @cached_property
    def sd(self) -> np.ndarray:
        """For angles, the circular standard deviation."""
        variance = self._numeric(_squares, self.mean)
        with np.errstate(all="ignore"):
            return np.sqrt(np.where(self._is_angle, -2 * np.log(abs(self._first)), variance))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """P(Y <= y). An angle's arc begins at -pi."""
        (low, high), is_discrete = self._support, self._is_discrete
        inside = np.nan_to_num(np.where(is_discrete, np.floor(y), y).clip(low, high))
        probs = self._numeric(_below, inside).clip(0, 1)
        return np.select([np.isnan(probs) | np.isnan(y), y < low, y >= high], [np.nan, 0, 1], probs)

    def quantile(self, level: float, of_angles: bool = True) -> np.ndarray:
        """The least value at which `cdf` reaches the level. NaN for angles, unless `of_angles`."""
        from scipy.optimize.elementwise import find_root

        # Rounding must not hide that a discrete distribution reaches the level exactly.
        target = np.broadcast_to(level * (1 - 1e-13 * self._is_discrete), self.mean.shape)
        low, high, is_open = self._brackets(level, target, of_angles | ~self._is_angle)
        result = np.where(np.isnan(high), np.nan, low)

        def excess(y: np.ndarray, cells: np.ndarray) -> np.ndarray:
            everywhere = high.copy()
            everywhere.flat[cells] = y
            over = self.cdf(everywhere) - target
            return np.where(self._is_discrete, np.where(over < 0, -1, 1), over).flat[cells]

        for is_discrete in (False, True):
            cells = np.flatnonzero(is_open & (self._is_discrete == is_discrete))
            if len(cells):
                close = {"xatol": 0.9} if is_discrete else {"fatol": 1e-13 * min(level, 1 - level)}
                ends = low.flat[cells], high.flat[cells]
                found = find_root(excess, ends, args=(cells,), tolerances=close | {"xrtol": 1e-13})
                result.flat[cells] = np.floor(found.bracket[1]) if is_discrete else found.x
        return result

    @cached_property
    def probs(self) -> dict[Hashable, tuple[tuple, np.ndarray]]:
        """For each categorical column its symbols, and their probabilities (rows, symbols)."""
        found = {}
        if len(self.families) == len(columns.observed_columns(self.joint)):
            return {}
        each = self._averaged(_symbols, [None] * len(self.defined))
        for channel, probs in zip(self.joint.channels, each, strict=True):
            if symbols := columns.symbols_of(channel.family):
                for d, own in enumerate(columns.codes_by_column(channel.family)):
                    found[channel.columns[d]] = tuple(symbols[i] for i in own), probs[:, d, own]
        return found

    def _brackets(
        self, level: float, target: np.ndarray, is_wanted: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Values below and above each quantile, unless it is the lower end of the support."""
        least, most = self._support
        width = np.where(np.isfinite(self.sd) & (self.sd > 0), self.sd, 1)
        guess = np.where(is_wanted, self.mean + ndtri(level) * width, np.nan).clip(least, most)
        low, high, width = guess, guess, width / 4
        is_over = is_under = ~np.isnan(guess)
        for _ in range(_WIDENINGS):
            if is_over.any():
                low = np.where(is_over, np.maximum(low - width, least), low)
                reached = self.cdf(low) >= target
                is_over = reached & (low > least)
            if is_under.any():
                high = np.where(is_under, np.minimum(high + width, most), high)
                is_under = self.cdf(high) < target
            if not (is_over.any() or is_under.any()):
                break
            width = 4 * width
        return low, high, ~np.isnan(guess) & (~reached if np.isfinite(guess).any() else False)

    @cached_property
    def _first(self) -> np.ndarray:
        """The mean, or for angles that of exp(i y)."""
        return self._numeric(_means, np.zeros((len(self.defined[0]), len(self.families))))

    @cached_property
    def _support(self) -> np.ndarray:
        return np.reshape([bounds(family.support) for family in self.families.values()], (-1, 2)).T

    @cached_property
    def _is_discrete(self) -> np.ndarray:
        return np.array([family.support.is_discrete for family in self.families.values()], bool)

    @cached_property
    def _is_angle(self) -> np.ndarray:
        return np.array([columns.is_angle(family) for family in self.families.values()], bool)

    def _numeric(self, function: Callable, values: np.ndarray) -> np.ndarray:
        """The mixture's average of `function`, which reads one of these values for each cell."""
        if not self.families:
            return values
        rows, names = np.arange(len(self.batch.first)) % len(values), list(self.families)
        inputs = [
            values[np.ix_(rows, [names.index(c) for c in channel.columns])].reshape(x["y"].shape)
            if channel.columns[0] in names
            else None
            for channel, x in self.joint.with_data(self.batch)
        ]
        found = self._averaged(function, inputs)
        return np.hstack([x.reshape(len(x), -1) for x in found if x is not None])

    @double
    def _averaged(self, function: Callable, inputs: list) -> list:
        extra = self.speaking, inputs
        answer = over_draws(_query(function), self.joint, self.batch, self.draws, extra, self.seed)
        results = []
        for (total, weight), defined in zip(answer.mean, self.defined, strict=True):
            share = np.where(defined & (weight[: len(defined)] > 0), weight[: len(defined)], np.nan)
            with np.errstate(invalid="ignore"):
                results.append(None if total is None else (total[: len(share)].T / share).T)
        return results


@cache
def _query(function: Callable) -> Query:
    """For each channel, `function`'s values summed with the states' weights, and those weights'."""

    def query(joint: Joint, batch: Batch, params: Values, key: Array, extra: tuple) -> Answer:
        weights, totals = params[OWN].reshape(len(batch.first), -1), []
        for (channel, observed), speaking, own in zip(joint.with_data(batch), *extra, strict=True):
            kept = jnp.where(speaking & (weights > _NEGLIGIBLE), weights, 0)
            values = function(joint, channel, params, observed | {"own": own})
            total = None if values is None else scaled_by(kept.T, values.T).T.sum(1)
            totals.append((total, kept.sum(1)))
        return Answer(totals)

    return query


def _of_marginals(function: Callable) -> Callable:
    """From `function(plain family, its values, y)` to values (T, states, ...) for a channel."""

    def by_state(joint: Joint, channel: Channel, params: Values, observed: Observed) -> Any:
        def at_steps(values: Values, observed: Observed) -> Array:
            y, states = observed["own"][:, None], len(next(iter(values.values())))
            result = function(*channel.family.marginal(values, observed), y)
            return jnp.broadcast_to(result, (len(y), states, *y.shape[2:]))

        if observed["own"] is None:
            return None
        return channel.over_steps(at_steps, params, observed, joint.num_states, joint.histories)

    return by_state


@_of_marginals
def _means(family: Any, values: Values, y: Array) -> Array:
    mean, sd = family.mean_and_sd(values)
    return jnp.exp(1j * mean - sd**2 / 2) if columns.is_angle(family) else mean


@_of_marginals
def _squares(family: Any, values: Values, centre: Array) -> Array:
    mean, sd = family.mean_and_sd(values)
    return sd**2 + (mean - centre) ** 2


@_of_marginals
def _below(family: Any, values: Values, y: Array) -> Array:
    return family.cdf(y, **values)


def _symbols(joint: Joint, channel: Channel, params: Values, observed: Observed) -> Array:
    """P(symbol | state) in each column, (T, states, D, symbols), if the channel is categorical."""
    if (labels := columns.symbols_of(channel.family)) is None:
        return None
    width = len(channel.columns)
    others = {name: x for name, x in observed.items() if name != "cell"}

    def of(number: Array) -> Array:
        column, code = jnp.divmod(number, len(labels))
        seen = jnp.broadcast_to(jnp.arange(width) == column, observed["seen"].shape)
        as_if = others | {"y": jnp.full_like(observed["y"], code), "seen": seen}
        return jnp.exp(channel.log_density(params, as_if, joint.num_states, joint.histories))

    probs = jnp.moveaxis(lax.map(of, jnp.arange(width * len(labels))), 0, -1)
    return probs.reshape(*probs.shape[:2], width, len(labels))
