"""What the data say of a point estimate: its standard errors, and how much of it they reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpyro.distributions import constraints
from scipy.special import expit, ndtri

from bayeshmm.inference.optimise import ascent
from bayeshmm.inference.optimise.marginal import LEAST_SPREAD, Marginal
from bayeshmm.model.batch import Batch
from bayeshmm.model.dynamics.rate_matrix import PerTime
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.parameters.supports import bounds, is_kind
from bayeshmm.model.parameters.transforms import Bounded, Circular, MaskedPositive, Simplex
from bayeshmm.model.terms.pooling import GroupValues
from bayeshmm.model.terms.random import Spread
from bayeshmm.support.pytree import Array
from bayeshmm.support.seeds import seed_key_data

# Curvature below this, in unit-free coordinates, is the noise of the differences.
_FLAT = 1e-5
_WIDE = 0.04  # the curvature at which a standard error is 5 of those units


class NotIdentifiedError(ValueError):
    """The objective is flat in some direction, so it has no normal approximation."""


@dataclass(frozen=True)
class Curvature:
    """The objective about an estimate, along the eigenvectors of minus its Hessian.

    Attributes:
        slopes: Of the packed parameters along each.
        variances: What random effects add to those of the packed parameters.
        moved: The packed parameters after a step in the coordinates, and with random effects drawn.
    """

    joint: Joint
    packed: np.ndarray
    eigenvalues: np.ndarray
    vectors: np.ndarray
    slopes: np.ndarray
    variances: np.ndarray
    moved: Callable[[np.ndarray, np.random.Generator], np.ndarray]

    @classmethod
    def at(
        cls, joint: Joint, batch: Batch, packed: np.ndarray, is_rough: bool = False
    ) -> "Curvature":
        """With `is_rough`, that for the spreads of random effects may be off by a factor of two."""
        if any(p.size for p in joint.random):
            marginal = Marginal(joint, batch, packed)
            information, jacobian, following = marginal.curvature(is_rough)
            variances, moved = marginal.mode.variances, partial(marginal.drawn, following)
        else:
            point, variances = ascent.unconstrain(joint, packed), np.zeros(len(packed))
            information, jacobian = ascent.Objective(joint, batch, False).curvature(point)
            moved = partial(_moved, joint, point)
        eigenvalues, vectors = np.linalg.eigh(information)
        return cls(joint, packed, eigenvalues, vectors, jacobian @ vectors, variances, moved)

    def standard_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """For each packed entry its standard error by the delta method, and a note.

        An entry on the boundary of its space gets 0 and the note "boundary". One that the data
        leave open gets infinity and "not identified".
        """
        slopes, flat = self.slopes, self._is_flat
        errors = np.sqrt(self.variances + (slopes[:, ~flat] ** 2 / self.eigenvalues[~flat]).sum(1))
        room = _room(self.joint, self.packed)
        # Log-odds run off to infinity at a boundary, so the error there dwarfs the room left.
        boundary = (room < 1e-7) | (errors > 30 * room) & (room < 1e-3)
        drift = np.sqrt((slopes[:, flat] ** 2).sum(1))
        boundary |= (drift > 0.1 * room) & (room < 1e-4)
        open_ = (
            ~boundary & (drift > 0.01 * np.linalg.norm(slopes, axis=1)) & (drift > 1e-3 * errors)
        )
        notes = np.select([boundary, open_], ["boundary", "not identified"], "")
        return np.select([boundary, open_], [0, np.inf], errors), notes

    def draws(self, count: int, seed: int, is_unused: np.ndarray) -> np.ndarray:
        """Packed draws from the normal approximation.

        An entry on its boundary stays there, and so does an unused one that the data leave open.
        """
        errors, notes = self.standard_errors()
        if np.isinf(errors[~is_unused]).any():
            raise NotIdentifiedError(
                'There is no normal approximation: summary() marks some parameters as "not '
                'identified". Use fit_map or fit_bayes, or a smaller model.'
            )
        is_idle = (abs(self.slopes) <= 0.01 * errors[:, None]) | (notes == "boundary")[:, None]
        is_held = self._is_flat | ((self.eigenvalues < _WIDE) & is_idle.all(0))
        root = self.vectors[:, ~is_held] / np.sqrt(self.eigenvalues[~is_held])
        rng = np.random.default_rng(seed_key_data(seed))
        return self.moved(rng.standard_normal((count, root.shape[1])) @ root.T, rng)

    @property
    def _is_flat(self) -> np.ndarray:
        return self.eigenvalues < _FLAT + 1e-12 * self.eigenvalues[-1]


def _moved(
    joint: Joint, point: np.ndarray, steps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return ascent.constrain(joint, point + steps)


def interval_ends(
    joint: Joint, packed: np.ndarray, errors: np.ndarray, levels: list[float]
) -> np.ndarray:
    """Wald's quantiles (levels, packed), on the log or logit scale of each entry that is bounded.

    An entry with no standard error gets NaN, and one that the data leave open its whole range.
    """
    low, high = (joint.pack({p.name: _range(p)[i] for p in joint.parameters}) for i in range(2))
    below, above, step = packed - low, high - packed, ndtri(levels)[:, None] * errors
    with np.errstate(all="ignore"):
        odds = np.log(below / above) + step * (1 / below + 1 / above)
        choices = [low + (high - low) * expit(odds), low + below * np.exp(step / below)]
        choices.append(high - above * np.exp(-step / above))
        is_bounded = [np.isfinite(low - high), np.isfinite(low), np.isfinite(high)]
    return np.where(errors > 0, np.select(is_bounded, choices, packed + step), np.nan)


def _range(p: Parameter) -> np.ndarray:
    """The bounds (2, *shape) of each entry."""
    link = p.link if isinstance(p, GroupValues) else p.transform
    if isinstance(link, Simplex) or p.name == "initial":
        low: Array = 0.0
        high: Array = 1.0
    elif link is None or isinstance(link, Circular):
        low, high = -np.inf, np.inf
    elif is_kind(link.constraint, constraints.positive_definite):
        low, high = np.where(np.eye(p.shape[-1]), 0, -np.inf), np.inf
    else:
        low, high = (0.0, np.inf) if isinstance(link, MaskedPositive) else bounds(link.constraint)
    return np.array([np.broadcast_to(x, p.shape) for x in (low, high)])


def num_reached(joint: Joint, batch: Batch, packed: np.ndarray) -> int:
    """The free coordinates that the likelihood depends on at all, random effects aside."""
    sizes = [p.size for p in joint.parameters]
    counted = np.repeat([p not in joint.random for p in joint.parameters], sizes).astype(bool)
    if not _may_hide_a_state(joint, batch):
        return int(counted.sum())
    target = ascent.Objective(joint.for_estimator("ml"), batch, False)
    noise = np.random.default_rng(0).normal(0, 0.01, joint.num_free)
    points = ascent.unconstrain(joint, np.array([packed, joint.pack(joint.start)])) + noise
    reached = np.any([target.at(point).gradient != 0 for point in points], 0)
    return int((counted & reached).sum())


def _may_hide_a_state(joint: Joint, batch: Batch) -> bool:
    """Whether some state may have no observation or no move. Other models need compile nothing."""
    is_ruled_out = batch.is_labelled.any() or not joint.dynamics.possible.all()
    return bool(joint.num_free and is_ruled_out)


def _room(joint: Joint, packed: np.ndarray) -> np.ndarray:
    """How far each probability, spread of effects or bounded parameter is from its boundary."""
    params, room = joint.unpack(packed), {}
    for p in joint.parameters:
        value, room[p.name] = params[p.name], np.full(p.shape, np.inf)
        if isinstance(p.transform, Simplex) or p.name == "initial":
            room[p.name] = np.minimum(value, 1 - value)
        elif isinstance(p.transform, PerTime):
            room[p.name] = value / p.transform.unit
        elif isinstance(p, Spread):
            room[p.name] = np.where(value < 30 * LEAST_SPREAD * p.scale, 0, np.inf)
        elif isinstance(p.transform, Bounded):
            low, high = p.transform.low, p.transform.high
            if low is not None and high is not None:
                room[p.name] = np.minimum(value - low, high - value) / (high - low)
                continue
            bound = high if low is None else low
            # A size may be truly tiny, but nothing lies that near another bound by chance.
            near = np.where(bound == 0, 1e-10, 1e-6) * abs(p.start - bound)
            room[p.name] = np.where(abs(value - bound) < near, 0, np.inf)
    return joint.pack(room)
