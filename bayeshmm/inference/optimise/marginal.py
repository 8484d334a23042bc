"""ML and MAP with random effects, which Laplace's approximation integrates out.

With z the standardised effects, f(θ, z) the log density and H minus its Hessian in z at the best
z, the objective is f - log det H / 2. Its derivatives are differences of the exact gradient of f
along the columns of a root of H⁻¹, so nothing new is compiled. Effects that share no sequence form
blocks of H, and one difference serves every block.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayeshmm.inference.optimise import ascent
from bayeshmm.inference.optimise.optimum import Optimum
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import entry_name
from bayeshmm.model.parameters.transforms import Masked
from bayeshmm.model.terms.random import RandomEffects, Spread
from bayeshmm.support.blas import minimise
from bayeshmm.support.workers import Tick, no_tick

MAX_BLOCK = 1000
LEAST_SPREAD = 1e-4  # as a share of its prior's scale; a spread that ends here is 0
_STEP = 0.01  # in standard deviations of the effects given θ
# How far from the identity H may be in the coordinates that should whiten it: for a gradient to
# climb by, and for one to take differences of.
_STALE, _FRESH = 0.05, 1e-4
_FLATTEST = 1e-2


class Mode(NamedTuple):
    """The best effects at one θ, with the objective there.

    Attributes:
        root: Of each block of H⁻¹, (blocks, size, size).
        variances: Of the packed parameters, from the effects' uncertainty given θ.
    """

    theta: np.ndarray
    z: np.ndarray
    root: np.ndarray
    fit: Optimum
    gradient: np.ndarray
    variances: np.ndarray


def independent_blocks(joint: Joint, batch: Batch) -> np.ndarray:
    """Positions among the effects, a row for each block, padded with -1."""
    random = [p for p in joint.random if p.size]
    if not random:
        return np.zeros((0, 0), int)
    # The nodes are the sequences, and then the groups. A smooth ties all the sequences together.
    sequence = batch.first.cumsum()[batch.real] - 1
    groups, edges, nodes = dict(joint.memberships(batch.inputs)), [], []
    count = sequence[-1] + 1
    for p in random:
        codes = groups[p].codes[batch.real] if p in groups else 0 * sequence
        edges.append([sequence, count + codes])
        nodes.append(count + np.arange(p.size) // (p.size // p.num_apart))
        count += p.num_apart
    pairs = np.hstack(edges)
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    block = connected_components(graph, directed=False)[1][np.concatenate(nodes)]
    members = [np.flatnonzero(block == number) for number in np.unique(block)]
    if (size := max(map(len, members))) > MAX_BLOCK:
        raise ValueError(
            f"It would integrate over {size:,} random effects that depend on one another, and the "
            f"limit is {MAX_BLOCK:,}. Use fit_bayes, or fewer groups or knots."
        )
    return np.array([np.pad(own, (0, size - len(own)), constant_values=-1) for own in members])


def integrated(joint: Joint, batch: Batch, max_iter: int, start: Optimum, tick: Tick) -> Optimum:
    """The optimum above `start`. Its log-likelihood is that with the effects integrated out."""
    return Marginal(joint, batch, start.packed, tick).climb(max_iter)


class Marginal:
    """The objective as a function of θ: the free coordinates other than the effects.

    In θ each spread is in units of its prior's scale, and has either sign. A spread of 0 is then an
    ordinary peak, where its logarithm would run off for ever.
    """

    def __init__(
        self, joint: Joint, batch: Batch, packed: np.ndarray, tick: Tick = no_tick
    ) -> None:
        self.joint, self._blocks = joint, independent_blocks(joint, batch)
        self._target = ascent.Objective(
            replace(joint, uses_effects=np.array(False)), batch, False, tick
        )
        sizes, parameters = [p.size for p in joint.parameters], joint.parameters
        self._is_effect = np.repeat([isinstance(p, RandomEffects) for p in parameters], sizes)
        is_spread = np.repeat([isinstance(p, Spread) for p in parameters], sizes)
        self._is_spread = is_spread[~self._is_effect]
        self._scales, self._spread_of = _spreads_of(joint)

        point = ascent.unconstrain(joint, packed)
        theta, z = point[~self._is_effect], point[self._is_effect]
        relative = np.exp(theta[self._is_spread]) / self._scales
        theta[self._is_spread] = np.sqrt(np.maximum(relative**2 - LEAST_SPREAD**2, 0))
        count, size = self._blocks.shape
        # A first look at H takes tiny steps, since the effects may be known very well.
        root = self._whitened(theta, z, np.tile(0.01 * np.eye(size), (count, 1, 1)))[0]
        self.mode = self._at(theta, z, root)

    def climb(self, max_iter: int) -> Optimum:
        """BFGS, in coordinates where the curvature is about even. `mode` follows the best point."""
        information, _, following = self.curvature(True)
        eigenvalues, vectors = np.linalg.eigh(information)
        origin, root = self.mode.theta, vectors / np.sqrt(np.maximum(abs(eigenvalues), _FLATTEST))

        def descend(x: np.ndarray) -> tuple[float, np.ndarray]:
            mode = self._near(origin + root @ x, following) if x.any() else self.mode
            if not np.isfinite(mode.fit.objective):
                return 10 * abs(self.mode.fit.objective) + 1e3, 0 * x
            self.mode = max(self.mode, mode, key=lambda each: each.fit.objective)
            return -mode.fit.objective, -root.T @ mode.gradient

        options = {"maxiter": min(max_iter, 200), "gtol": 0.01}
        result = minimise(descend, 0 * origin, method="BFGS", jac=True, options=options)
        return self.mode.fit._replace(
            converged=result.nit < options["maxiter"], iterations=result.nit
        )

    def curvature(self, is_rough: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Minus the Hessian at `mode`, and how the packed parameters and z follow θ.

        With `is_rough` it leaves out the share of log det H.
        """
        information, jacobian, following = self._rough_curvature()
        if not is_rough:
            steps = _STEP / np.sqrt(np.maximum(abs(np.diag(information)), 1))
            points = self.mode.theta + np.vstack([0 * steps, np.diag(steps)])
            here, *moved = (self._near(x, following, _FRESH).gradient for x in points)
            information = (here - np.array(moved)) / steps[:, None]
        return (information + information.T) / 2, jacobian, following

    def drawn(
        self, following: np.ndarray, steps: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Packed parameters after each step in θ, with effects from their normal approximation.

        Those keep the size that they have at `mode`, wherever a step takes their spread.
        """
        theta, z, root = self.mode[:3]
        noise = [
            self._from_blocks(_times(root, rng.standard_normal(root.shape[:2]))) for _ in steps
        ]
        spreads = self._effect_spreads(theta + steps) / self._effect_spreads(theta[None])
        growth = self._effect_spreads(theta + 1e-6 * steps) / self._effect_spreads(theta[None])
        effects = z + steps @ following.T + z * (growth - 1) / 1e-6 + noise
        return ascent.constrain(self.joint, self._points(theta + steps, effects / spreads))

    def _rough_curvature(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        theta, z, root = self.mode[:3]
        size, rows, following, slopes = len(theta), [], [], []
        for step in 1e-6 * np.eye(size):
            up, down = (self._joint_at(theta + sign * step, z)[1] for sign in (1, -1))
            rows.append((down - up) / 2e-6)
            following.append(-self._solved(root, rows[-1][size:]))
            ends = (self._joint_at(theta + x * step, z + x * 1e-6 * following[-1]) for x in (1, -1))
            slopes.append(np.subtract(*(fit.packed for fit, _ in ends)) / 2e-6)
        both, follows = np.array(rows), np.array(following).T
        return both[:, :size] + both[:, size:] @ follows, np.array(slopes).T, follows

    def degrees_of_freedom(self) -> dict[str, float]:
        """How many of each term's effects the data determine, for each state or move."""
        determined, found = 1 - self._from_blocks((self.mode.root**2).sum(2)), {}
        for p in self.joint.random:
            if isinstance(p.transform, Masked):
                mask, (own, determined) = p.transform.mask, np.split(determined, [p.size])
                totals = np.bincount(np.flatnonzero(mask) % mask[0].size, own, mask[0].size)
                entries = itertools.product(*(labels for _, labels in p.axes[1:]))
                for entry, total, is_free in zip(entries, totals, mask[0].flat, strict=True):
                    if is_free:
                        found[entry_name(p.name, entry)] = max(float(total), 0)
        return found

    def _near(self, theta: np.ndarray, following: np.ndarray, stale: float = _STALE) -> Mode:
        """The mode at `theta`, from whichever guess of it is best."""
        known = self.mode
        spreads = self._effect_spreads(np.array([known.theta, theta]))
        ratio = np.append(spreads[1] / spreads[0], 1)[self._blocks]
        # H is the identity plus the data's curvature, which scales with the spreads.
        identity = np.eye(self._blocks.shape[1])
        data = np.linalg.inv(known.root @ known.root.mT) - identity
        root = _inverse_root(identity + ratio[:, :, None] * data * ratio[:, None])
        guesses = known.z + following @ (theta - known.theta), known.z * spreads[0] / spreads[1]
        return self._at(
            theta, max(guesses, key=lambda z: self._joint_at(theta, z)[0].objective), root, stale
        )

    def _at(
        self, theta: np.ndarray, z: np.ndarray, root: np.ndarray, stale: float = _STALE
    ) -> Mode:
        size = len(theta)
        for _ in range(3):
            z = self._best_effects(theta, z, root)
            fit, gradient = self._joint_at(theta, z)
            if fit.objective == -np.inf:
                return Mode(theta, z, root, fit, gradient[:size], fit.packed)
            before, (root, bends, variances) = root, self._whitened(theta, z, root)
            whitened = np.linalg.solve(root, before)
            if abs(whitened.mT @ whitened - np.eye(root.shape[1])).max() < stale:
                break
        # The gradient of -log det H / 2, whose part in z counts through the way that z follows θ.
        of_determinant = (bends - self._blocks.shape[1] * gradient) / _STEP**2
        shift = self._solved(root, of_determinant[size:])
        step = _STEP / max(np.sqrt(abs(shift @ of_determinant[size:])), _STEP)
        up, down = (self._joint_at(theta, z + sign * step * shift)[1][:size] for sign in (1, -1))
        gradient = gradient[:size] + of_determinant[:size] + (up - down) / (2 * step)
        volume = np.linalg.slogdet(root)[1].sum()
        log_likelihood = fit.log_likelihood - z @ z / 2 + volume
        fit = fit._replace(objective=fit.objective + volume, log_likelihood=log_likelihood)
        return Mode(theta, z, root, fit, gradient, variances)

    def _best_effects(self, theta: np.ndarray, z: np.ndarray, root: np.ndarray) -> np.ndarray:
        def moved(x: np.ndarray) -> np.ndarray:
            return z + self._from_blocks(_times(root, x.reshape(self._blocks.shape)))

        def descend(x: np.ndarray) -> tuple[float, np.ndarray]:
            fit, gradient = self._joint_at(theta, moved(x))
            pull = np.append(gradient[len(theta) :], 0)[self._blocks]
            return min(-fit.objective, 1e100), -_times(root.mT, pull).ravel()

        options = {"gtol": 1e-6, "ftol": 1e-15, "maxiter": 100}
        return moved(
            minimise(descend, np.zeros(self._blocks.size), (), "L-BFGS-B", True, options=options).x
        )

    def _whitened(self, theta: np.ndarray, z: np.ndarray, root: np.ndarray) -> tuple:
        """A fresh root, from steps along the columns of this one.

        With it come the sum over those of the mean gradient at their two ends, and `variances`.
        """
        rows, bends, variances = [], 0.0, 0.0
        for column in np.moveaxis(root, 2, 0):
            step = _STEP * self._from_blocks(column)
            (up, ahead), (down, behind) = (self._joint_at(theta, z + x * step) for x in (1, -1))
            rows.append(np.append((behind - ahead)[len(theta) :], 0)[self._blocks] / (2 * _STEP))
            bends += (ahead + behind) / 2
            variances += ((up.packed - down.packed) / (2 * _STEP)) ** 2
        padding = root * (self._blocks < 0)[:, :, None]
        information = root.mT @ (np.stack(rows, 2) + padding)
        return root @ _inverse_root((information + information.mT) / 2), bends, variances

    def _joint_at(self, theta: np.ndarray, z: np.ndarray) -> tuple[Optimum, np.ndarray]:
        """f, and its gradient in θ and then in z."""
        fit, gradient = self._target.at(self._points(theta, z))
        squares = theta[self._is_spread] ** 2 + LEAST_SPREAD**2
        of_theta = np.nan_to_num(gradient[~self._is_effect], posinf=0, neginf=0)
        of_theta[self._is_spread] *= theta[self._is_spread] / squares
        of_z = np.nan_to_num(gradient[self._is_effect], posinf=0, neginf=0) - z
        return fit._replace(objective=fit.objective - z @ z / 2), np.append(of_theta, of_z)

    def _points(self, theta: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The model's free coordinates. Any leading axes are kept."""
        points, logs = np.empty((*theta.shape[:-1], len(self._is_effect))), theta.copy()
        logs[..., self._is_spread] = np.log(self._spreads(theta))
        points[..., ~self._is_effect], points[..., self._is_effect] = logs, z
        return points

    def _spreads(self, theta: np.ndarray) -> np.ndarray:
        return self._scales * np.hypot(theta[..., self._is_spread], LEAST_SPREAD)

    def _effect_spreads(self, theta: np.ndarray) -> np.ndarray:
        """The spread of each effect, for each row of `theta`."""
        return self._spreads(theta)[:, self._spread_of]

    def _solved(self, root: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """H⁻¹ times a vector over the effects."""
        inside = _times(root.mT, np.append(vector, 0)[self._blocks])
        return self._from_blocks(_times(root, inside))

    def _from_blocks(self, by_block: np.ndarray) -> np.ndarray:
        vector = np.empty(self._blocks.max() + 2)
        vector[self._blocks] = by_block
        return vector[:-1]


def _spreads_of(joint: Joint) -> tuple[np.ndarray, np.ndarray]:
    """The prior's scale for each free spread, and for each free effect which of those it has."""
    scales: list[float] = []
    spreads, owners = {p.name: p for p in joint.parameters if isinstance(p, Spread)}, []
    for p in joint.random:
        spread = spreads[p.spread]
        if isinstance(p.transform, Masked) and isinstance(own := spread.transform, Masked):
            numbers = np.asarray(own.copied(len(scales) + own.mask.cumsum().reshape(own.shape) - 1))
            owners.append(np.broadcast_to(numbers, p.shape)[p.transform.mask])
            scales += spread.scale[own.mask].tolist()
    return np.array(scales), np.concatenate(owners)


def _inverse_root(matrices: np.ndarray) -> np.ndarray:
    """The symmetric one. Away from a peak a matrix may not be positive definite."""
    eigenvalues, vectors = np.linalg.eigh(matrices)
    return vectors / np.sqrt(np.maximum(abs(eigenvalues), 1e-12))[:, None] @ vectors.mT


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]
