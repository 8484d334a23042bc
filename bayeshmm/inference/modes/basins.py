"""Which mode each draw belongs to, whatever the labels of its states."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayeshmm.inference.labels import relabel
from bayeshmm.inference.labels.symmetry import Symmetry, renamed
from bayeshmm.model.joint import Joint

FEWEST = 20  # draws that make a cloud
# Two clouds are distinct if their means are this many standard deviations apart. The two halves of
# one normal cloud are 2.7 apart, and those of a uniform one 3.5.
_APART = 5.0
_ROUNDS = 3


class Weighed(NamedTuple):
    """Several modes, heaviest first.

    Attributes:
        mode: That of each draw, (chain, draw).
        mass: Each mode's posterior probability.
        error: The standard error of that.
    """

    mode: np.ndarray
    mass: np.ndarray
    error: np.ndarray


def aligned(joint: Joint, symmetry: Symmetry, packed: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """Packed draws, with any leading axes, each with its states labelled as those of `pivot`."""
    draws = joint.unpack(joint.tidied(packed.reshape(-1, packed.shape[-1])))
    orders = relabel.alignment(joint, symmetry, draws, joint.unpack(pivot))
    # Again, since a family's own labels are matched within each state.
    return joint.tidied(joint.pack(renamed(joint, draws, orders))).reshape(packed.shape)


class _Cloud(NamedTuple):
    """The mean and variance (K, F) of what draws say of each state."""

    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Basins:
    """A partition of the parameters. Each cloud lies about one optimum, and belongs to a basin.

    Attributes:
        pivots: For each cloud, the position of its optimum among those given.
        basin: For each cloud. Clouds that run into each other share one.
    """

    joint: Joint
    symmetry: Symmetry
    clouds: list[_Cloud]
    pivots: np.ndarray
    basin: np.ndarray

    @classmethod
    def of(
        cls, joint: Joint, symmetry: Symmetry, about: list[np.ndarray], draws: np.ndarray
    ) -> "Basins":
        """From packed points `about` each optimum, and draws of chains that began at those."""
        profile, *members = (relabel.profiles(joint, joint.unpack(x)) for x in (draws, *about))
        gaps = np.quantile(abs(profile - np.median(profile, (0, 1))), 0.75, (0, 1))
        least = np.where(gaps > 0, 1e-7 * gaps, 1) ** 2
        clouds = [_Cloud(x.mean(0), x.var(0) + least) for x in members]
        pivots = np.arange(len(clouds))
        for _ in range(_ROUNDS):
            nearest, placed = _nearest(symmetry, clouds, profile)
            sizes = np.bincount(nearest, minlength=len(clouds))
            kept = np.flatnonzero(sizes >= min(FEWEST, int(sizes.max())))
            members, pivots = [placed[nearest == k] for k in kept], pivots[kept]
            clouds = [_Cloud(x.mean(0), x.var(0) + least) for x in members]
        touching = np.eye(len(clouds), dtype=bool)
        for a, b in zip(*np.triu_indices(len(clouds), 1), strict=True):
            other = _nearest(symmetry, [clouds[a]], members[b])[1]
            touching[a, b] = _separation(members[a], other, least) < _APART
        basin = connected_components(touching, directed=False)[1]
        return cls(joint, symmetry, clouds, pivots, basin)

    @property
    def count(self) -> int:
        return int(self.basin.max()) + 1

    def optima_in(self, basin: int) -> np.ndarray:
        return self.pivots[self.basin == basin]

    def holding(self, packed: np.ndarray) -> np.ndarray:
        """The basin of each packed draw, with any leading axes."""
        draws = self.joint.unpack(self.joint.tidied(packed.reshape(-1, packed.shape[-1])))
        nearest = _nearest(self.symmetry, self.clouds, relabel.profiles(self.joint, draws))[0]
        return self.basin[nearest].reshape(packed.shape[:-1])


def _nearest(
    symmetry: Symmetry, clouds: list[_Cloud], profile: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest cloud of each profile (N, K, F), and the profile under that cloud's labels."""
    least, nearest, placed = (
        np.full(len(profile), np.inf),
        np.zeros(len(profile), int),
        profile.copy(),
    )
    for number, (mean, variance) in enumerate(clouds):
        cost = np.stack(
            [((profile - m) ** 2 / v).sum(2) for m, v in zip(mean, variance, strict=True)], 1
        )
        orders = symmetry.cheapest(cost)
        total = np.take_along_axis(cost, orders[:, :, None], 2).sum((1, 2)) + np.log(variance).sum()
        is_nearer = total < least
        least[is_nearer], nearest[is_nearer] = total[is_nearer], number
        placed[is_nearer] = np.take_along_axis(profile, orders[:, :, None], 1)[is_nearer]
    return nearest, placed


def _separation(one: np.ndarray, other: np.ndarray, least: np.ndarray) -> float:
    """The gap between two sets of profiles, in standard deviations along a line between them."""
    direction = (one.mean(0) - other.mean(0)) / (one.var(0) + other.var(0) + least)
    a, b = (((x - one.mean(0)) * direction).sum((1, 2)) for x in (one, other))
    return float(2 * abs(a.mean() - b.mean()) / (a.std() + b.std() + 1e-300))
