"""Pseudo-residuals: where each observation fell in its one-step-ahead distribution."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeshmm.inference.over_draws import Answer
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results.base import Fitted
from bayeshmm.results.columns import by_column
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import seed_key_data

_EDGE = 2.0**-53  # the gap between 1 and the float below it


@double
def residuals(
    fit: Fitted, data: Any = None, *, given: Any = None, kind: str = "normal", seed: int = 0
) -> pd.DataFrame:
    """One-step-ahead pseudo-residuals, a column for each observed column, NaN where missing.

    Each is P(Y_t <= y_t | earlier rows of its sequence), averaged over the draws, and for discrete
    data a random point between that and P(Y_t < y_t). Under the true model they are independent
    over time and uniform. A row's known state is taken as given.

    Args:
        kind: "normal" for their standard normal quantiles, which end at -8.2 and 8.2, or "uniform".
    """
    if kind not in ("normal", "uniform"):
        raise ValueError(f"kind must be 'normal' or 'uniform', got {kind!r}.")
    random = np.random.default_rng(seed_key_data(seed))
    prepared = table, batch = fit.prepare(data, given)
    answer = fit.ask(_bounds, batch)
    fit.require_possible(prepared, answer.each)
    uniform = [
        np.where(observed["seen"], below + random.random(below.shape) * (upto - below), np.nan)
        for (below, upto), observed in zip(answer.mean, batch.observed, strict=True)
    ]
    columns = by_column(fit.joint, uniform)
    values = np.clip(np.column_stack(list(columns.values()))[: table.num_steps], 0, 1)
    if kind == "normal":
        values = ndtri(np.clip(values, _EDGE, 1 - _EDGE))
    return table.to_frame(values, pd.Index(list(columns), tupleize_cols=False))


def _bounds(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    weights, log_increments = joint.one_step(params, batch)
    about = joint.num_states, joint.histories
    bounds = []
    for channel, observed in joint.with_data(batch):
        both = channel.over_steps(channel.family.cdf_bounds, params, observed, *about)
        bounds.append([jnp.einsum("tk,tk...->t...", weights, bound) for bound in both])
    return Answer(bounds, each=log_increments.sum())
