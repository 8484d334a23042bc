"""Facts about a Markov chain that follow from its transition matrix alone."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.sparse.csgraph import connected_components

from bayeshmm.support.pytree import Array


def closed_classes(possible: np.ndarray) -> list[np.ndarray]:
    """The sets of states that the chain never leaves, given its (K, K) possible moves."""
    count, labels = connected_components(possible, connection="strong")
    classes = [labels == label for label in range(count)]
    return [np.flatnonzero(inside) for inside in classes if not possible[inside][:, ~inside].any()]


def require_one_closed_class(possible: np.ndarray, states: tuple) -> None:
    """Raise ValueError unless the stationary distribution is unique."""
    classes = closed_classes(possible)
    if len(classes) > 1:
        sets = " and ".join(str([*dict.fromkeys(states[k] for k in inside)]) for inside in classes)
        raise ValueError(
            f"There is no unique stationary distribution: the chain never leaves {sets}, so "
            "the long run depends on where it starts."
        )


def stationary(transition: Array) -> Array:
    """The stationary distribution of (..., K, K) matrices that each have one closed class.

    This is Grassmann, Taksar and Heyman's elimination. It never subtracts, so very sticky chains
    keep full precision and transient states get exactly 0.
    """
    size = transition.shape[-1]
    index = jnp.arange(size)

    def eliminate(matrix: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        out, into = (jnp.where(index < k, x, 0) for x in (matrix[..., k, :], matrix[..., :, k]))
        leaving = out.sum(-1, keepdims=True)
        onward = out / jnp.where(leaving > 0, leaving, 1)
        return matrix + into[..., :, None] * onward[..., None, :], (into, leaving)

    def restore(probs: Array, x: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, into, leaving = x
        arriving = (probs * into).sum(-1, keepdims=True)
        # A state that cannot reach the earlier ones closes the class, and they are all transient.
        probs = jnp.where(index == k, jnp.where(leaving > 0, arriving, 1), probs * leaving)
        return probs / probs.sum(-1, keepdims=True), None

    _, (into, leaving) = lax.scan(eliminate, jnp.asarray(transition), index, reverse=True)
    return lax.scan(restore, jnp.zeros_like(into[0]), (index, into, leaving))[0]


def is_primitive(allowed: np.ndarray) -> bool:
    """Whether some one number of steps can lead from any state to any other."""
    for _ in range(2 * len(allowed).bit_length()):
        allowed = (1.0 * allowed) @ allowed > 0
    return bool(allowed.all())
