"""Where a climb ends."""

from typing import NamedTuple

import numpy as np

from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.transforms import Simplex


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
    return joint.pack(
        {p.name: p.varies() & isinstance(p.transform, Simplex) for p in joint.parameters}
    )
