"""Gradient ascent and curvature, in unconstrained coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.optimise.optimum import Optimum, probabilities
from bayeshmm.inference.passes.planning import for_many_passes
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.blas import minimise
from bayeshmm.support.pytree import Array
from bayeshmm.support.workers import Tick, no_tick

# The log-odds of an exact zero have no gradient, so climbs begin no nearer the boundary than this.
_INTERIOR = 1e-9
_FIRST_RUN = 20  # iterations; each later run is as long as all before it
# How far a run may move each coordinate. Far from an optimum, its units soon go stale.
_FIRST_REACH, _MOST_REACH = 2.0, 16.0
_FLATTEST = 1e-2


class Slope(NamedTuple):
    """The fit at one point, with the gradient of its objective."""

    fit: Optimum
    gradient: np.ndarray


def log_density(
    joint: Joint, batch: Batch, point: Array, sampling: Array, tilt: Array | None = None
) -> tuple[Array, tuple[Array, Array]]:
    """The objective at `point`, with the log-likelihood and packed parameters.

    With `sampling` it is the posterior density of `point`; without, that of ML or MAP. The gradient
    with respect to a zero `tilt` (K,) is each state's occupancy.
    """
    params, log_jacobian = joint.constrain(point)
    extra = 0.0 if tilt is None else batch.real[:, None] * tilt
    log_likelihood = joint.hidden(params, batch, extra).log_likelihood()
    total = log_likelihood + joint.log_prior(params, sampling) + sampling * log_jacobian
    return total, (log_likelihood, joint.pack(params))


@compiled
def _slope(joint: Joint, batch: Batch, point: Array, sampling: Array) -> Array:
    function = jax.value_and_grad(log_density, (2, 4), has_aux=True)
    (total, (log_likelihood, packed)), (gradient, occupancy) = function(
        joint, batch, point, sampling, jnp.zeros(joint.num_states)
    )
    return jnp.concatenate([jnp.stack([total, log_likelihood]), gradient, occupancy, packed])


@compiled
def _unconstrain(joint: Joint, packed: Array) -> Array:
    return jax.vmap(lambda row: joint.unconstrain(joint.unpack(row)))(packed)


@compiled
def _constrain(joint: Joint, points: Array) -> Array:
    return jax.vmap(lambda point: joint.pack(joint.constrain(point)[0]))(points)


def constrain(joint: Joint, points: np.ndarray) -> np.ndarray:
    """The packed parameters at each row of free coordinates."""
    return _in_blocks(_constrain, joint, points)


def unconstrain(joint: Joint, packed: np.ndarray, least: float = _INTERIOR) -> np.ndarray:
    """The free coordinates of one or many packed parameters, with no probability below `least`."""
    rows = np.atleast_2d(np.where(probabilities(joint), np.maximum(packed, least), packed))
    points = _in_blocks(_unconstrain, joint, rows)
    return points if packed.ndim == 2 else points[0]


def _in_blocks(function: Callable, joint: Joint, rows: np.ndarray) -> np.ndarray:
    """One block size serves every number of rows, so the function compiles once."""
    blocks = np.resize(rows, (-(-len(rows) // 16), 16, rows.shape[1]))
    return np.concatenate([function(joint, block) for block in blocks])[: len(rows)]


class Objective:
    """The objective as a function of free coordinates; see `log_density`."""

    def __init__(self, joint: Joint, batch: Batch, sampling: bool, tick: Tick = no_tick) -> None:
        batch = for_many_passes(joint, batch)
        self._joint, self._batch, self._sampling = jax.device_put((joint, batch, 1.0 * sampling))
        self._tick = tick

    def at(self, point: np.ndarray) -> Slope:
        self._tick(1)
        out = np.asarray(_slope(self._joint, self._batch, point, self._sampling))
        middle, end = 2 + len(point), 2 + len(point) + self._joint.num_states
        objective = float(out[0]) if np.isfinite(out[:middle]).all() else -np.inf
        return Slope(Optimum(out[end:], objective, float(out[1]), out[middle:end]), out[2:middle])

    def climb(self, point: np.ndarray, max_iter: int, tol: float) -> tuple[Optimum, np.ndarray]:
        """Runs of L-BFGS, each in units set afresh, until a whole run gains less than `tol`."""
        best, used = self.at(point), 0

        def descend(z: np.ndarray, origin: Slope, base: np.ndarray, unit: np.ndarray) -> tuple:
            nonlocal best, point
            slope = self.at(base + unit * z) if z.any() else origin
            if slope.fit.objective > best.fit.objective:
                best, point = slope, base + unit * z
            if slope.fit.objective == -np.inf:
                # A finite wall makes the line search back away; infinity would end it.
                return 10 * abs(best.fit.objective) + 1e3, np.zeros_like(z)
            return -slope.fit.objective, -slope.gradient * unit

        converged, reach = not len(point), _FIRST_REACH
        while not converged and used < max_iter and best.fit.objective > -np.inf:
            before, about = best.fit.objective, (best, point, self._units(point, best.gradient))
            relative = max(tol / 100 / max(abs(before), 1), 1e-15)
            steps = min(max_iter - used, max(_FIRST_RUN, used))
            options = {"maxiter": steps, "ftol": relative, "gtol": 0, "maxcor": 30}
            box = np.outer(reach / about[2], [-1, 1])
            result = minimise(
                descend, 0 * point, about, "L-BFGS-B", True, bounds=box, options=options
            )
            used, reach = used + max(result.nit, 1), min(2 * reach, _MOST_REACH)
            converged = best.fit.objective - before < tol + 1e-14 * abs(before) and used < max_iter
        return best.fit._replace(converged=converged, iterations=used), point

    def _units(self, point: np.ndarray, gradient: np.ndarray, step: float = 1e-5) -> np.ndarray:
        """Units that even out the curvature, so that a step along the gradient is about Newton's.

        One parameter's entries hardly interact, so a nudge to them all shows each one's curvature.
        """
        signs = np.random.default_rng(0).choice([-step, step], len(point))
        sizes = [parameter.size for parameter in self._joint.parameters if parameter.size]
        owner, bend = np.repeat(range(len(sizes)), sizes), np.zeros(len(point))
        for nudged in owner == np.arange(len(sizes))[:, None]:
            bend[nudged] = (self.at(point + signs * nudged).gradient - gradient)[nudged] / step
        return np.fmax(np.fmax(abs(bend), abs(gradient)), _FLATTEST) ** -0.5

    def curvature(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Minus the Hessian, and the Jacobian of the packed parameters, by central differences.

        Differences of the exact gradient need no second compiled function, and no memory.
        """
        rows, slopes = [], []
        # The mean of a very tight state must move by far less than its spread.
        steps = np.minimum(1e-4, 0.1 * self._units(point, self.at(point).gradient, 1e-7))
        for step, move in zip(steps, np.diag(steps), strict=True):
            up, down = self.at(point + move), self.at(point - move)
            rows.append((down.gradient - up.gradient) / (2 * step))
            slopes.append((up.fit.packed - down.fit.packed) / (2 * step))
        information = np.nan_to_num(np.array(rows), posinf=0, neginf=0)
        return (information + information.T) / 2, np.array(slopes).T
