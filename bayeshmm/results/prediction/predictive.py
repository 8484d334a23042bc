"""The distribution of each row, given the rows before it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import constraints

from bayeshmm.inference.over_draws import EFFECTS, Answer, over_draws
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results.base import Fitted, Prepared
from bayeshmm.results.labels import interval_names
from bayeshmm.results.prediction.mixtures import Mixtures, padded_steps
from bayeshmm.results.printing import Printed, Section
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values

_MOST_WEIGHTS = 20_000_000  # draws x rows x states that are held at one time

# The positions of some rows, and their mixtures; or where all would not fit, a way to make those.
type Part = tuple[np.ndarray, Mixtures | Callable[[], Mixtures]]


@dataclass(frozen=True, eq=False, repr=False)
class Predictive(Printed):
    """The result of `predictive`, with no simulation error.

    Frames have a row for each row of the data, and a column for each numeric column. A row that
    lacks its lags or covariates is NaN. Symbols have no mean or quantile, and are in `probs`.
    """

    index: pd.Index
    parts: list[Part]

    @cached_property
    def mean(self) -> pd.DataFrame:
        """The fitted values. For angles, the mean direction."""
        return self._frame(lambda mixtures, rows: mixtures.mean)

    @cached_property
    def sd(self) -> pd.DataFrame:
        """The standard deviation; inf where the tails are too heavy to have one."""
        return self._frame(lambda mixtures, rows: mixtures.sd)

    def quantile(self, q: float) -> pd.DataFrame:
        """The least value that each row stays at or below with probability `q`."""
        if np.ndim(q) or not 0 < q < 1:
            raise ValueError(f"q must be one number between 0 and 1, got {q!r}.")
        return self._frame(lambda mixtures, rows: mixtures.quantile(float(q)))

    def cdf(self, y: Any) -> pd.DataFrame:
        """P(Y <= y), for one number, a value for each row, or a frame or dict by column."""

        def at(mixtures: Mixtures, rows: np.ndarray) -> np.ndarray:
            names, is_keyed = list(mixtures.families), isinstance(y, Mapping | pd.DataFrame)
            if is_keyed and (absent := [name for name in names if name not in y]):
                raise ValueError(f"y needs the columns {names}, and lacks {absent}.")
            if not is_keyed and np.ndim(y) == 2:
                return mixtures.cdf(self._by_row(np.asarray(y), (len(names),))[rows])
            values = [self._by_row(y[name] if is_keyed else y)[rows] for name in names]
            return mixtures.cdf(np.reshape(values, (len(names), len(rows))).T)

        return self._frame(at)

    @cached_property
    def probs(self) -> pd.DataFrame:
        """The probability of each symbol, under (column, symbol). Columns of 0 and 1 count too."""
        frames = []
        for rows, mixtures in self._mixtures():
            each = dict(mixtures.probs)
            for i, (name, family) in enumerate(mixtures.families.items()):
                if family.support is constraints.boolean:
                    each[name] = (0, 1), np.stack([1 - mixtures.mean[:, i], mixtures.mean[:, i]], 1)
            own = {
                (c, s): p[:, i] for c, (symbols, p) in each.items() for i, s in enumerate(symbols)
            }
            frames.append(pd.DataFrame(own, rows))
        return pd.concat(frames).sort_index().set_axis(self.index)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each numeric column's mean, sd and central interval, and then the symbols' chances."""
        ends = {name: self.quantile(q) for q, name in zip(*interval_names(prob), strict=True)}
        each = {"mean": self.mean, "sd": self.sd} | ends
        numbers = {(c, name): frame[c] for c in self.mean for name, frame in each.items()}
        return pd.DataFrame(
            {k: x.to_numpy() for k, x in [*numbers.items(), *self.probs.items()]}, self.index
        )

    def _sections(self) -> list[Section]:
        return ["Each row, given the rows before it", self.summary()]

    def _mixtures(self) -> Iterator[tuple[np.ndarray, Mixtures]]:
        for rows, part in self.parts:
            yield rows, part if isinstance(part, Mixtures) else part()

    def _frame(self, function: Callable[[Mixtures, np.ndarray], np.ndarray]) -> pd.DataFrame:
        frames = [
            pd.DataFrame(function(mixtures, rows), rows, list(mixtures.families))
            for rows, mixtures in self._mixtures()
        ]
        return pd.concat(frames).sort_index().set_axis(self.index)

    def _by_row(self, y: Any, width: tuple[int, ...] = ()) -> np.ndarray:
        if isinstance(y, pd.Series) and not y.index.equals(self.index):
            if not (y.index.is_unique and self.index.isin(y.index).all()):
                raise ValueError("The index of y must hold each of the data's rows once.")
            y = y.reindex(self.index)
        if np.shape(y) not in ((), (len(self.index), *width)):
            raise ValueError(
                f"y needs a value for each of {len(self.index):,} rows, got {np.shape(y)}."
            )
        return np.broadcast_to(np.asarray(y, float), (len(self.index), *width))


@double
def predictive(fit: Fitted, data: Any = None, given: Any = None) -> Predictive:
    """Each row's distribution given the rows before it, averaged over the draws.

    It gives fitted values, value at risk and the probability of a choice. A row's known state is
    taken as given.
    """
    prepared = fit.prepare(data, given)
    steps = prepared.table.steps
    return Predictive(
        prepared.table.index.copy(), parts_of(fit, prepared, steps, np.arange(len(steps)))
    )


def parts_of(
    fit: Fitted, prepared: Prepared, steps: np.ndarray, rows: np.ndarray, is_checked: bool = True
) -> list[Part]:
    """The mixtures at these steps, for a result in which they are these rows.

    Args:
        is_checked: Whether to refuse data that the fit cannot produce.
    """
    is_new = len(fit.flat) == 1 and fit.joint.new_groups(prepared.batch.inputs)
    packed = fit.flat.repeat(EFFECTS if is_new else 1, 0)
    width = fit.joint.num_histories
    size = 1 << max(_MOST_WEIGHTS // (len(packed) * width), 16).bit_length() - 1
    parts: list[Part] = []
    for begin in range(0, len(steps), size):
        make = partial(_mixtures, fit, prepared, packed, steps[begin : begin + size], is_checked)
        parts.append((rows[begin : begin + size], make() if begin == 0 else make))
    return parts


@double
def _mixtures(
    fit: Fitted, prepared: Prepared, packed: np.ndarray, steps: np.ndarray, is_checked: bool
) -> Mixtures:
    weights, totals = over_draws(
        _weights, fit.joint, prepared.batch, packed, padded_steps(steps), 0
    ).each
    if is_checked:
        fit.require_possible(prepared, totals[: len(fit.flat)])
    return Mixtures.of(fit, prepared, steps, (packed, weights))


def _weights(joint: Joint, batch: Batch, params: Values, key: Array, steps: Array) -> Answer:
    weights, log_increments = joint.one_step(params, batch)
    return Answer(each=(weights[steps], log_increments.sum()))
