"""Giving each state the same label in every draw, and in every estimate."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.labels.symmetry import (
    Symmetry,
    only_permutes,
    permuted,
    rebased,
    state_axes,
)
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array, Values

_CHUNK = 500
_LOWER_QUARTILE = 0.32  # of |x| for a standard normal x


class Key(NamedTuple):
    """A number for each state to order them by, and its standard error from one observation."""

    value: np.ndarray
    noise: Array

    def gaps(self, occupancy: np.ndarray, order: np.ndarray) -> np.ndarray:
        """The gaps between the states in `order`, in standard errors."""
        error = (self.noise / np.sqrt(np.maximum(occupancy, 1)))[order]
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.diff(self.value[order]) / np.hypot(error[1:], error[:-1]))


def profiles(joint: Joint, draws: Values) -> np.ndarray:
    """All that draws (N, ...) say of each state alone, (N, K, F)."""
    count = len(next(iter(draws.values())))
    columns = [np.zeros((count, joint.num_states, 1))]
    for parameter in joint.parameters:
        axes = [1 + axis for axis in state_axes(parameter)]
        is_initial = parameter in joint.initial.parameters
        if parameter.transform is None or not axes or is_initial or parameter.name not in draws:
            continue
        with np.errstate(all="ignore"):
            value = np.nan_to_num(parameter.embed(draws[parameter.name]))
        value = np.moveaxis(value, axes, range(1, 1 + len(axes)))
        if parameter.against is not None:
            # The row of a state that may not stay depends on which state is its reference.
            value = np.where(parameter.against.leaving.ravel() > 0, 0, value.swapaxes(1, -1))
            value = value.swapaxes(1, -1)
        if len(axes) == 2:
            # What does not depend on the labels of the other states: staying, and all arrivals.
            stay = np.moveaxis(np.diagonal(value, axis1=1, axis2=2), -1, 1)
            value = np.stack([stay, value.sum(1) - stay], -1)
        columns.append(value.reshape(count, joint.num_states, -1))
    return np.concatenate(columns, -1)


def alignment(joint: Joint, symmetry: Symmetry, draws: Values, pivot: Values) -> np.ndarray:
    """For draws (N, ...), the orders (N, K) that match their states to those of `pivot`.

    The pivot may hold only some parameters. Given many draws, each state's centre and spread are
    then learned from them, so that the parameters which tell states apart best count most.
    """
    target = profiles(joint, {name: value[None] for name, value in pivot.items()})[0]
    profile = profiles(joint, {name: draws[name] for name in pivot})
    origin, unit = target.mean(0), _spread(profile, target)
    profile, centre = (profile - origin) / unit, (target - origin) / unit
    weight, orders = np.ones_like(centre), np.zeros(0, int)
    for turn in range(5 if len(profile) >= 100 else 2 if len(profile) >= 16 else 1):
        before = orders
        chunks = np.array_split(profile, 1 + len(profile) // _CHUNK)
        orders = np.concatenate([symmetry.cheapest(_cost(x, centre, weight)) for x in chunks])
        if np.array_equal(orders, before):
            break
        placed = np.take_along_axis(profile, orders[:, :, None], 1)
        if turn == 0:
            # A far state can shrink the gap between two others until noise swaps them. The draws
            # nearest to the pivot show each state's own spread even then.
            near = np.quantile(abs(placed[:: 1 + len(placed) // 200] - centre), 0.25, 0)
            variance = (near / _LOWER_QUARTILE) ** 2
        else:
            centre, variance = placed.mean(0), placed.var(0)
        weight = 1 / (variance + 1e-12)
    return orders


def matching(joint: Joint, symmetry: Symmetry, params: Values, pivot: Values) -> np.ndarray:
    """`alignment`, for one set of parameters."""
    return alignment(joint, symmetry, {name: x[None] for name, x in params.items()}, pivot)[0]


def in_order(joint: Joint, packed: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Packed values, with any leading axes, whose states are put in one `order`."""
    positions = joint.unpack(np.arange(packed.shape[-1])[None])
    packed = packed[..., joint.pack(permuted(joint, positions, order[None]))[0]]
    return packed if only_permutes(joint) else joint.pack(rebased(joint, joint.unpack(packed)))


def ordering_keys(joint: Joint, params: Values, order_by: str | None) -> dict[str, Key]:
    """What states can be ordered by: `order_by`, or else each column's mean and spread."""
    size = joint.num_states
    if order_by is not None:
        value = np.reshape(params[order_by], -1)
        return {order_by: Key(np.resize(value, (size, max(len(value) // size, 1)))[:, 0], 0.0)}
    keys = {}
    for channel, (mean, sd) in zip(joint.channels, state_moments(joint, params), strict=True):
        mean, sd = np.nan_to_num(mean), np.maximum(np.nan_to_num(sd), 1e-300)
        for d, column in enumerate(channel.columns[: mean.shape[1]]):
            keys[f"the mean of {column!r}"] = Key(mean[:, d], sd[:, d])
            # In counts and symbols the spread says little that the mean does not.
            if not channel.family.support.is_discrete:
                keys[f"the spread of {column!r}"] = Key(np.log(sd[:, d]), 0.5**0.5)
    return keys


def clearest(keys: dict[str, Key], occupancy: np.ndarray) -> str:
    """The first key that tells the states apart, or nearly as well as any does."""
    scores = {
        name: np.minimum(key.gaps(occupancy, np.argsort(key.value)), 3).sum()
        for name, key in keys.items()
    }
    return next(name for name, score in scores.items() if score >= 0.6 * max(scores.values()))


def sorting(symmetry: Symmetry, key: np.ndarray) -> np.ndarray:
    """The order that sorts the states by `key`, as far as symmetry allows."""
    rank = np.argsort(np.argsort(key, kind="stable"))
    return symmetry.cheapest((np.arange(len(key))[:, None] - rank)[None] ** 2.0)[0]


@compiled
def state_moments(joint: Joint, params: Values) -> list[tuple[Array, Array]]:
    """For each channel, the mean and standard deviation (K, D) of each state."""
    moments = []
    for channel in joint.channels:
        values = channel.by_state(params, joint.num_states)
        try:
            both = channel.family.typical_moments(values, channel.parameters)
        except NotImplementedError:
            first = next(iter(values.values()))
            both = first, jnp.zeros_like(first)
        mean, sd = (jnp.reshape(x, (joint.num_states, -1)) for x in both)
        moments.append((mean, sd))
    return moments


def _spread(profile: np.ndarray, target: np.ndarray) -> np.ndarray:
    """A unit for each feature: its spread over states and draws, robust to stray empty states."""
    everything = np.concatenate([profile[:: 1 + len(profile) // 200], target[None]])
    spread = np.quantile(abs(everything - target.mean(0)), 0.75, axis=(0, 1))
    spread = np.maximum(spread, target.std(0))
    return np.where(spread > 0, spread, 1)


def _cost(profile: np.ndarray, centre: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weighted squared distances [draw, position, old state]."""
    flat = profile.reshape(-1, profile.shape[-1])
    cost = np.dot(flat**2, weight.T) - np.dot(flat, 2 * (weight * centre).T)
    cost = cost + (weight * centre**2).sum(1)
    return cost.reshape(len(profile), len(centre), -1).transpose(0, 2, 1)
