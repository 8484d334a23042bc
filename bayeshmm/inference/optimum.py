"""Where a climb ends, and whether that is a proper optimum."""

from typing import NamedTuple

import numpy as np

from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.spaces import Simplex


class Optimum(NamedTuple):
    """Packed parameters with their fit. `objective` is -inf if the climb broke down there."""

    packed: np.ndarray
    objective: float
    log_likelihood: float
    occupancy: np.ndarray  # the expected number of steps in each state
    converged: bool = False
    iterations: int = 0


def begin_at(packed: np.ndarray) -> Optimum:
    """A start, whose fit is not yet known."""
    return Optimum(packed, np.nan, np.nan, np.zeros(0))


def best_first(ends: list[Optimum]) -> list[Optimum]:
    return sorted(ends, key=lambda end: -end.objective)


def probabilities(joint: Joint) -> np.ndarray:
    """Which packed entries are free cells of probability vectors."""
    return joint.pack({p.name: p.varies() & isinstance(p.space, Simplex) for p in joint.parameters})


def collapse(joint: Joint, batch: Batch, optimum: Optimum) -> str | None:
    """Words for a state whose spread is heading to zero, where the likelihood has no bound."""
    params = joint.unpack(optimum.packed)
    for channel, observed in zip(joint.channels, batch.inputs[2:], strict=True):
        if channel.conjugate is not None and joint.uses_prior:
            continue
        free = {p.name for p in channel.parameters if p.size}
        values = {k: v for k, v in channel.own(params).items() if channel.prefix + k in free}
        with np.errstate(all="ignore"):
            spread = channel.family.relative_spread(values, observed)
        if spread is None:
            continue
        shape = (joint.num_states, len(channel.columns))
        spread = np.broadcast_to(np.reshape(np.nan_to_num(spread), (-1, shape[1])), shape)
        # A tight state around a handful of points is a spike of the same kind.
        spike = (optimum.occupancy[:, None] < 4 + shape[1]) & (spread < 0.02 * spread.max(0))
        for state, column in np.argwhere((spread < 1e-6) | spike)[:1]:
            return (
                f"the spread of state {joint.states[state]!r} in column "
                f"{channel.columns[column]!r} collapses to zero"
            )
    return None
