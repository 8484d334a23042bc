"""The ways of renaming states that leave a model unchanged."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import STATE_DIMS, Parameter
from bayeshmm.support.pytree import Values

MAX_REARRANGEMENTS = 200


@dataclass(frozen=True)
class Symmetry:
    """Renamings under which the priors, mask, fixed values and known states stay as they are.

    A renaming `order` puts the old state `order[k]` in position k.

    Attributes:
        blocks: Sets of states that can be swapped at will.
        rearrangements: Renamings that move whole blocks, such as the rotations of a ring.
    """

    blocks: list[np.ndarray]
    rearrangements: list[np.ndarray]

    @classmethod
    def of(cls, joint: Joint, batch: Batch) -> "Symmetry":
        size = joint.num_states
        colours = _colours(joint, batch)

        def keeps(order: np.ndarray) -> bool:
            return bool(
                (colours[np.ix_(order, order)] == colours[: len(order), : len(order)]).all()
            )

        # Most models treat all states alike, and then a swap and a rotation prove it.
        if keeps(swap(size, 0, size - 1)) and keeps(np.roll(np.arange(size), 1)):
            return cls([np.arange(size)], [np.arange(size)])
        leader = np.arange(size)
        for j in range(size):
            leaders = (i for i in range(j) if leader[i] == i and keeps(swap(size, i, j)))
            leader[j] = next(leaders, j)

        def extend(order: list[int]) -> Iterator[np.ndarray]:
            if len(order) == size:
                yield np.array(order)
            # Within a block only the next unused state is tried, since the rest are equivalent.
            unused = np.setdiff1d(np.arange(size), order)
            for j in unused[np.unique(leader[unused], return_index=True)[1]]:
                if keeps(np.array([*order, j])):
                    yield from extend([*order, j])

        blocks = [np.flatnonzero(leader == i) for i in np.unique(leader)]
        if size > 100:
            return cls(blocks, [np.arange(size)])
        return cls(blocks, list(itertools.islice(extend([]), MAX_REARRANGEMENTS)))

    @property
    def is_full(self) -> bool:
        return len(self.blocks) == 1

    @property
    def is_trivial(self) -> bool:
        return len(self.rearrangements) == 1 and all(len(block) == 1 for block in self.blocks)

    def cheapest(self, cost: np.ndarray) -> np.ndarray:
        """The renamings (N, K) with the least total `cost[n, position, old state]`."""
        count, size = cost.shape[:2]
        best, least = np.tile(np.arange(size), (count, 1)), np.full(count, np.inf)
        for rearrangement in self.rearrangements:
            orders = np.empty_like(best)
            for block in self.blocks:
                old = rearrangement[block]
                orders[:, block] = old[_assign(cost[:, block[:, None], old])]
            total = np.take_along_axis(cost, orders[:, :, None], 2).sum((1, 2))
            best[total < least], least = orders[total < least], np.minimum(total, least)
        return best


def state_axes(parameter: Parameter) -> list[int]:
    return [axis for axis, dim in enumerate(parameter.dims) if dim in STATE_DIMS]


def told_apart(joint: Joint) -> Values:
    """Typical values of the free emission parameters whose priors differ by state."""
    parameters = [p for channel in joint.channels for p in channel.parameters]
    return {
        p.name: p.start for p in parameters if p.size and state_axes(p) and np.ptp(p.start, 0).any()
    }


def only_permutes(joint: Joint) -> bool:
    """Whether renaming states just moves numbers about.

    It does more to log-odds against anything but staying, since the reference changes.
    """
    return not any(p.against is not None and p.against.leaving.any() for p in joint.parameters)


def require_orderable(joint: Joint, order_by: str | None) -> None:
    """Raise ValueError if pooled transitions single out a state that `order_by` should place."""
    if order_by is None or not joint.dynamics.pooled:
        return
    possible = joint.dynamics.possible
    for state in np.flatnonzero((possible.sum(1) > 2) & ~np.diagonal(possible)):
        reference, *others = np.flatnonzero(possible[state]).tolist()
        orders = (swap(len(possible), reference, other) for other in others)
        if any((possible[np.ix_(order, order)] == possible).all() for order in orders):
            raise ValueError(
                f"order_by cannot place the state {joint.states[reference]!r}: the groups' effects "
                f"on the moves from {joint.states[state]!r}, which may not stay, are measured "
                "against the move there. Leave order_by out and give each state a prior of its "
                "own, or allow staying."
            )


def renamed(joint: Joint, draws: Values, orders: np.ndarray) -> Values:
    """Draws (N, ...) with the states of each in its own order (N, K)."""
    return rebased(joint, permuted(joint, draws, orders))


def rebased(joint: Joint, draws: Values) -> Values:
    """`permuted` values, with log-odds against the reference moves again."""
    return draws | {p.name: p.rebased(draws[p.name]) for p in joint.parameters}


def permuted(joint: Joint, draws: Values, orders: np.ndarray) -> Values:
    """Any arrays (N, ...) shaped like the parameters, with their axes of states in these orders."""
    draws = dict(draws)
    for parameter in joint.parameters:
        for axis in state_axes(parameter):
            others = [1 + other for other in range(len(parameter.dims)) if other != axis]
            index = np.expand_dims(orders, others)
            draws[parameter.name] = np.take_along_axis(draws[parameter.name], index, 1 + axis)
    return draws


def swap(size: int, i: int, j: int) -> np.ndarray:
    """The order that exchanges two states."""
    order = np.arange(size)
    order[[i, j]] = j, i
    return order


def _colours(joint: Joint, batch: Batch) -> np.ndarray:
    """Numbers (K, K, F) for each pair of states, equal where the model treats the pairs alike."""
    size = joint.num_states
    labelled = np.bincount(batch.known[batch.known >= 0], minlength=size) > 0
    layers = [np.diag(1.0 + labelled * np.arange(1, size + 1))[..., None]]
    if batch.among is not None:
        layers.append(
            np.diag(np.unique(batch.among.T, axis=0, return_inverse=True)[1].ravel())[..., None]
        )
    for component in joint.components:
        for parameter, array in component.constants():
            axes = state_axes(parameter)
            array = np.moveaxis(array, axes, range(len(axes)))
            if len(axes) == 2:
                layers.append(array.reshape(size, size, -1))
            elif axes:
                kinds: dict[bytes, int] = {}
                codes = [kinds.setdefault((row + 0.0).tobytes(), len(kinds)) for row in array]
                layers.append(np.diag(codes)[..., None])
    return np.concatenate(layers, -1)


def _assign(cost: np.ndarray) -> np.ndarray:
    """The cheapest assignment for each (K, K) matrix; mostly just each row's own minimum."""
    orders = cost.argmin(2)
    clashes = np.flatnonzero((np.sort(orders, 1) != np.arange(cost.shape[1])).any(1))
    if len(clashes):
        from scipy.optimize import linear_sum_assignment

        orders[clashes] = [linear_sum_assignment(cost[n])[1] for n in clashes]
    return orders
