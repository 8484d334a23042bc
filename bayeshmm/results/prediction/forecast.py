"""Forecasts: the states and observations of the steps after the data."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from bayeshmm.data import Table, grid, stamps
from bayeshmm.inference.ages import with_enough_ages
from bayeshmm.inference.over_draws import Answer, over_draws, require_possible
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.family import Family, Observed
from bayeshmm.model.joint import Joint
from bayeshmm.results import blocks, columns
from bayeshmm.results.base import Fitted
from bayeshmm.results.labels import interval_names
from bayeshmm.results.prediction.horizon import forecast_origins, horizon
from bayeshmm.results.prediction.visits import horizons
from bayeshmm.results.printing import Printed, Section
from bayeshmm.results.states.decoding import state_index
from bayeshmm.support.limits import require_count
from bayeshmm.support.masks import first_true
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values

if TYPE_CHECKING:
    import xarray as xr

_USUAL_SAMPLES = 4000
_FEWEST_SAMPLES = 200


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Printed):
    """The predictive distribution of the steps after the data.

    Frames have a row for each future step, indexed by (sequence, step) if there are several
    sequences. Symbols have no mean or interval, so a categorical column is in `probs` instead.

    Attributes:
        states: The probability of each state.
        probs: For each categorical column, the probability of each symbol.
        prob: The probability of the interval from `lower` to `upper`.
        past: The data that the forecast continues.
        families: The family of each observed column.
        samples: Each column's predictive draws, (draw, row), with symbols as codes.
        paths: The states behind those draws, as positions.
    """

    states: pd.DataFrame
    probs: dict[Hashable, pd.DataFrame]
    prob: float
    past: Table
    families: dict[Hashable, Family]
    samples: dict[Hashable, np.ndarray]
    paths: np.ndarray

    @cached_property
    def mean(self) -> pd.DataFrame:
        """The mean of the draws; for angles, their mean direction."""
        return self._frame({c: _mean(y, self.families[c]) for c, y in self._numeric.items()})

    @property
    def lower(self) -> pd.DataFrame:
        return self._interval[0]

    @property
    def upper(self) -> pd.DataFrame:
        return self._interval[1]

    def interval(self, prob: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and upper ends of the central interval of probability `prob`.

        The ends are values that were drawn, so counts stay whole. An arc of angles is centred on
        its mean direction, and may reach beyond pi.
        """
        levels, ends = interval_names(prob)[0], {}
        for name, y in self._numeric.items():
            if columns.is_angle(self.families[name]):
                centre = _mean(y, self.families[name])
                y = centre + (y - centre + np.pi) % (2 * np.pi) - np.pi
            ends[name] = np.quantile(y, levels, axis=0, method="inverted_cdf")
        lower, upper = (self._frame({c: both[i] for c, both in ends.items()}) for i in range(2))
        return lower, upper

    @cached_property
    def draws(self) -> "xr.Dataset":
        """Joint draws of each column and of "state", on (draw, step) or (draw, sequence, step).

        With several sequences, whose times may differ, `step` counts the steps ahead from 1.
        """
        import xarray as xr

        index, count = self.states.index, len(self.past.names)
        coords: dict[str, Any] = {"draw": np.arange(len(self.paths))}
        if count > 1:
            coords["sequence"] = pd.Index(self.past.names, tupleize_cols=False).to_numpy()
        coords["step"] = np.arange(len(index) // count) + 1 if count > 1 else index.rename("step")
        shape = [len(labels) for labels in coords.values()]
        names = columns.variable_names(self.samples, coords)
        values = {names[c]: self.families[c].write(y) for c, y in self.samples.items()}
        state = columns.variable_names(["state"], values)["state"]
        values[state] = self.states.columns.to_numpy()[self.paths]
        return xr.Dataset({k: (list(coords), y.reshape(shape)) for k, y in values.items()}, coords)

    def summary(self) -> pd.DataFrame:
        """Each column's mean and interval, or its symbols' probabilities, and then the states'."""
        labels = ["mean", *interval_names(self.prob)[1]]
        frames = dict(zip(labels, (self.mean, self.lower, self.upper), strict=True))
        parts = [
            self.probs[c] if c in self.probs else pd.DataFrame({k: f[c] for k, f in frames.items()})
            for c in self.samples
        ]
        keys = [
            *map(str, self.samples),
            columns.variable_names(["state"], map(str, self.samples))["state"],
        ]
        return pd.concat([*parts, self.states], axis=1, keys=keys).rename_axis(columns=[None, None])

    def _sections(self) -> list[Section]:
        table = self.summary()
        sections: list[Section] = [f"Forecast from {len(self.paths):,} predictive draws", table]
        past = self.past.labels if self.past.step_times is None else self.past.step_times
        if stamps.time_levels(past) and table.index.get_level_values(-1).dtype.kind == "i":
            sections.append(
                "Steps are numbered, since the past has no regular dates to continue. For dates, "
                'pass it as Data(..., freq=...), with a freq such as "D" or "B".'
            )
        return sections

    @cached_property
    def _interval(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.interval(self.prob)

    @property
    def _numeric(self) -> dict[Hashable, np.ndarray]:
        return {name: y for name, y in self.samples.items() if name not in self.probs}

    def _frame(self, values: dict) -> pd.DataFrame:
        return pd.DataFrame(values, self.states.index, dtype=float)


@double
def forecast(
    fit: Fitted,
    steps: Any,
    covariates: Any = None,
    *,
    given: Any = None,
    prob: float = 0.9,
    num_samples: int | None = None,
    seed: int = 0,
) -> Forecast:
    """The next `steps` steps of each sequence, with the uncertainty of states and parameters.

    Args:
        steps: Their number. Under `Rates` a step is one unit of time, or `steps` lists the times
            ahead of each sequence's last row.
        covariates: Their future values, a row for each step: one table for all sequences alike,
            a list of tables, or one with the sequence column. Groups carry on from the past, and
            so do covariates that are constant within each sequence, unless they are given.
        given: The data to continue; by default the training data.
        prob: The probability of the interval from `lower` to `upper`.
        num_samples: The number of predictive draws. By default 4,000 or one for each draw of the
            parameters, whichever is more, and fewer where those would be too large.
    """
    interval_names(prob)
    ahead_by = horizons(steps) if fit.model.needs.elapsed_time else None
    steps = require_count("steps", steps) if ahead_by is None else len(ahead_by)
    if given is None and fit.table is None:
        raise ValueError("These parameters were not fitted to data, so pass the past as given=.")
    past, batch = fit.prepare(given)
    families = columns.observed_columns(fit.joint)
    sizes = {"sequences": len(past.names), "steps": steps, "columns": len(families) + 1}
    count = _num_samples(fit, num_samples, sizes)
    # A new group gets one effect at each packed draw, so it needs a packed draw for each sample.
    is_new = bool(fit.joint.new_groups(batch.inputs))
    packed = blocks.spread_draws(fit, count if is_new else min(count, len(fit.flat)))

    origin = forecast_origins(fit, past)
    future = past.future(steps) if ahead_by is None else past.later(ahead_by)
    history = max(1, fit.model.needs.earlier_rows)
    begin = np.maximum(origin + 1 - history, past.starts)
    table = horizon(fit, past, begin, future, covariates)
    ahead, rows = fit.joint.read(table).unrecorded(table.steps), table.steps
    if fit.joint.dynamics.has_cutoff:
        # The oldest stay of the past ages further, and so do those that begin later.
        ages = batch.ages + min(
            with_enough_ages(fit.joint, ahead, packed).ages, steps + -steps % 16
        )
        batch, ahead = replace(batch, ages=ages), replace(ahead, ages=ages)
    source = np.repeat(begin, table.lengths) + grid.positions(table.lengths)
    filtered_at = np.full(len(ahead.first), -1)
    filtered_at[: len(source)] = np.where(source <= np.repeat(origin, table.lengths), source, -1)
    plan = _Plan(ahead, filtered_at, np.arange(-(-count // len(packed))))

    answer = over_draws(_ahead, fit.joint, batch, packed, plan, seed)
    (states, symbols), (totals, drawn) = answer.mean, answer.each
    if (draw := first_true(~(totals > -np.inf))) is not None:
        require_possible(fit.joint, batch, past, packed[draw])
    # Draws of the parameters take turns, so that cutting at `count` favours none of them.
    paths, values = jax.tree.map(
        lambda x: np.concatenate(x.swapaxes(0, 1)[:, :, rows])[:count], drawn
    )

    index = table.labels
    if len(past.names) > 1:
        names = pd.Index(past.names, tupleize_cols=False).repeat(steps)
        index = pd.MultiIndex.from_arrays([names, index], names=["sequence", "step"])
    probs = {
        name: pd.DataFrame(p.T[rows], index, pd.Index(labels, tupleize_cols=False)).iloc[:, own]
        for c, each in zip(fit.joint.channels, symbols, strict=True)
        if (labels := columns.symbols_of(c.family))
        for name, p, own in zip(c.columns, each, columns.codes_by_column(c.family), strict=True)
    }
    states = pd.DataFrame(np.minimum(states[rows], 1), index, state_index(fit))
    samples = columns.by_column(fit.joint, values, 2)
    for name, y in samples.items():
        families[name].write(y[0])  # A family that cannot simulate says why here.
        if (row := first_true(np.isnan(y).any(0))) is not None:
            raise ValueError(
                f"{table.where(int(rows[row]), name)}: there is no forecast. Either the last rows "
                "of the past lack this column and also a covariate, which you can fill in, or "
                "the lags of some draw explode."
            )
    return Forecast(states, probs, prob, past, families, samples, paths)


class _Plan(NamedTuple):
    batch: Batch  # the horizon
    filtered_at: Array  # for each of its steps up to the origin, that step in the past; else -1
    repeats: Array  # numbers the predictive draws made from each draw of the parameters


def _num_samples(fit: Fitted, asked: int | None, sizes: dict[str, int]) -> int:
    if asked is None:
        usual = len(fit.flat) * -(-_USUAL_SAMPLES // len(fit.flat))
        room = blocks.MAX_VALUES // 4 // np.prod(list(sizes.values()), dtype=object)
        asked = min(usual, max(room, _FEWEST_SAMPLES))
    count = require_count("num_samples", asked)
    blocks.require_room("The forecast", "Lower steps or num_samples.", draws=count, **sizes)
    return count


def _mean(y: np.ndarray, family: Family) -> np.ndarray:
    return np.angle(np.exp(1j * y).mean(0)) if columns.is_angle(family) else y.mean(0)


def _ahead(joint: Joint, batch: Batch, params: Values, key: Array, plan: _Plan) -> Answer:
    past = joint.hidden(params, batch)
    ahead, log_increments = joint.hidden(params, plan.batch).after(past, plan.filtered_at)
    states, channels = ahead.filter().filtered, joint.with_data(plan.batch)

    def draw(repeat: Array) -> tuple[Array, list[Array]]:
        path_key, *keys = jax.random.split(jax.random.fold_in(key, repeat), 1 + len(channels))
        path, _ = ahead.inner_sample(path_key)
        return ahead.process.space.named(path).astype(jnp.int16), joint.emit(
            keys, params, plan.batch, path
        )

    symbols = [_symbol_probs(channel, params, observed, states) for channel, observed in channels]
    return Answer((states, symbols), each=(log_increments.sum(), lax.map(draw, plan.repeats)))


def _symbol_probs(channel: Channel, params: Values, observed: Observed, states: Array) -> Array:
    """P(symbol at t) in each column, (D, symbols, T), if the channel is categorical."""
    if (labels := columns.symbols_of(channel.family)) is None:
        return None

    width = len(channel.columns)
    others = {name: x for name, x in observed.items() if name != "cell"}

    def of(number: Array) -> Array:
        column, code = jnp.divmod(number, len(labels))
        seen = jnp.broadcast_to(jnp.arange(width) == column, observed["seen"].shape)
        as_if = {"y": jnp.full_like(observed["y"], code), "seen": seen}
        log_density = channel.log_density(params, others | as_if, states.shape[1])
        return (states * jnp.exp(log_density)).sum(1)

    return lax.map(of, jnp.arange(width * len(labels))).reshape(width, len(labels), -1)
