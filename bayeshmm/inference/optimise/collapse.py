"""States that close in on one value, where the likelihood has no bound."""

import numpy as np

from bayeshmm.inference.optimise.optimum import Optimum
from bayeshmm.inference.optimise.problem import decode
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint

# Spreads, as shares of a typical one. Rounding can stop a climb well short of the first.
_COLLAPSED, _SUSPECT = 1e-6, 1e-3
_REPEATED = 0.9  # the share of a state's steps


def collapse(joint: Joint, batch: Batch, optimum: Optimum) -> str | None:
    """Words for a state whose spread is heading to zero, where the likelihood has no bound."""
    params = joint.unpack(optimum.packed)
    for channel, observed in joint.with_data(batch):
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
        is_collapsed = (spread < _COLLAPSED) | spike
        if not (joint.uses_prior or is_collapsed.any()) and (spread < _SUSPECT).any():
            repeats = on_repeated_value(joint, batch, optimum.packed)
            is_collapsed = (spread < _SUSPECT) & repeats[:, None]
        if is_collapsed.any():
            state, column = np.argwhere(is_collapsed)[0]
            return (
                f"the spread of state {joint.states[state]!r} in column "
                f"{channel.columns[column]!r} collapses to zero"
            )
    return None


def on_repeated_value(joint: Joint, batch: Batch, packed: np.ndarray) -> np.ndarray:
    """Whether nearly all of each state's steps have one value, in any column that is not counts."""
    path, found = decode(joint, batch, packed)[0], np.zeros(joint.num_states, bool)
    for channel, observed in joint.with_data(batch):
        if channel.family.support.is_discrete:
            continue
        observed = observed.get("inner", observed)
        columns = (observed[name].reshape(len(path), -1).T for name in ("y", "seen"))
        for y, seen in zip(*columns, strict=True):
            for state in np.unique(path[seen]):
                own = y[seen & (path == state)]
                found[state] |= (own == np.median(own)).mean() >= _REPEATED
    return found
