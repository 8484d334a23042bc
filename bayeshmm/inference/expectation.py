"""The E step of EM and variational Bayes: expected sufficient statistics, summed over time."""

from typing import NamedTuple

import jax.numpy as jnp

from bayeshmm.inference.windows import seams
from bayeshmm.kernels.trellis import Trellis
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.pytree import Array, Values
from bayeshmm.model.states import Expected


class Totals(NamedTuple):
    """Sums over the real steps, so those of windows add up."""

    statistics: list  # for each part, or None if it has no conjugate prior
    occupancy: Array
    log_likelihood: Array


def totals_of(joint: Joint, batch: Batch, params: Values, states: Expected, terms: Array) -> Totals:
    """The totals for given `states`, and each step's term of the log-likelihood."""
    parts = zip(joint.parts, batch.inputs, strict=True)
    statistics = [part.conjugate and part.statistics(params, x, states) for part, x in parts]
    # Each step is either the first of its sequence or the end of a move.
    starts = joint.initial.statistics(params, batch.inputs[1], states)
    return Totals(statistics, starts + states.moves().sum(0), jnp.where(batch.real, terms, 0).sum())


def expect(
    joint: Joint, batch: Batch, params: Values, trellis: Trellis, edges: Array = None
) -> tuple[Totals, Array]:
    """The totals over the paths of `trellis`; and for a window, its seams."""
    states, passes = joint.expect(trellis, batch.real)
    totals = totals_of(joint, batch, params, states, passes.log_increments)
    return totals, seams(trellis, edges, passes.filtered, passes.smoothed)
