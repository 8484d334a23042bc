"""Filtering one observation at a time."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import logsumexp

from bayeshmm.data import Table, stamps
from bayeshmm.data.column import show_all
from bayeshmm.inference.over_draws import EFFECTS, Answer, over_draws
from bayeshmm.inference.programs.outline import Outline
from bayeshmm.kernels.plain.forward import Forward
from bayeshmm.model.batch import FEWEST_AGES, Batch, map_rows
from bayeshmm.model.joint import Joint
from bayeshmm.results import columns
from bayeshmm.results.base import Fitted
from bayeshmm.results.states.decoding import state_index
from bayeshmm.results.states.latest_rows import LatestRows, cell
from bayeshmm.support.limits import MAX_AGES
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import key_of, seed_key_data

_LUMPED = 1e-11  # the probability of the last age at which a stream takes more


class Stream:
    """A filter that takes one observation at a time, at a cost that does not grow.

    It carries a filter for each draw of the parameters, and never refits.

    Attributes:
        columns: The order of the values in an observation: those observed, then any covariates.
        num_steps: The number of observations taken.
        log_likelihood: Their log predictive density, as `score` gives it.
    """

    @double
    def __init__(self, fit: Fitted, given: Any = None) -> None:
        joint = fit.joint
        families = columns.observed_columns(joint)
        self.columns = (*families, *columns.input_columns(joint))
        self.num_steps, self.log_likelihood = 0, 0.0
        needs = fit.model.needs
        self._is_timed = needs.elapsed_time
        self._times: tuple = ()  # of the latest rows
        self._fit, self._history = fit, needs.earlier_rows
        # What a row may leave out, and for each column of groups the labels met so far.
        self._lasting = {*needs.groups, *(set(needs.at_start) - set(needs.covariates))}
        self._met: dict[Any, tuple] = dict.fromkeys(needs.groups, ())
        self._initial: Any = None
        self._rows: tuple[tuple, ...] = ()
        self._probs: np.ndarray | None = None
        # For each draw, the log filtered probabilities of the inner states, and then the
        # log-likelihood so far.
        packed = fit.flat.repeat(EFFECTS if joint.pooled and len(fit.flat) == 1 else 1, 0)
        self._ages = FEWEST_AGES
        carried = np.zeros((len(packed), joint.space(self._ages).size + 1))
        if given is not None:
            carried = np.column_stack([self._continue(given, packed), carried[:, -1]])
            self._probs = joint.space(self._ages).summed(np.exp(carried[:, :-1]).mean(0))
        # All that stays the same goes to the device once, as two arrays.
        self._fixed = jax.device_put((_joined(jax.tree.leaves(joint)), packed))
        self._carried = jax.device_put(carried)
        self._row_layout: tuple = ()

    @double
    def update(self, observation: Any, known_state: Any = None, *, time: Any = None) -> np.ndarray:
        """Take the next observation, and return P(state now | all observations so far), (K,).

        One that is invalid or impossible raises ValueError, and leaves the stream as it was.

        Args:
            observation: One value, values in the order of `columns`, or a dict or Series of them.
                NaN and None are missing, and time still advances. Groups may be left out of a
                dict once the stream knows them.
            known_state: The state at this step if it is known, or a set of those that it may be.
            time: That of the observation, which a model with `Rates` needs.
        """
        new = self._read(observation)
        new = self._with_lasting(new) if self._lasting and self._rows else new
        rows = (*self._rows[max(len(self._rows) - self._history, 0) :], new)
        times = self._with_time(time, len(rows))
        latest = LatestRows.of(self.columns, rows, known_state, self.num_steps, self._met, times)
        joint, initial = self._fit.joint, self._initial
        inputs = [joint.dynamics.read(latest), [channel.read(latest) for channel in joint.channels]]
        known, *recorded = joint.records(latest, inputs[1])
        if self._history:
            inputs = map_rows(lambda x: x[-1:], inputs)
        initial = joint.initial.read(latest) if self._probs is None else initial
        recorded = [None if x is None else x[-1:] for x in recorded]
        inputs += [initial, recorded, np.array([self._probs is None])]
        leaves, structure = jax.tree.flatten(inputs)
        if (layout := (structure, *_shapes(leaves))) != self._row_layout:
            self._row_layout, self._step = layout, _compiled(_layout((joint, inputs)))
        row = _joined([*leaves, -1 if known is None else known[-1]])
        carried, result = self._advance(row)
        if not result[-1] > -math.inf:
            raise ValueError(
                f"{latest.where(len(rows) - 1)}: the model cannot produce {observation!r}"
                f"{'' if known is None else ' in this state'} after the observations before it. "
                "The stream is unchanged; pass None to count the step as missing."
            )
        self._carried, self._rows, self._probs = carried, rows, result[:-2]
        self._times = () if times is None else tuple(times)
        self._initial, self._met = initial, {c: latest.levels(c) for c in self._met}
        self.num_steps, self.log_likelihood = self.num_steps + 1, float(result[-2])
        return result[:-2].copy()

    def _advance(self, row: np.ndarray) -> tuple[Array, np.ndarray]:
        """What is carried after this row, and the result; with more ages once a stay needs them."""
        while True:
            carried, result = self._step(*self._fixed, self._carried, row)
            result = np.array(result)
            if not result[-1] > _LUMPED or self._ages >= MAX_AGES:
                return carried, result[:-1]
            before = np.asarray(self._carried)
            by_age = before[:, :-1].reshape(len(before), -1, self._ages)
            by_age = np.concatenate([by_age, np.full_like(by_age, -np.inf)], -1)
            self._carried = np.column_stack([by_age.reshape(len(before), -1), before[:, -1]])
            self._ages *= 2

    @property
    def probs(self) -> pd.Series:
        """The latest state probabilities, under the states' names."""
        if self._probs is None:
            raise ValueError("The stream has seen nothing yet. Call update first.")
        return pd.Series(self._probs, state_index(self._fit), name="probability", copy=True)

    def __repr__(self) -> str:
        return f"Stream(columns {show_all(self.columns)}; {self.num_steps:,} observations taken)"

    def __getstate__(self) -> dict[str, Any]:
        """As NumPy arrays, since JAX would unpickle its own in single precision."""
        arrays = jax.device_get({"_fixed": self._fixed, "_carried": self._carried})
        return vars(self) | arrays | {"_row_layout": (), "_step": None}

    @double
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._fixed, self._carried = jax.device_put((self._fixed, self._carried))

    def _continue(self, given: Any, packed: np.ndarray) -> np.ndarray:
        """Keep the last rows of `given`, and return each draw's log filtered probabilities."""
        fit = self._fit
        prepared = table, batch = fit.prepare(given)
        if len(table.names) > 1:
            raise ValueError(
                f"A stream follows one sequence, but given holds {len(table.names)}. Make a "
                "stream for each."
            )
        last, self._ages = np.array(table.num_steps - 1), batch.ages
        totals, log_filtered = over_draws(_last_filtered, fit.joint, batch, packed, last).each
        fit.require_possible(prepared, totals[: len(fit.flat)])
        found = [c for channel in fit.joint.channels for c in channel.find(table)]
        kept = max(self._history, 1)
        tails = [self._tail(table, c, kept) for c in (*found, *self.columns[len(found) :])]
        self._rows = tuple(zip(*tails, strict=True))
        self._times = tuple(table.times()[-kept:]) if self._is_timed else ()
        self._initial = map_rows(lambda x: x[:1], batch.initial)
        self._met = {column: table.levels(column) for column in self._met}
        return log_filtered

    def _with_time(self, time: Any, count: int) -> pd.Index | None:
        """The times of the latest `count` rows, which end with this one."""
        if (time is None) == self._is_timed:
            raise ValueError("update takes time= if the model has Rates, and only then.")
        if time is None:
            return None
        own = stamps.read_times(pd.Index([time]).array, lambda _: "time=")
        times = pd.Index([*self._times, own[0]][-count:])
        if times.dtype == object or (times[1:] <= times[:-1]).any():
            raise ValueError(f"time= must be later than {self._times[-1]}, got {time!r}.")
        return times

    def _tail(self, table: Table, column: Any, size: int) -> list:
        values = table.filled(column) if column in self._lasting else table.values(column)
        return list(map(cell, values[-size:]))

    def _with_lasting(self, row: tuple) -> tuple:
        """`row` with the groups of the row before it, where it leaves them out."""
        each = zip(self.columns, row, self._rows[-1], strict=True)
        return tuple(old if new != new and c in self._lasting else new for c, new, old in each)

    def _read(self, observation: Any) -> tuple:
        """An observation as a value for each column."""
        if observation is None:
            observation = dict.fromkeys(set(self.columns) - self._lasting)
        if isinstance(observation, Mapping | pd.Series):
            if isinstance(observation, pd.Series) and len(observation) == len(self.columns):
                by_position = isinstance(observation.index, pd.RangeIndex)
                if by_position and self.columns[0] not in observation:
                    return tuple(map(cell, observation))
            return tuple(self._named(observation, name) for name in self.columns)
        several = isinstance(observation, list | tuple) or getattr(observation, "ndim", 0) > 0
        values = observation if several else (observation,)
        if len(values) != len(self.columns):
            raise ValueError(
                f"An observation has a value for each of {show_all(self.columns)}, but got "
                f"{len(values)}. Pass one step at a time, with None for a missing value."
            )
        return tuple(map(cell, values))

    def _named(self, observation: Any, name: Any) -> Any:
        if name in observation:
            return cell(observation[name])
        if name in self._lasting and self._rows:
            return np.nan
        raise ValueError(
            f"The observation has no value for {name!r}. Give one for each of "
            f"{show_all(self.columns)}, with None for a missing value."
        )


def stream(fit: Fitted, given: Any = None) -> Stream:
    """A filter for live data, whose `update(observation)` gives the next row of `filter`.

    It starts a new sequence, or continues the one in `given`.
    """
    return Stream(fit, given)


def _last_filtered(joint: Joint, batch: Batch, params: Values, key: Array, last: Array) -> Answer:
    log_increments, log_filtered, _ = joint.hidden(params, batch).inner_forward()
    return Answer(each=(log_increments.sum(), log_filtered[last]))


# Each argument of a compiled call costs microseconds, so a pytree travels as one vector. Its
# layout is its outline, followed by each leaf's shape and type.


def _layout(tree: Any) -> tuple:
    leaves, structure = jax.tree.flatten(tree)
    outline = Outline(structure)
    # Within a part all names have one prefix, so equal outlines have their leaves in one order.
    return outline, *_shapes(leaves)


def _shapes(leaves: list) -> list[tuple]:
    return [(x.shape, x.dtype) for x in map(np.asarray, leaves)]


def _joined(leaves: list) -> np.ndarray:
    return np.concatenate(leaves, axis=None, dtype=float)


def _rebuilt(layout: tuple, vector: Array) -> Any:
    leaves, end = [], 0
    for shape, dtype in layout[1:]:
        begin, end = end, end + math.prod(shape)
        leaves.append(vector[begin:end].reshape(shape).astype(dtype))
    return jax.tree.unflatten(layout[0].structure, leaves)


@lru_cache(maxsize=16)
def _compiled(layout: tuple) -> Callable[..., tuple[Array, Array]]:
    """One step of the filter at every draw, in logs so that no state is ever lost."""

    def step(constants: Array, packed: Array, carried: Array, row: Array) -> tuple[Array, Array]:
        joint, inputs = _rebuilt(layout, jnp.concatenate([constants, row]))
        dynamics, observed, initial, (among, entered), first = inputs
        others = {"initial": initial, "among": among, "entered": entered}
        if joint.dynamics.has_cutoff:
            others["ages"] = (carried.shape[1] - 1) // joint.num_states
        batch = Batch.of(dynamics, tuple(observed), first, row[-1:].astype(jnp.int16), **others)

        def advance(packed: Array, before: Array, draw: Array) -> tuple[Forward, Array]:
            # The key is the one that a batch query has, so a new group gets the same effects.
            key = key_of(jnp.asarray(seed_key_data(0)), draw)
            params = joint.with_new_groups(key, joint.unpack(packed), batch.inputs)
            hidden = joint.hidden(params, batch)
            now = hidden.inner_step(before)
            return now, hidden.process.lumped(jnp.exp(now.log_filtered)[None])

        draws = jnp.arange(len(packed), dtype=jnp.int32)
        (increments, log_filtered, _), lumped = jax.vmap(advance)(packed, carried[:, :-1], draws)
        totals = carried[:, -1] + increments
        score = logsumexp(totals) - math.log(len(totals))
        probs = joint.space(batch.ages).summed(jnp.exp(log_filtered).mean(0))
        result = jnp.concatenate([probs, jnp.stack([score, increments.min(), lumped.mean()])])
        return jnp.column_stack([log_filtered, totals]), result

    return jax.jit(step)
