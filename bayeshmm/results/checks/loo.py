"""Leave-one-out cross-validation, by Pareto-smoothed importance sampling (PSIS)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayeshmm.data import Table
from bayeshmm.data.column import show
from bayeshmm.inference.over_draws import Answer
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results import blocks
from bayeshmm.results.base import Fitted
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values

MIN_DRAWS = 25  # PSIS fits a tail of at least five


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """How well the model predicts each step or sequence when fitted to all the others.

    Attributes:
        pointwise: The log predictive density of each one that holds an observation.
        pareto_k: How far each term can be trusted: not at all above `good_k`.
        p: The effective number of parameters.
        by: "step" or "sequence".
    """

    pointwise: pd.Series
    pareto_k: pd.Series
    p: float
    good_k: float
    by: str

    @property
    def elpd(self) -> float:
        """The expected log predictive density. Higher is better."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        """Its standard error, which treats the terms as independent."""
        return standard_error(self.pointwise.to_numpy())

    @property
    def problems(self) -> list[str]:
        """What `loo` warns of."""
        bad = ~(self.pareto_k.to_numpy() <= self.good_k)
        if not bad.any():
            return []
        return [
            f"LOO is unreliable for {bad.sum():,} of {len(bad):,} {self.by}s (Pareto k above "
            f"{self.good_k:.2f}; the first is {show(self.pareto_k.index[bad][0])}): each sways "
            "the fit too much, so the score is likely too high. Score held-out data instead."
        ]

    def __repr__(self) -> str:
        title = (
            f"LOO over {len(self.pointwise):,} {self.by}s: elpd {self.elpd:.2f} "
            f"(standard error {self.se:.2f}), effective parameters {self.p:.1f}"
        )
        return "\n".join([title, *(f"Problem: {problem}" for problem in self.problems)])


def standard_error(terms: np.ndarray) -> float:
    """Of the sum of independent terms."""
    defined = len(terms) > 1 and np.isfinite(terms).all()
    return math.sqrt(len(terms) * terms.var(ddof=1)) if defined else math.nan


def written_out(fit: Fitted, query: str) -> Fitted:
    """The fit, with each sequence of its data there as often as its weight."""
    if fit.table is None or fit.table.weights is None:
        return fit
    return replace(fit, table=fit.table.repeated(query))


def has_lags(fit: Fitted) -> bool:
    return any(channel.earlier_rows for channel in fit.joint.channels)


def units(fit: Fitted, by: str) -> tuple[np.ndarray, pd.Index]:
    """The steps or sequences that hold an observation, as positions and as the user's labels."""
    if by not in ("step", "sequence"):
        raise ValueError(f"LOO goes by 'step' or by 'sequence', got {by!r}.")
    table, batch = fit.prepare(None)
    observed = fit.joint.observed_steps(batch)[: table.num_steps]
    if by == "sequence":
        if len(table.names) < 2:
            raise ValueError("Leaving out a sequence needs at least two, and the data have one.")
        kept = np.flatnonzero(_by_sequence(table, fit.joint.recorded_steps(batch)))
        return kept, pd.Index(table.names, name="sequence", tupleize_cols=False)[kept]
    if has_lags(fit):
        raise ValueError(
            "A model with lags has no step-wise LOO, because a step that is left out is also a "
            "lag of later ones. Go by 'sequence', or score held-out data with score(given=...)."
        )
    rows = observed[table.steps]
    return table.steps[rows], table.index[rows]


def terms(fit: Fitted, by: str, kept: np.ndarray) -> Iterator[np.ndarray]:
    """The log density of each of the `units` given all the others, for blocks of draws."""
    table, batch = fit.prepare(None)
    for block in blocks.in_blocks(_given_rest if by == "step" else _steps, fit, batch, fit.flat):
        yield (block if by == "step" else _by_sequence(table, block))[:, kept]


@double
def loo(fit: Fitted, by: str = "step") -> Loo:
    """PSIS-LOO, keeping of each term only the draws in the tail that PSIS smooths."""
    fit = written_out(fit, "LOO")
    kept, labels = units(fit, by)
    count = len(fit.flat)
    if count < MIN_DRAWS:
        raise ValueError(f"LOO needs at least {MIN_DRAWS} draws, got {count}. Raise num_samples.")
    r_eff = _relative_efficiency(fit)
    size = min(math.ceil(3 * math.sqrt(count / r_eff)) + 1, count - 1)
    remedy = "Go by 'sequence', or score held-out data with score(given=...)."
    blocks.require_room("LOO", remedy, **{"tail draws": size, f"{by}s": len(kept)})
    tail = np.empty((0, len(kept)))
    fitted = others = np.full(len(kept), -np.inf)
    for block in terms(fit, by, kept):
        fitted = np.logaddexp(fitted, logsumexp(block, 0))
        tail = np.concatenate([tail, block])
        if len(tail) > size:
            tail.partition(size, axis=0)
            others, tail = np.logaddexp(others, logsumexp(-tail[size:], 0)), tail[:size]
    # Draws outside the tail count only through their total weight, so they can be made equal.
    typical = math.log(count - size) - others
    elpd, pareto_k = np.transpose(
        [_psis(*unit, count, r_eff) for unit in zip(tail.T, typical, strict=True)]
    )
    return Loo(
        pd.Series(elpd, labels, name="elpd"),
        pd.Series(pareto_k, labels, name="pareto_k"),
        float((fitted - math.log(count) - elpd).sum()),
        min(1 - 1 / math.log10(count), 0.7),
        by,
    )


def _relative_efficiency(fit: Fitted) -> float:
    """ArviZ's r_eff: the parameters' mean effective sample size, as a share of the draws."""
    from arviz_stats.base import array_stats

    if fit.packed.shape[0] == 1 or fit.packed.shape[1] < 4:
        return 1.0
    varying = {p.name: np.full(p.shape, p.varies().any()) for p in fit.joint.parameters}
    draws = np.moveaxis(fit.packed[..., fit.joint.pack(varying)], 2, 0)
    return float(array_stats.ess(draws, method="mean").mean()) / len(fit.flat)


def _psis(tail: np.ndarray, typical: float, count: int, r_eff: float) -> tuple[float, float]:
    """The LOO term and Pareto k of log-likelihoods that are `typical` but for their `tail`."""
    from arviz_stats.base import array_stats

    values = np.append(tail, np.full(count - len(tail), typical))
    lowest = np.sort(tail)
    if lowest[4] - lowest[0] <= 1e-12 * abs(lowest[0]):
        # No tail to fit: the term barely varies, or else a stuck chain repeats its worst draw.
        pareto_k = 0.0 if typical - lowest[0] < 1 else math.inf
        return math.log(count) - np.logaddexp.reduce(-values), pareto_k
    with np.errstate(all="ignore"):
        log_weights, pareto_k = array_stats.psislw(values, r_eff=r_eff)
    top = (log_weights + values).max()
    return top + math.log(np.exp(log_weights + values - top).sum()), float(pareto_k)


def _by_sequence(table: Table, by_step: np.ndarray) -> np.ndarray:
    return np.add.reduceat(by_step[..., : table.num_steps], table.starts, axis=-1)


def _steps(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    return Answer(each=joint.hidden(params, batch).log_increments())


def _given_rest(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    """log p(y_t | all other y, all known states)."""
    unobserved = replace(joint, channels=()).hidden(params, replace(batch, observed=()))
    return Answer(each=joint.hidden(params, batch).given_rest(unobserved))
