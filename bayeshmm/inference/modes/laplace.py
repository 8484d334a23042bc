"""Normal approximations at the posterior's modes: where chains start, and how NUTS is scaled."""

from typing import NamedTuple

import jax
import numpy as np

from bayeshmm.inference.labels import relabel
from bayeshmm.inference.labels.symmetry import Symmetry
from bayeshmm.inference.optimise import ascent
from bayeshmm.inference.optimise.optimum import Optimum
from bayeshmm.inference.optimise.problem import decode
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.inference.search.starts import renamed_to_match
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.workers import Tick

# A mode with less than this share of the largest one's mass gets no chain.
REAL_MASS = 0.001
# Coordinates are unit-free and have proper priors, so no direction is wider than about this.
_WIDEST = 3.0
_MANY = 200  # free parameters
_FEW_STEPS = 0.15  # as a share of a state


class Mode(NamedTuple):
    """A mode in free coordinates, with a root of the covariance there.

    The coordinates are those of `joint.anchored(anchors)`.
    """

    packed: np.ndarray
    point: np.ndarray
    root: np.ndarray
    log_mass: float
    anchors: Values


def with_distinct_paths(joint: Joint, batch: Batch, optima: list[Optimum]) -> list[Optimum]:
    """The optima, less those of a large model that differ from a better one in a few steps alone.

    Many parameters give a small peak to each way of placing the doubtful steps. Chains pass freely
    between those, and the curvature at each would cost more than all the draws.
    """
    if len(optima) < 2 or joint.num_free <= _MANY:
        return optima
    kept: list[tuple[Optimum, np.ndarray]] = []
    for optimum in optima:
        path = decode(joint, batch, optimum.packed)[0][batch.real]
        if not any(_agree(path, other, joint.num_states) for _, other in kept):
            kept.append((optimum, path))
    return [optimum for optimum, _ in kept]


def _agree(path: np.ndarray, other: np.ndarray, num_states: int) -> bool:
    """Whether each state has nearly the same steps in both, under some labels."""
    path = renamed_to_match(path, other, num_states)
    sizes, lost = (np.bincount(x, minlength=num_states) for x in (other, other[path != other]))
    gained = np.bincount(path[path != other], minlength=num_states)
    return bool((lost + gained <= _FEW_STEPS * sizes).all())


def approximate(joint: Joint, batch: Batch, optimum: Optimum, tick: Tick) -> Mode:
    """Laplace's approximation at the mode nearest to `optimum`."""
    packed = optimum.packed
    # The effects' likelihoods are approximated again once the first climb has moved them.
    for _ in range(2 if joint.random else 1):
        anchors = _anchors(joint, batch, packed)
        anchored = joint.anchored(anchors)
        target = ascent.Objective(anchored, batch, True, tick)
        top, point = target.climb(ascent.unconstrain(anchored, packed), 200, 1e-2)
        packed = top.packed
    eigenvalues, vectors = np.linalg.eigh(target.curvature(point)[0])
    sd = np.maximum(abs(eigenvalues), _WIDEST**-2) ** -0.5
    return Mode(top.packed, point, vectors * sd, top.objective + np.log(sd).sum(), anchors)


def scattered(joint: Joint, batch: Batch, mode: Mode, pairs: int = 20) -> np.ndarray:
    """Packed draws from the normal approximation, in pairs on opposite sides of the mode."""
    target = ascent.Objective(joint.anchored(mode.anchors), batch, True)
    steps = np.random.default_rng(0).standard_normal((pairs, len(mode.point))) @ mode.root.T
    return joint.tidied(np.array([target.at(mode.point + x).fit.packed for x in (*steps, *-steps)]))


def with_real_mass(joint: Joint, symmetry: Symmetry, modes: list[Mode]) -> list[Mode]:
    """The distinct modes that hold real mass, largest first."""
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    kept = modes[:1]

    def repeats(mode: Mode, other: Mode) -> bool:
        params, pivot = joint.unpack(mode.packed), joint.unpack(other.packed)
        packed = relabel.in_order(
            joint, mode.packed, relabel.matching(joint, symmetry, params, pivot)
        )
        point = ascent.unconstrain(joint.anchored(other.anchors), packed)
        gap = np.linalg.solve(other.root, point - other.point)
        return bool(np.linalg.norm(gap) < 2)

    for mode in modes[1:]:
        heavy = mode.log_mass > modes[0].log_mass + np.log(REAL_MASS)
        if heavy and not any(repeats(mode, other) for other in kept):
            kept.append(mode)
    return kept


def shrunk_covariance(z: np.ndarray) -> np.ndarray:
    """Of centred draws in a mode's whitened coordinates, shrunk as far as it is noise."""
    count, size = z.shape
    covariance = (z.T @ z + 5 * np.eye(size)) / (count + 5)
    trust = count / (count + 4 * size)
    return trust * covariance + (1 - trust) * np.diag(np.diag(covariance))


def _anchors(joint: Joint, batch: Batch, packed: np.ndarray, step: float = 1e-3) -> Values:
    """A normal approximation of the likelihood of each random effect."""
    if not joint.random:
        return {}
    target, point = ascent.Objective(joint, batch, True), ascent.unconstrain(joint, packed)
    names = np.repeat(list(joint.start), [parameter.size for parameter in joint.parameters])
    gradient, curvature, slopes = target.at(point).gradient, np.zeros(len(point)), {}
    for p in (p for p in joint.random if p.size):
        own = np.flatnonzero(names == p.name)
        # Groups are independent given the rest, so one difference serves them all.
        for entry in own.reshape(p.num_apart, -1).T:
            move = step * np.isin(np.arange(len(point)), entry)
            change = target.at(point - move).gradient - target.at(point + move).gradient
            curvature[entry] = change[entry] / (2 * step)
        slopes[p.name] = np.nan_to_num([gradient[own], curvature[own]], posinf=0, neginf=0)
    return jax.device_get(_anchors_from(joint, packed, slopes))


@compiled
def _anchors_from(joint: Joint, packed: Array, slopes: Values) -> Values:
    params = joint.unpack(packed)
    return {p.name: p.anchor_at(params, *slopes[p.name]) for p in joint.random if p.size}
