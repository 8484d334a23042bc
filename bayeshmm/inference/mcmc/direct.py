"""Independent draws from conjugate distributions, with no Markov chain."""

from functools import partial

import jax
import numpy as np

from bayeshmm.inference.mcmc import gibbs
from bayeshmm.inference.mcmc.convergence import Mixing
from bayeshmm.inference.mcmc.sampling import Run
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.inference.variational import elbo
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate.base import draw_each, joined_noise
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array
from bayeshmm.support.seeds import seed_key_data
from bayeshmm.support.workers import shared_out

_BLOCK_VALUES = 2_000_000


def obstacles(joint: Joint) -> list[str]:
    """The parameters that have no conjugate distribution of their own, given the states."""
    stationary = joint.initial.is_stationary and joint.dynamics.conjugate is not None
    return gibbs.obstacles(joint) + ["initial='stationary'"] * stationary


def exact_posterior(
    joint: Joint, batch: Batch, near: np.ndarray, sizes: tuple[int, int], seed: int
) -> Run:
    """Draws (chain, draw, packed) where the data hide nothing. Sums are taken about `near`."""
    factors = elbo.as_factors(joint, elbo.given_states_at(joint, batch, near).ahead)
    count, ones = sizes[0] * sizes[1], np.ones(np.count_nonzero(joint.varies))
    packed = draw(joint, factors, count, seed).reshape(*sizes, -1)
    return Run("exact", packed, {}, 1, Mixing(ones, count * ones, count * ones))


def draw(joint: Joint, factors: tuple, count: int, seed: int) -> np.ndarray:
    """Draws (count, packed) from each component's factor, which is None if it has nothing free."""
    shapes, normals = map(np.asarray, _noise(factors))
    packed = np.empty((count, len(joint.varies)))
    size = int(np.clip(_BLOCK_VALUES // packed.shape[1], 1, count))
    task = partial(_draw_block, joint, factors, shapes, len(normals), size, seed, packed)
    shared_out(task, range(0, count, size))
    return joint.tidied(packed)


def _draw_block(
    joint: Joint,
    factors: tuple,
    shapes: np.ndarray,
    normals: int,
    size: int,
    seed: int,
    packed: np.ndarray,
    begin: int,
) -> None:
    """Fill rows of `packed` from `begin`. NumPy's gammas are far faster than JAX's on a CPU."""
    rng = np.random.default_rng(seed_key_data(seed, begin))
    # A gamma of small shape underflows, so it is built from one of that shape plus 1.
    small = shapes < 1
    log_gamma = np.log(rng.standard_gamma(shapes + small, (size, len(shapes))))
    log_gamma -= rng.standard_exponential(log_gamma.shape) * (small / shapes) if small.any() else 0
    drawn = _draws(joint, factors, log_gamma, rng.standard_normal((size, normals)))
    packed[begin : begin + size] = np.asarray(drawn)[: len(packed) - begin]


@compiled
def _noise(factors: tuple) -> tuple[Array, Array]:
    shapes, size = joined_noise([q for q in factors if q is not None])
    return shapes, np.zeros(size)


@compiled
def _draws(joint: Joint, factors: tuple, log_gamma: Array, normal: Array) -> Array:
    components = [component for component in joint.components if component.conjugate is not None]

    def one(log_gamma: Array, normal: Array) -> Array:
        params, drawn = joint.start, draw_each([q for q in factors if q], log_gamma, normal)
        for component, values in zip(components, drawn, strict=True):
            params |= component.prefixed(values)
        return joint.pack(joint.complete(params))

    return jax.vmap(one)(log_gamma, normal)
