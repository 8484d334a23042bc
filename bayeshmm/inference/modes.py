"""Normal approximations at the posterior's modes: where chains start, and how NUTS is scaled."""

from typing import NamedTuple

import numpy as np

from bayeshmm.inference import ascent, relabel
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.symmetry import Symmetry
from bayeshmm.inference.workers import Tick
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint

# A mode with less than this share of the largest one's mass gets no chain.
_REAL_MASS = 0.02
# Coordinates are unit-free and have proper priors, so no direction is wider than about this.
_WIDEST = 3.0


class Mode(NamedTuple):
    """A mode in free coordinates, with a root of the covariance there."""

    packed: np.ndarray
    free: np.ndarray
    root: np.ndarray
    log_mass: float


def approximate(joint: Joint, batch: Batch, optimum: Optimum, tick: Tick) -> Mode:
    """Laplace's approximation at the mode nearest to `optimum`."""
    surface = ascent.Surface(joint, batch, True, tick)
    top, free = surface.climb(ascent.unconstrain(joint, optimum.packed), 200, 1e-2)
    eigenvalues, vectors = np.linalg.eigh(surface.curvature(free)[0])
    sd = np.maximum(abs(eigenvalues), _WIDEST**-2) ** -0.5
    return Mode(top.packed, free, vectors * sd, top.objective + np.log(sd).sum())


def with_real_mass(joint: Joint, symmetry: Symmetry, modes: list[Mode]) -> list[Mode]:
    """The distinct modes that hold real mass, largest first."""
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    kept = modes[:1]

    def repeats(mode: Mode, other: Mode) -> bool:
        params, pivot = joint.unpack(mode.packed), joint.unpack(other.packed)
        packed = relabel.in_order(
            joint, mode.packed, relabel.matching(joint, symmetry, params, pivot)
        )
        gap = np.linalg.solve(other.root, ascent.unconstrain(joint, packed) - other.free)
        return bool(np.linalg.norm(gap) < 2)

    for mode in modes[1:]:
        heavy = mode.log_mass > modes[0].log_mass + np.log(_REAL_MASS)
        if heavy and not any(repeats(mode, other) for other in kept):
            kept.append(mode)
    return kept
