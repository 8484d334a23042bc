"""Mean-adjusted lags: an autoregression in deviations from each state's level (Hamilton, 1989)."""

import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table, grid
from bayeshmm.model.parameters.transforms import Real
from bayeshmm.model.terms.slopes import Slopes
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class Deviations(Slopes):
    """Coefficients (state, lag) on how far each earlier value lay from its own step's level.

    A level is the parameter with its other terms, so this adds nothing to it.
    """

    def read_at(self, at: Table, training: Table | None, needed: np.ndarray | None) -> Array:
        return None

    def added(self, params: Values, inputs: Array) -> Array:
        return jnp.zeros((self.shape[0], len(inputs)))

    def adjusted(
        self, params: Values, lags: Array, inside: Array, levels: list[Array], histories: Array
    ) -> Array:
        """The parameter at each step and history, (T, N).

        Args:
            lags: The earlier values (T, order), on the scale of the link.
            inside: Whether each of those steps is in the sequence.
            levels: Each state's level (T, K), now and then at each lag.
            histories: The states now and at each lag, (T or 1, N, 1 + order).
        """
        is_real = isinstance(self.link, Real)
        own = [
            jnp.take_along_axis(level if is_real else jnp.log(level), histories[..., lag], 1)
            for lag, level in enumerate(levels)
        ]
        total, coef = own[0], jnp.asarray(params[self.name])[histories[..., 0]]
        for lag, level in enumerate(own[1:]):
            total += coef[..., lag] * jnp.where(inside[:, [lag]], lags[:, [lag]] - level, 0)
        return total if is_real else jnp.exp(total)


def lags_inside(table: Table, order: int) -> np.ndarray:
    """Whether the step at each lag is in the same sequence, (T, order)."""
    return grid.positions(table.lengths)[:, None] > np.arange(order)
