"""The rates of a chain in continuous time, as a parameter with its prior."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.model.parameters.labelled import aligned
from bayeshmm.model.parameters.parameter import Axes, Parameter, checked
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.parameters.supports import support_of
from bayeshmm.model.parameters.transforms import MaskedPositive
from bayeshmm.support.pytree import Array, Values, pytree, static

RATE = "transition_rate"
_GAPS_A_STAY = 10  # at the default prior's median, unless the sequences are shorter
_LOG_SD = 2.0


@pytree
class PerTime(MaskedPositive):
    """Rates, whose coordinates do not depend on the unit of time."""

    unit: Array

    def link(self, value: Array) -> Array:
        return super().link(value / self.unit)

    def inverse(self, linked: Array) -> Array:
        return super().inverse(linked) * self.unit


@pytree
class RateMatrix(Parameter):
    """(from_state, to_state), with 0 on the diagonal and for a move that is not allowed.

    Attributes:
        is_default: Whether the prior is the default, whose mode MAP takes over the log rates.
    """

    is_default: bool = static(default=True)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        if self.prior is None:
            return 0.0
        rates = jnp.where(self.varies(), params[self.name], 1)
        terms = self.prior.build().log_prob(rates)
        terms += self.is_default * (1 - sampling) * jnp.log(rates)
        return jnp.where(self.varies(), terms, 0).sum()

    def declare(self, params: Values) -> Array:
        if self.prior is None:
            return super().declare(params)
        prior = self.prior.build().expand(self.shape).to_event()
        rates = numpyro.sample(f"{self.name}_entries", prior)
        return numpyro.deterministic(self.name, jnp.where(self.varies(), rates, 0))

    def constants(self) -> list[np.ndarray]:
        if self.prior is None:
            return [self.start]
        leaves = (np.broadcast_to(x, self.shape) for x in jax.tree.leaves(self.prior))
        return [1.0 * self.varies(), *(np.where(self.varies(), x, 0) for x in leaves)]


def bind_rates(
    axes: Axes, moves: np.ndarray, prior: Any, table: Table | None, values: Values
) -> RateMatrix:
    """The rates of these `moves`: free, or fixed where `values` gives them."""
    if RATE in values:
        return RateMatrix(RATE, axes, _given(values[RATE], axes, moves))
    if not moves.any():
        return RateMatrix(RATE, axes, 0.0 * moves)
    assert table is not None
    gaps = table.gaps()[~table.is_first]
    count = np.clip(len(gaps) / len(table.names), 1, _GAPS_A_STAY)
    unit = np.array(1 / (count * np.median(gaps)) if len(gaps) else 1.0)
    typical = unit / np.maximum(moves.sum(1, keepdims=True), 1)
    own = Stored.of(dist.LogNormal(np.log(typical), _LOG_SD) if prior is None else prior)
    return RateMatrix(RATE, axes, moves * typical, PerTime.of(moves, unit), own, prior is None)


def check_prior(prior: Any, num_states: int) -> None:
    """Raise ValueError unless it is None or a prior on positive numbers, for all rates or each."""
    if prior is None:
        return
    if isinstance(prior, dist.Distribution) and not prior.event_dim:
        support = support_of(prior)
        is_positive = not np.any(support.low) and np.isinf(support.high).all()
        is_alike = prior.shape() in ((), (num_states, num_states))
        if is_positive and is_alike and not prior.support.is_discrete:
            return
    raise ValueError(
        "The prior of Rates must be a NumPyro distribution over all positive numbers, such as a "
        f"Gamma or a LogNormal, for one rate or with the shape {num_states, num_states}."
    )


def _given(value: Any, axes: Axes, moves: np.ndarray) -> np.ndarray:
    """Checked rates. The diagonal may be 0, or that of the generator."""
    given = checked(RATE, aligned(RATE, value, axes, absent=0.0), axes, constraints.real)
    rates = given * (1 - np.eye(len(moves)))
    if (rates < 0).any() or (np.diagonal(given) > 0).any():
        raise ValueError(
            f"{RATE} must hold rates of 0 or more, and on its diagonal 0 or minus their sums; got "
            f"{given.tolist()}."
        )
    for i, j in np.argwhere((rates > 0) & ~moves)[:1]:
        raise ValueError(
            f"{RATE} is {rates[i, j]:g} from {axes[0][1][i]!r} to {axes[0][1][j]!r}, a move that "
            "allowed= or exact= forbids."
        )
    return rates
