"""Forecasts: the states and observations of the steps after the data."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from bayeshmm.data import Table, grid, stamps
from bayeshmm.inference.ages import with_enough_ages
from bayeshmm.inference.over_draws import Answer, over_draws, require_possible
from bayeshmm.kernels.hidden import Hidden
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.joint import Joint
from bayeshmm.results import blocks, columns
from bayeshmm.results.base import Fitted, Prepared
from bayeshmm.results.labels import interval_names
from bayeshmm.results.prediction.horizon import forecast_origins, horizon
from bayeshmm.results.prediction.mixtures import Mixtures, padded_steps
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
        prob: The probability of the interval from `lower` to `upper`.
        past: The data that the forecast continues.
        families: The family of each observed column.
        exact: The distribution of each row, wherever it is a finite mixture.
        simulate: Gives the states' positions (draw, row) and each column's draws, when needed.
    """

    states: pd.DataFrame
    prob: float
    past: Table
    families: dict[Hashable, Family]
    exact: Mixtures
    simulate: Callable[[], tuple[np.ndarray, dict[Hashable, np.ndarray]]]

    @cached_property
    def probs(self) -> dict[Hashable, pd.DataFrame]:
        """For each categorical column, the probability of each symbol."""
        return {
            name: pd.DataFrame(probs, self.states.index, pd.Index(symbols, tupleize_cols=False))
            for name, (symbols, probs) in self.exact.probs.items()
        }

    @cached_property
    def mean(self) -> pd.DataFrame:
        """The mean of each numeric column. For angles, the mean direction."""
        return self._frame(lambda: self.exact.mean, _mean)

    @property
    def paths(self) -> np.ndarray:
        """The states behind the predictive draws, as positions."""
        return self._simulated[0]

    @property
    def samples(self) -> dict[Hashable, np.ndarray]:
        """Each column's predictive draws, (draw, row), with symbols as codes."""
        return self._simulated[1]

    @property
    def lower(self) -> pd.DataFrame:
        """The lower end of the central interval of probability `prob`."""
        return self._interval[0]

    @property
    def upper(self) -> pd.DataFrame:
        """The upper end of the central interval of probability `prob`."""
        return self._interval[1]

    def interval(self, prob: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and upper ends of the central interval of probability `prob`.

        The ends for counts are whole. An arc of angles is centred on its mean direction, and may
        reach beyond pi.
        """
        lower, upper = map(self._quantile, interval_names(prob)[0])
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
            for c in self.families
        ]
        keys = [
            *map(str, self.families),
            columns.variable_names(["state"], map(str, self.families))["state"],
        ]
        return pd.concat([*parts, self.states], axis=1, keys=keys).rename_axis(columns=[None, None])

    def _sections(self) -> list[Section]:
        table = self.summary()
        sections: list[Section] = [f"Forecast of {len(table):,} rows", table]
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

    @cached_property
    def _simulated(self) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
        return self.simulate()

    def _quantile(self, level: float) -> pd.DataFrame:
        # An arc about the mean direction comes from the draws.
        exact = partial(self.exact.quantile, level, of_angles=False)
        return self._frame(exact, partial(_quantile, level))

    def _frame(self, exact: Callable[[], np.ndarray], of_draws: Callable) -> pd.DataFrame:
        """The `exact` values, and where there are none those of the predictive draws."""
        frame = pd.DataFrame(np.nan, self.states.index, list(self.exact.families))
        with suppress(NotImplementedError):  # A user's family need not have a mean or a cdf.
            frame[:] = exact()
        for name in frame.columns[frame.isna().any()]:
            y = self.samples[name]
            rows = frame[name].isna().to_numpy() & ~np.isnan(y).all(0)
            frame.loc[rows, name] = of_draws(y[:, rows], self.families[name])
        return frame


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
        num_samples: The number of predictive draws, for `draws` and wherever lags leave no exact
            result. By default 4,000 or one for each draw of the parameters, whichever is more, and
            fewer where those would be too large.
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
    is_new = bool(fit.joint.new_groups(batch.inputs))

    origin = forecast_origins(fit, past)
    future = past.future(steps) if ahead_by is None else past.later(ahead_by)
    history = max(1, fit.model.needs.earlier_rows)
    begin = np.maximum(origin + 1 - history, past.starts)
    table = horizon(fit, past, begin, future, covariates)
    ahead, rows = fit.joint.read(table).unrecorded(table.steps), table.steps
    if fit.joint.dynamics.has_cutoff:
        # The oldest stay of the past ages further, and so do those that begin later.
        ages = batch.ages + min(
            with_enough_ages(fit.joint, ahead, fit.flat).ages, steps + -steps % 16
        )
        batch, ahead = replace(batch, ages=ages), replace(ahead, ages=ages)
    source = np.repeat(begin, table.lengths) + grid.positions(table.lengths)
    filtered_at = np.full(len(ahead.first), -1)
    filtered_at[: len(source)] = np.where(source <= np.repeat(origin, table.lengths), source, -1)
    plan = _Plan(ahead, filtered_at, padded_steps(rows))

    # A new group gets one effect at each packed draw, so it needs a packed draw for each sample.
    width = fit.joint.num_histories
    room = max(blocks.MAX_VALUES // 4 // (len(plan.numbers) * width), _FEWEST_SAMPLES)
    packed = blocks.spread_draws(fit, count if is_new else min(room, len(fit.flat)))
    states, _, (totals, weights), _ = over_draws(_ahead, fit.joint, batch, packed, plan, seed)
    if (draw := first_true(~(totals > -np.inf))) is not None:
        require_possible(fit.joint, batch, past, packed[draw])

    index = table.labels
    if len(past.names) > 1:
        names = pd.Index(past.names, tupleize_cols=False).repeat(steps)
        index = pd.MultiIndex.from_arrays([names, index], names=["sequence", "step"])
    states = pd.DataFrame(np.minimum(states[rows], 1), index, state_index(fit))
    exact = Mixtures.of(fit, Prepared(table, ahead), rows, (packed, weights), seed)
    packed = packed if is_new else blocks.spread_draws(fit, min(count, len(fit.flat)))
    plan = plan._replace(numbers=np.arange(-(-count // len(packed))))
    simulate = partial(_simulate, fit, batch, table, plan, packed, count, seed)
    result = Forecast(states, prob, past, families, exact, simulate)
    if not np.all(exact.defined):
        _ = result.samples  # so that this call, and no later one, says why there is no forecast
    return result


@double
def _simulate(
    fit: Fitted,
    batch: Batch,
    table: Table,
    plan: "_Plan",
    packed: np.ndarray,
    count: int,
    seed: int,
) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
    drawn, rows = over_draws(_drawn, fit.joint, batch, packed, plan, seed).each, table.steps
    # Draws of the parameters take turns, so that cutting at `count` favours none of them.
    paths, values = jax.tree.map(
        lambda x: np.concatenate(x.swapaxes(0, 1)[:, :, rows])[:count], drawn
    )
    samples = columns.by_column(fit.joint, values, 2)
    for channel, silent in zip(fit.joint.channels, columns.silent_states(fit), strict=True):
        for name in channel.columns:
            channel.family.write(samples[name][0])  # A family that cannot simulate says why here.
            if (row := first_true(np.isnan(samples[name]).any(0))) is not None:
                raise ValueError(
                    f"{table.where(int(rows[row]), name)}: there is no forecast. Either the last "
                    "rows of the past lack this column and also a covariate, which you can fill "
                    "in, or the lags of some draw explode."
                )
            if silent.any():
                samples[name] = np.where(silent[paths], np.nan, samples[name])
    return paths, samples


class _Plan(NamedTuple):
    batch: Batch  # the horizon
    filtered_at: Array  # for each of its steps up to the origin, that step in the past; else -1
    numbers: Array  # of the steps to weigh, or of the predictive draws from each set of parameters


def _num_samples(fit: Fitted, asked: int | None, sizes: dict[str, int]) -> int:
    if asked is None:
        usual = len(fit.flat) * -(-_USUAL_SAMPLES // len(fit.flat))
        room = blocks.MAX_VALUES // 4 // np.prod(list(sizes.values()), dtype=object)
        asked = min(usual, max(room, _FEWEST_SAMPLES))
    count = require_count("num_samples", asked)
    blocks.require_room("The forecast", "Lower steps or num_samples.", draws=count, **sizes)
    return count


def _mean(y: np.ndarray, family: Family) -> np.ndarray:
    is_angle = columns.is_angle(family)
    return np.angle(np.nanmean(np.exp(1j * y), 0)) if is_angle else np.nanmean(y, 0)


def _quantile(level: float, y: np.ndarray, family: Family) -> np.ndarray:
    if columns.is_angle(family):
        centre = _mean(y, family)
        y = centre + (y - centre + np.pi) % (2 * np.pi) - np.pi
    return np.nanquantile(y, level, axis=0, method="inverted_cdf")


def _continued(joint: Joint, batch: Batch, params: Values, plan: _Plan) -> tuple[Hidden, Array]:
    return joint.hidden(params, plan.batch).after(joint.hidden(params, batch), plan.filtered_at)


def _ahead(joint: Joint, batch: Batch, params: Values, key: Array, plan: _Plan) -> Answer:
    ahead, log_increments = _continued(joint, batch, params, plan)
    inner = ahead.inner_filter(jnp.arange(len(plan.filtered_at))).filtered
    states = ahead.process.space.summed(inner)
    weights = (inner if joint.memory else states)[plan.numbers]
    return Answer(states, each=(log_increments.sum(), weights))


def _drawn(joint: Joint, batch: Batch, params: Values, key: Array, plan: _Plan) -> Answer:
    ahead = _continued(joint, batch, params, plan)[0]

    def draw(repeat: Array) -> tuple[Array, list[Array]]:
        path_key, *keys = jax.random.split(jax.random.fold_in(key, repeat), 1 + len(joint.channels))
        path, _ = ahead.inner_sample(path_key)
        states = ahead.process.space.named(path).astype(jnp.int16)
        return states, joint.emit(keys, params, plan.batch, path)

    return Answer(each=lax.map(draw, plan.numbers))
