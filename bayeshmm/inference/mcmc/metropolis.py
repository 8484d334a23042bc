"""Independence Metropolis-Hastings, with proposals from a heavy-tailed law about the mode.

An iteration needs only the forward recursion. Where the posterior is nearly normal most proposals
are accepted, and each is a fresh draw. The ratio of the two densities is a point's weight, and the
weights tell beforehand how well the chains will mix.

A chain can stick at a point of great weight. So every few proposals are local ones, which leave the
same law invariant and have the same rule of acceptance (preconditioned Crank-Nicolson).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import softmax

from bayeshmm.inference.mcmc.chains import BLOCK, Chain, Sampler
from bayeshmm.inference.mcmc.splitmix import SPLITMIX
from bayeshmm.inference.modes.laplace import Mode
from bayeshmm.inference.optimise import ascent
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.transforms import Circular
from bayeshmm.support.pytree import Array
from bayeshmm.support.seeds import key_of
from bayeshmm.support.workers import Workers

_LOCAL_EVERY, _LOCAL_CORRELATION = 4, 0.75
_ROUNDS = (600, 800, 1200)  # proposals that are weighed, before each refit
_GOOD, _HOPELESS = 3, 40  # autocorrelation times at which no further round is worth its time
_MOST_FREE = 60
_STEPS_A_PARAMETER = 20
# At this many sd of the normal, a log weight may exceed the mode's by this much. That leaves under
# a thousandth of the mass out there.
_FAR, _EXCESS = 4.5, 5.0


def may_suit(joint: Joint, batch: Batch) -> bool:
    """Whether the data are enough to make a posterior of this size nearly normal."""
    is_small = joint.num_free <= min(_MOST_FREE, batch.real.sum() / _STEPS_A_PARAMETER)
    return bool(is_small) and not joint.random


def covers(joint: Joint, batch: Batch, mode: Mode) -> bool:
    """Whether the posterior has died away, along each axis, where the proposals do.

    The weights cannot tell, since they say nothing of mass that no proposal reaches.
    """
    target, shape = ascent.Objective(joint, batch, True), _shape_at(mode)
    tails, top = shape["tails"], target.at(mode.point).fit.objective
    steps = (shape["root"] * np.sinh(tails * _FAR) / tails).T
    drops = [
        [top - target.at(mode.point + x).fit.objective for x in way] for way in (steps, -steps)
    ]
    return bool((np.array(drops) > _FAR**2 / 2 + np.log(np.cosh(tails * _FAR)) - _EXCESS).all())


class State(NamedTuple):
    """A standard normal u stands for the point centre + root @ (sinh(tails u) / tails)."""

    centre: Array
    root: Array
    tails: Array
    u: Array
    row: Array  # the present draw
    takes_all: Array  # whether every proposal is accepted, so that all can be weighed


@dataclass(frozen=True)
class Metropolis(Sampler):
    name = "metropolis"
    title = "Metropolis-Hastings"
    stats = ("lp", "log_weight")

    @staticmethod
    @compiled
    def block(
        joint: Joint, batch: Batch, state: State, key_data: Array, span: Array
    ) -> tuple[State, Array]:
        begin, count, thin = span

        def step(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            now, rows = carry
            noise = jax.random.normal(key_of(key_data, begin + i, SPLITMIX), (len(now.u) + 2,))
            log_uniform = -(noise[-2:] ** 2).sum() / 2
            is_local = ((begin + i) % _LOCAL_EVERY == 1) & ~now.takes_all
            correlation = is_local * _LOCAL_CORRELATION
            u = correlation * now.u + jnp.sqrt(1 - correlation**2) * noise[:-2]
            point = now.centre + now.root @ (jnp.sinh(now.tails * u) / now.tails)
            log_proposal = -(u**2 / 2 + jnp.log(jnp.cosh(now.tails * u))).sum()
            log_density, (_, packed) = ascent.log_density(joint, batch, point, 1.0)
            log_weight = log_density + _one_turn(joint, point, now.centre) - log_proposal
            log_weight = jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf)
            lp = log_density - joint.constrain(point)[1]
            is_taken = (log_uniform < log_weight - now.row[-1]) | now.takes_all
            row = jnp.where(is_taken, jnp.append(packed, jnp.stack([lp, log_weight])), now.row)
            now = now._replace(u=jnp.where(is_taken, u, now.u), row=row)
            return now, lax.dynamic_update_index_in_dim(rows, row, i // thin, 0)

        rows = jnp.zeros((BLOCK, len(state.row)))
        return lax.fori_loop(jnp.int32(0), count * thin, step, (state, rows))

    @classmethod
    def blank_state(cls, joint: Joint) -> State:
        zeros, row = np.zeros(joint.num_free), np.append(joint.pack(joint.start), [-np.inf] * 2)
        return State(zeros, np.eye(len(zeros)), zeros + 1, zeros, row, np.array(True))

    def warm_up(
        self, workers: Workers, mode: Mode, streams: list[np.ndarray]
    ) -> tuple[list[Chain], float]:
        """Fit the proposal by importance sampling. Gives chains, and their autocorrelation time."""
        state = self.blank_state(self.joint)._replace(centre=mode.point, **_shape_at(mode))
        chains = [Chain(key_data, 0, state) for key_data in streams]
        for number, count in enumerate(_ROUNDS, 1):
            chains = [replace(chain, state=state) for chain in chains]
            chains, rows = self.run(workers, chains, -(-count // len(chains)), "Weighing proposals")
            rows = rows.reshape(-1, rows.shape[2])
            # One stray weight would decide everything, and local moves will cope with its point.
            weights = np.minimum(softmax(np.maximum(rows[:, -1], -1e300)), 0.5 / np.sqrt(count))
            weights /= weights.sum()
            memory = _autocorrelation_time(weights)
            if number == len(_ROUNDS) or not _GOOD < memory < _HOPELESS:
                break
            points = ascent.unconstrain(self.joint, rows[:, : -len(self.stats)])
            state = _refitted(state, points, weights)
        state = state._replace(takes_all=np.array(False))
        return [replace(chain, state=state) for chain in chains], memory


def _one_turn(joint: Joint, point: Array, centre: Array) -> Array:
    """What turns the taper on angles into a cut, half a turn either side of the centre.

    The taper leaves some of the mass a whole turn away, where no proposal would find it.
    """
    total, end = jnp.zeros(()), 0
    for parameter in joint.parameters:
        begin, end = end, end + parameter.size
        if isinstance(parameter.transform, Circular):
            is_inside = (abs(point - centre)[begin:end] < np.pi).all()
            total += jnp.where(is_inside, -parameter.constrain(point[begin:end], {})[1], -jnp.inf)
    return total


def _shape_at(mode: Mode) -> dict[str, np.ndarray]:
    """A wide coordinate rests on few counts, so its tails are long. It gets an axis of its own."""
    covariance = mode.root @ mode.root.T
    order = np.argsort(-np.diag(covariance))
    factor = np.linalg.cholesky(covariance[np.ix_(order, order)])
    tails = np.clip(0.5 * np.sqrt(np.diag(factor)), 0.18, 0.6)
    return {"root": factor[np.argsort(order)], "tails": tails}


def _autocorrelation_time(weights: np.ndarray) -> float:
    """About that of a chain among proposals with these weights, which sum to 1."""
    ordered, count = np.sort(weights[weights > 0]), len(weights)
    # From each point: the lighter ones are accepted by their ratio, and all the heavier ones.
    chance = (ordered.cumsum() / ordered + np.arange(len(ordered))[::-1]) / count
    return float(ordered @ (2 / chance - 1))


def _refitted(state: State, points: np.ndarray, weights: np.ndarray) -> State:
    """The proposal, with what the weights do to its mean and, beyond noise, to its shape."""
    count, size = points.shape
    t = np.nan_to_num(np.linalg.solve(state.root, (points - state.centre).T).T, posinf=0, neginf=0)
    shift = (weights - 1 / count) @ t
    standard = t.T / t.std(0)[:, None]
    change = np.cov(standard, aweights=weights, ddof=0) - np.cov(standard)
    noise = 1.5 * np.linalg.norm(weights - 1 / count) * (1 + 0.4 * np.eye(size))
    variances, axes = np.linalg.eigh(np.eye(size) + change - np.clip(change, -noise, noise))
    factor = np.linalg.cholesky(axes * np.maximum(variances, 0.7) @ axes.T)
    return state._replace(centre=state.centre + state.root @ shift, root=state.root @ factor)
