"""Baum-Welch for ML and MAP, accelerated by squared extrapolation (SQUAREM)."""

import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.optimise.optimum import Optimum, probabilities
from bayeshmm.inference.passes.e_step import Method, Totals, stepper
from bayeshmm.kernels.hidden import Hidden
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.transforms import Bounded, Real, Simplex
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.workers import Tick

# EM multiplies probabilities, so one that is nearly zero needs many steps to grow, and until then
# looks converged. One that is growing is lifted to this.
_REVIVED = 1e-4
# While climbing, probabilities stop shrinking here, so that they can still be seen to grow and the
# scaled recursion stays exact. Those that end here are reported as 0.
_DORMANT = 1e-100


def _weigh(joint: Joint, batch: Batch, packed: Array) -> tuple[Values, Hidden]:
    params = joint.unpack(packed)
    for parameter in joint.parameters:
        if isinstance(parameter.transform, Simplex):
            params[parameter.name] = parameter.transform.normalised(params[parameter.name])
    params = joint.complete(params)
    return params, joint.hidden(params, batch)


def _maximise(joint: Joint, packed: Array, params: Values, totals: Totals) -> Array:
    updated = dict(params)
    for component, own in zip(joint.components, totals.statistics, strict=True):
        if component.conjugate is not None:
            values = component.own(params)
            updated |= component.prefixed(component.conjugate.update(own, values).mode(values))
    objective = totals.log_likelihood + joint.log_prior(params, sampling=False)
    fit = jnp.stack([objective, totals.log_likelihood])
    return jnp.concatenate([joint.pack(params), joint.pack(updated), fit, totals.occupancy])


_EM = Method(_weigh, _maximise)


def step(joint: Joint, batch: Batch, packed: np.ndarray) -> tuple[Optimum, np.ndarray]:
    """The fit at `packed`, and the parameters after one step from there."""
    return _read(stepper(_EM, joint, batch, packed)(packed), len(packed))


def _read(out: np.ndarray, size: int) -> tuple[Optimum, np.ndarray]:
    objective, log_likelihood = out[2 * size : 2 * size + 2].tolist()
    objective = objective if np.isfinite(objective) else -np.inf
    return Optimum(out[:size], objective, log_likelihood, out[2 * size + 2 :]), out[size : 2 * size]


def climb(
    joint: Joint, batch: Batch, packed: np.ndarray, max_iter: int, tol: float, tick: Tick
) -> Optimum:
    """Take at most `max_iter` steps, until two cycles gain less than `tol`, or one far less."""
    is_probability = probabilities(joint)
    floor = np.where(is_probability & (packed > 0), _DORMANT, -np.inf)
    units, signed = _geometry(joint)
    step_at = stepper(_EM, joint, batch, packed)
    used, calm, reach, revivals = 0, 0, 1.0, 3

    def advance(packed: np.ndarray) -> tuple[Optimum, np.ndarray]:
        nonlocal used
        used += 1
        tick(1)
        return _read(step_at(np.maximum(packed, floor)), len(packed))

    best, ahead = _read(step_at(packed), len(packed))
    while used < max_iter and best.objective > -np.inf:
        before = best
        best, ahead = advance(ahead)
        if used < max_iter and best.objective > -np.inf:
            leap, length = extrapolate(before.packed, best.packed, ahead, units, signed, reach)
            landed, beyond = advance(leap)
            if (
                not landed.objective >= best.objective
                and used < max_iter
                and landed.objective > -np.inf
            ):
                landed, beyond = advance(beyond)
            if landed.objective >= best.objective:
                best, ahead = landed, beyond
                reach *= 3 if length == reach else 1
            else:
                reach = max(length / 3, 1.0)
        gain = best.objective - before.objective
        limit = tol + 1e-14 * abs(best.objective)
        calm = calm + 1 + (gain < limit / 30) if -np.inf < gain < limit else 0
        if calm < 2:
            continue
        growing = is_probability & (best.packed < _REVIVED / 10) & (ahead > 1.01 * best.packed)
        if growing.any() and revivals and used + 10 < max_iter:
            revivals, calm = revivals - 1, 0
            revived, beyond = advance(np.where(growing, _REVIVED, best.packed))
            if revived.objective > best.objective:
                best, ahead = revived, beyond
                continue
        return best._replace(converged=True, iterations=used)
    return best._replace(iterations=used)


def settled(joint: Joint, packed: np.ndarray) -> np.ndarray:
    """The end of a climb, with the probabilities that were still shrinking at their floor as 0."""
    return np.where(probabilities(joint) & (packed < 2 * _DORMANT), 0, packed)


def _geometry(joint: Joint) -> tuple[np.ndarray, np.ndarray]:
    """For each packed entry, a size in the data's units, and whether it may be negative."""
    units, signed = {}, {}
    for p in joint.parameters:
        unit = p.transform.unit if isinstance(p.transform, Real) else abs(p.start).max() or 1.0
        units[p.name] = np.broadcast_to(unit, p.shape) / p.varies().astype(float).clip(1e-100)
        signed[p.name] = np.full(p.shape, not isinstance(p.transform, Simplex | Bounded))
    return joint.pack(units), joint.pack(signed)


def extrapolate(
    first: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    units: np.ndarray,
    signed: np.ndarray,
    reach: float,
) -> tuple[np.ndarray, float]:
    """Varadhan and Roland's step from three iterates, and its length, where 1 is plain EM."""
    with np.errstate(all="ignore"):
        change, bend = second - first, third - 2 * second + first
        length = np.linalg.norm(change / units) / np.linalg.norm(bend / units)
        length = min(length, reach) if length > 1 else 1.0
        leap = first + 2 * length * change + length**2 * bend
        return np.where(signed, leap, np.maximum(leap, third / 100)), length
