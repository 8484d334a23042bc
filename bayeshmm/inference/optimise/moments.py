"""Rough estimates from the moments of each state's steps, where a gradient climb can begin."""

import numpy as np

from bayeshmm.inference.optimise import ascent
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.family import Observed
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Values

_FEWEST = 3  # values


def matched(joint: Joint, batch: Batch, path: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """The free coordinates of `packed`, with those that have rough estimates on `path` at them."""
    params = joint.unpack(packed)
    rough = joint.dynamics.matched(params, _move_counts(batch, path, joint.num_states))
    for channel, observed in joint.with_data(batch):
        rough |= _of_channel(channel, params, observed, path, joint.num_states)
    before, after = ascent.unconstrain(joint, np.array([packed, joint.pack(params | rough)]))
    is_rough = [p.name in rough for p in joint.parameters for _ in range(p.size)]
    # An estimate outside a parameter's bounds has no coordinate.
    return np.where(is_rough & np.isfinite(after), after, before)


def _move_counts(batch: Batch, path: np.ndarray, size: int) -> np.ndarray:
    counted = ~batch.first[1:] & (path[:-1] >= 0) & (path[1:] >= 0)
    moves = (size * path[:-1].astype(int) + path[1:])[counted]
    return np.bincount(moves, minlength=size**2).reshape(size, size)


def _of_channel(
    channel: Channel, params: Values, observed: Observed, path: np.ndarray, size: int
) -> Values:
    if channel.family.support.event_dim or "y" not in observed:
        return {}
    y, seen = (np.reshape(observed[key], (len(path), -1)) for key in ("y", "seen"))
    shape = size, *np.shape(observed["y"])[1:]
    own = {name: x for name, x in channel.own(params).items() if x.shape == shape}
    rough: Values = {}
    for state, column in np.ndindex(size, y.shape[1]):
        values = y[(path == state) & seen[:, column], column]
        if len(values) < _FEWEST or not np.ptp(values):
            continue
        for name, value in channel.family.matched(values).items():
            if name in own:
                rough[name] = rough.get(name, own[name]).copy()
                rough[name].reshape(size, -1)[state, column] = value
    return channel.prefixed(rough)
