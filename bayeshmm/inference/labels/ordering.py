"""The order in which a fit reports its states."""

import itertools
from typing import NamedTuple

import numpy as np

from bayeshmm.inference.labels import relabel
from bayeshmm.inference.labels.symmetry import Symmetry
from bayeshmm.model.joint import Joint
from bayeshmm.model.specification import Specification


class Labelled(NamedTuple):
    """How the states of a fit came out.

    Attributes:
        occupancy: The expected number of steps in each state.
        ordered_by: Words for the key that ordered the states, if any did.
        overlapping: Pairs of states that this key does not tell apart.
    """

    occupancy: np.ndarray
    ordered_by: str | None = None
    overlapping: tuple[tuple[int, int], ...] = ()


def order_states(
    model: Specification, joint: Joint, symmetry: Symmetry, draws: np.ndarray, occupancy: np.ndarray
) -> tuple[np.ndarray, Labelled]:
    """One order of the states for all aligned draws (N, packed)."""
    if symmetry.is_trivial:
        return np.arange(joint.num_states), Labelled(occupancy)

    def keys_at(packed: np.ndarray) -> dict[str, relabel.Key]:
        return relabel.ordering_keys(joint, joint.unpack(packed), model.order_by)

    keys = keys_at(joint.average(draws))
    name = relabel.clearest(keys, occupancy)
    order = relabel.sorting(symmetry, keys[name].value)
    overlapping = []
    if model.has_names:
        some = np.array([keys_at(x)[name].value[order] for x in draws[:: 1 + len(draws) // 200]])
        for block in symmetry.blocks:
            for pair in itertools.pairwise(block.tolist()):
                if len(draws) > 1:
                    unclear = (some[:, pair[0]] >= some[:, pair[1]]).mean() > 0.05
                else:
                    unclear = keys[name].gaps(occupancy, order[list(pair)])[0] < 1.645
                if unclear:
                    overlapping.append(pair)
    return order, Labelled(occupancy[order], name, tuple(overlapping))
