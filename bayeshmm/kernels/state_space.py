"""The states that a chain needs inside, and those that a model reports."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from bayeshmm.support.pytree import Array


@dataclass(frozen=True)
class StateSpace:
    """N inner states, each of which belongs to one of the K reported states.

    A chain with more memory than its last state is Markov in inner states, such as pairs of a
    state and the time spent in it.

    Attributes:
        reported: The reported state of each inner one, (N,). None if they are the same.
    """

    num_states: int
    reported: np.ndarray | None = None

    @property
    def size(self) -> int:
        """N."""
        return self.num_states if self.reported is None else len(self.reported)

    @property
    def members(self) -> np.ndarray:
        """Whether each reported state holds each inner one, (K, N)."""
        states = np.arange(self.num_states)
        return states[:, None] == (states if self.reported is None else self.reported)

    def spread(self, by_state: Array) -> Array:
        """Values (..., K), repeated for the inner states, (..., N), unless they are by those."""
        return by_state if by_state.shape[-1] == self.size else by_state[..., self.reported]

    def summed(self, probs: Array) -> Array:
        """Probabilities of inner states (..., N) as those of the reported ones, (..., K)."""
        return probs if self.reported is None else probs @ (1.0 * self.members.T)

    def named(self, path: Array) -> Array:
        """A path of inner states as reported ones."""
        return path if self.reported is None else jnp.asarray(self.reported, path.dtype)[path]
