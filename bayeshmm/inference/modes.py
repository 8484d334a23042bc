"""Normal approximations at the posterior's modes: where chains start, and how NUTS is scaled."""

from typing import NamedTuple

import jax
import numpy as np

from bayeshmm.inference import ascent, relabel
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.symmetry import Symmetry
from bayeshmm.inference.workers import Tick
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.pytree import Array, Values

# A mode with less than this share of the largest one's mass gets no chain.
_REAL_MASS = 0.02
# Coordinates are unit-free and have proper priors, so no direction is wider than about this.
_WIDEST = 3.0


class Mode(NamedTuple):
    """A mode in free coordinates, with a root of the covariance there.

    The coordinates are those of `joint.anchored(anchors)`.
    """

    packed: np.ndarray
    free: np.ndarray
    root: np.ndarray
    log_mass: float
    anchors: Values


def approximate(joint: Joint, batch: Batch, optimum: Optimum, tick: Tick) -> Mode:
    """Laplace's approximation at the mode nearest to `optimum`."""
    packed = optimum.packed
    # The groups' likelihoods are approximated again once the first climb has moved them.
    for _ in range(2 if joint.pooled else 1):
        anchors = _anchors(joint, batch, packed)
        anchored = joint.anchored(anchors)
        surface = ascent.Surface(anchored, batch, True, tick)
        top, free = surface.climb(ascent.unconstrain(anchored, packed), 200, 1e-2)
        packed = top.packed
    eigenvalues, vectors = np.linalg.eigh(surface.curvature(free)[0])
    sd = np.maximum(abs(eigenvalues), _WIDEST**-2) ** -0.5
    return Mode(top.packed, free, vectors * sd, top.objective + np.log(sd).sum(), anchors)


def with_real_mass(joint: Joint, symmetry: Symmetry, modes: list[Mode]) -> list[Mode]:
    """The distinct modes that hold real mass, largest first."""
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    kept = modes[:1]

    def repeats(mode: Mode, other: Mode) -> bool:
        params, pivot = joint.unpack(mode.packed), joint.unpack(other.packed)
        packed = relabel.in_order(
            joint, mode.packed, relabel.matching(joint, symmetry, params, pivot)
        )
        free = ascent.unconstrain(joint.anchored(other.anchors), packed)
        gap = np.linalg.solve(other.root, free - other.free)
        return bool(np.linalg.norm(gap) < 2)

    for mode in modes[1:]:
        heavy = mode.log_mass > modes[0].log_mass + np.log(_REAL_MASS)
        if heavy and not any(repeats(mode, other) for other in kept):
            kept.append(mode)
    return kept


def _anchors(joint: Joint, batch: Batch, packed: np.ndarray, step: float = 1e-3) -> Values:
    """A normal approximation of each group's likelihood, for each pooled parameter."""
    if not joint.pooled:
        return {}
    surface, free = ascent.Surface(joint, batch, True), ascent.unconstrain(joint, packed)
    names = np.repeat(list(joint.start), [parameter.size for parameter in joint.parameters])
    gradient, curvature, slopes = surface.at(free).gradient, np.zeros(len(free)), {}
    for p in (p for p in joint.pooled if p.size):
        own = np.flatnonzero(names == p.name)
        # Groups are independent given the rest, so one difference serves them all.
        for entry in own.reshape(len(p.groups), -1).T:
            move = step * np.isin(np.arange(len(free)), entry)
            change = surface.at(free - move).gradient - surface.at(free + move).gradient
            curvature[entry] = change[entry] / (2 * step)
        slopes[p.name] = np.nan_to_num([gradient[own], curvature[own]], posinf=0, neginf=0)
    return jax.device_get(_anchors_from(joint, packed, slopes))


@jax.jit
def _anchors_from(joint: Joint, packed: Array, slopes: Values) -> Values:
    params = joint.unpack(packed)
    return {p.name: p.anchor_at(params, *slopes[p.name]) for p in joint.pooled if p.size}
