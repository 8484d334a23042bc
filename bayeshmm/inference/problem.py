"""An objective on data, with the way of climbing that suits it."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from bayeshmm.inference import ascent, em
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.symmetry import told_apart
from bayeshmm.inference.workers import Tick
from bayeshmm.kernels import paths
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate import Goal
from bayeshmm.model.joint import Joint
from bayeshmm.model.pytree import Array

_FIRM = -1e6  # finite, since a mask may forbid the guessed path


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
        return cls(joint.aimed(goal), joint.aimed("start"), batch)

    @property
    def uses_em(self) -> bool:
        return all(part.closed_form for part in self.joint.parts)

    def evaluate(self, packed: np.ndarray) -> Optimum:
        if self.uses_em:
            return em.step(self.joint, self.batch, packed)[0]
        surface = ascent.Surface(self.joint, self.batch, False)
        return surface.at(ascent.unconstrain(self.joint, packed)).fit

    def path(self, packed: np.ndarray) -> np.ndarray:
        """The most probable states."""
        return np.asarray(_path(self.joint, self.batch, packed))

    def from_guess(self, guess: np.ndarray, weight: float, tick: Tick) -> np.ndarray:
        """Parameters for a guess of the states, where other states have the log `weight`."""
        packed = self.guide.pack(self.guide.start)
        # A state whose own prior lies far from the data would lose every step to a soft guess.
        for penalty in [_FIRM] * bool(told_apart(self.guide)) + [weight]:
            hinted = replace(self.batch, known=guess, penalty=np.array(penalty))
            if self.uses_em:
                packed = em.step(self.guide, hinted, packed)[1]
            else:
                packed = _ascend(self.guide, hinted, packed, 20, 1.0, tick).packed
        return packed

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


@jax.jit
def _path(joint: Joint, batch: Batch, packed: Array) -> Array:
    return paths.viterbi(joint.trellis(joint.unpack(packed), batch))[0]


def _ascend(
    joint: Joint, batch: Batch, packed: np.ndarray, steps: int, tol: float, tick: Tick
) -> Optimum:
    surface = ascent.Surface(joint, batch, False, tick)
    return surface.climb(ascent.unconstrain(joint, packed), steps, tol)[0]
