"""A prior for a positive size that may lie anywhere over several orders of magnitude."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from bayeshmm.support.pytree import Array

_NODES = 512
_MARGIN = 4.0  # in log x; this far outside its ends the density is below 1e-23


class Spanning(Distribution):
    """Flat in log x from `low` to `high`, with soft ends: p(x) ∝ exp(-low / x - x / high) / x.

    It is the generalised inverse Gaussian distribution of index 0.
    """

    arg_constraints: ClassVar = {"low": constraints.positive, "high": constraints.positive}
    support = constraints.positive

    def __init__(self, low: Array, high: Array, *, validate_args: bool | None = None) -> None:
        self.low, self.high = low, high
        shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        super().__init__(shape, validate_args=validate_args)

    def log_prob(self, value: Array) -> Array:
        logs, density = self._grid()
        total = density.sum(-1) * (logs[..., 1] - logs[..., 0])
        return -self.low / value - value / self.high - jnp.log(value * total)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        logs, density = self._grid()
        below = (density.cumsum(-1) - density / 2) / density.sum(-1, keepdims=True)
        uniform = jax.random.uniform(key, (*sample_shape, *self.batch_shape))
        return jnp.exp(jnp.vectorize(jnp.interp, signature="(),(n),(n)->()")(uniform, below, logs))

    def _grid(self) -> tuple[Array, Array]:
        """Values of log x, and the density there up to a constant. Its sums are exact to 1e-12."""
        low, high = (jnp.expand_dims(x, -1) for x in (self.low, self.high))
        ends = jnp.log(low) - _MARGIN, jnp.log(high) + _MARGIN
        logs = ends[0] + (ends[1] - ends[0]) * jnp.linspace(0, 1, _NODES)
        return logs, jnp.exp(-low * jnp.exp(-logs) - jnp.exp(logs) / high)
