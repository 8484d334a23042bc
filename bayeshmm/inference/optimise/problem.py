"""An objective on data, with the way of climbing that suits it."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.labels.symmetry import told_apart
from bayeshmm.inference.optimise import ascent, em, moments
from bayeshmm.inference.optimise.optimum import Optimum, probabilities
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate.base import Goal
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.workers import Tick

_FIRM = -1e6  # finite, since a mask may forbid the guessed path
_NEARLY_FIRM = -6.0
_NUDGE = 0.001
_FAR = 80  # steps; each changes a spread by a bounded factor, and it may have far to go
_SCATTER = 0.4  # a unit of a mean is 2.5 standard deviations of the data


@dataclass(frozen=True)
class Problem:
    """What ML or MAP maximises: by EM where every part has a closed form, else by gradient.

    Attributes:
        joint: The model with the estimator's priors.
        guide: The model with priors that keep start values inside every boundary.
    """

    joint: Joint
    guide: Joint
    batch: Batch

    @classmethod
    def of(cls, joint: Joint, batch: Batch, goal: Goal) -> "Problem":
        return cls(joint.for_estimator(goal), joint.for_estimator("start"), batch)

    @property
    def uses_em(self) -> bool:
        return all(component.closed_form for component in self.joint.components)

    def evaluate(self, packed: np.ndarray) -> Optimum:
        if self.uses_em:
            return em.step(self.joint, self.batch, packed)[0]
        target = ascent.Objective(self.joint, self.batch, False)
        return target.at(ascent.unconstrain(self.joint, packed)).fit

    def from_guess(
        self, guess: np.ndarray, weight: float, tick: Tick, near: Values | None = None
    ) -> np.ndarray:
        """Parameters for a guess of the states, where other states have the log `weight`."""
        packed = self.guide.pack(self.guide.start | (near or {}))
        if told_apart(self.guide):
            # A state whose own prior lies far from the data would lose every step to a soft guess.
            packed = self._guided(self.guide, guess, _FIRM, packed, tick)
        return self._guided(self.guide, guess, weight, packed, tick)

    def from_path(self, path: np.ndarray, near: Values, tick: Tick) -> np.ndarray:
        """Parameters for states that are to be taken as they are, however tight.

        A soft guess would let far steps widen them, and so would the guide's priors.
        """
        packed = self.guide.pack(self.guide.start | near)
        if self.uses_em:
            packed = self._guided(self.guide, path, _FIRM, packed, tick)
            return self._guided(self.joint, path, _NEARLY_FIRM, packed, tick)
        return self.nudged(self._guided(self.joint, path, _FIRM, packed, tick, 3.0))

    def scattered(self, count: int, seed: int) -> list[np.ndarray]:
        """Parameters about the priors' typical values, as far apart as the data's are."""
        target = ascent.Objective(self.joint, self.batch, False)  # which has compiled already
        centre = ascent.unconstrain(self.joint, self.guide.pack(self.guide.start))
        noise = np.random.default_rng(seed).normal(0, _SCATTER, (count, len(centre)))
        return [target.at(point).fit.packed for point in centre + noise]

    def inside(self, packed: np.ndarray) -> np.ndarray:
        """`packed`, off any boundary where a prior has no density, as at the zeros of ML."""
        if not (self._on_edge(packed).any() and self.joint.uses_prior):
            return packed
        return packed if self.evaluate(packed).objective > -np.inf else self.nudged(packed)

    def nudged(self, packed: np.ndarray, share: float = _NUDGE) -> np.ndarray:
        """`packed`, a little way off every boundary, since no climb can leave one."""
        moved = self._on_edge(packed) | probabilities(self.joint)
        return packed + share * moved * (self.joint.pack(self.joint.start) - packed)

    def climb(self, max_iter: int, tol: float, start: Optimum, tick: Tick) -> Optimum:
        """Go on from `start`, until `max_iter` steps have been taken in all."""
        steps = max(max_iter - start.iterations, 0)
        method = em.climb if self.uses_em else _ascend
        end = method(self.joint, self.batch, start.packed, steps, tol, tick)
        return end._replace(iterations=start.iterations + end.iterations)

    def finish(self, max_iter: int, tol: float, start: Optimum, tick: Tick) -> Optimum:
        """`climb`, then by gradient where EM was blind to the pull of a stationary start."""
        end = self.climb(max_iter, tol, start, tick)
        if not self.uses_em or end.objective == -np.inf:
            return end
        if not self.joint.initial.is_stationary:
            return end._replace(packed=em.settled(self.joint, end.packed))
        last = _ascend(self.joint, self.batch, end.packed, max_iter - end.iterations, tol, tick)
        return last._replace(iterations=end.iterations + last.iterations)

    def _on_edge(self, packed: np.ndarray) -> np.ndarray:
        return np.isin(packed, (0, 1)) & self.joint.varies

    def _hinted(self, guess: np.ndarray, weight: float) -> Batch:
        return replace(self.batch, known=guess, penalty=np.array(weight))

    def _guided(
        self,
        joint: Joint,
        guess: np.ndarray,
        weight: float,
        packed: np.ndarray,
        tick: Tick,
        tol: float = 1.0,
    ) -> np.ndarray:
        hinted = self._hinted(guess, weight)
        if self.uses_em:
            return em.step(joint, hinted, packed)[1]
        target = ascent.Objective(joint, hinted, False, tick)
        with np.errstate(all="ignore"):
            points = [
                moments.matched(joint, hinted, guess, packed),
                ascent.unconstrain(joint, packed),
            ]
        point = max(points, key=lambda point: target.at(point).fit.objective)
        return target.climb(point, _FAR, tol)[0].packed


def decode(joint: Joint, batch: Batch, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most probable states, and the log density of each step's observation in its own."""
    return jax.device_get(_decode(joint, batch, packed))


@compiled
def _decode(joint: Joint, batch: Batch, packed: Array) -> tuple[Array, Array]:
    params = joint.unpack(packed)
    path = joint.hidden(params, batch).viterbi()[0]
    return path, jnp.take_along_axis(joint.log_emission(params, batch), path[:, None], 1)[:, 0]


def decode_scores(joint: Joint, batch: Batch, packed: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The most probable states, with `scores` (T, K) in place of the emissions' log densities."""
    return np.asarray(_decode_scores(joint, batch, packed, scores))


@compiled
def _decode_scores(joint: Joint, batch: Batch, packed: Array, scores: Array) -> Array:
    return joint.process(joint.unpack(packed), batch).given(scores).viterbi()[0]


def _ascend(
    joint: Joint, batch: Batch, packed: np.ndarray, steps: int, tol: float, tick: Tick
) -> Optimum:
    target = ascent.Objective(joint, batch, False, tick)
    return target.climb(ascent.unconstrain(joint, packed), steps, tol)[0]
