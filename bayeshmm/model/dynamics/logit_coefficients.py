"""The coefficients of a multinomial logit over moves: their coordinates, prior and pooling."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.parameters.links import Link, LogOdds
from bayeshmm.model.parameters.masked import Masked
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.parameters.priors import describe, show
from bayeshmm.model.parameters.spaces import Shape
from bayeshmm.model.terms.basis import Basis
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class Standardised(Masked):
    """Coefficients (K, K, terms) in the user's units, free as those of standardised terms."""

    basis: Basis

    def constrain(self, free: Array, shape: Shape) -> tuple[Array, Array]:
        return self.basis.in_units(self.placed(free)), 0.0

    def unconstrain(self, value: Array) -> Array:
        return self.basis.standard(value)[self.mask]

    def embed(self, value: np.ndarray) -> np.ndarray:
        # Staying has no coefficients of its own, so it stands for all of a state's departures.
        standard = self.basis.standard(value)
        stay = np.eye(self.shape[0])[..., None]
        return standard + stay * standard.sum(-2, keepdims=True)


@pytree
class MoveCoefficients(Parameter):
    """The matrix at the mean of the covariates is Dirichlet(`counts`), and slopes are normal.

    Attributes:
        correlated: (K, 1), whether a row's slopes have correlation 1/2, as where a state may not
            stay. Every pair of its moves then has the same prior, whichever is the reference.
    """

    odds: Any = None
    counts: Array = None
    slope_scale: Array = None
    correlated: Array = None

    @property
    def against(self) -> LogOdds:
        return self.odds

    def rebased(self, values: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.odds.rebased(np.moveaxis(values, -1, 0)), 0, -1)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        if not isinstance(self.space, Standardised):
            return 0.0
        standard = self.space.basis.standard(params[self.name])
        logits = jnp.where(self.odds.allowed, standard[..., 0], -jnp.inf)
        # Over log-odds, the Dirichlet density has the powers `counts` rather than `counts` - 1.
        log_probs = standard[..., 0] - jax.nn.logsumexp(logits, -1, keepdims=True)
        slopes = standard[..., 1:] / self.slope_scale
        squares, moves = (slopes**2).sum(1), self.odds.allowed.sum(1, keepdims=True)
        squares = jnp.where(self.correlated, 2 * (squares - slopes.sum(1) ** 2 / moves), squares)
        return (self.counts * log_probs).sum() - 0.5 * squares.sum()

    def declare(self, params: Values) -> Array:
        if not isinstance(self.space, Standardised):
            return super().declare(params)
        rows = Dirichlet("transition_at_mean", self.counts, False)
        intercepts = self.odds.position(rows.declare(numpyro.sample, {})[rows.name])
        sloped = Masked.of(self.space.mask[..., 1:])
        prior = dist.Normal(0, self.slope_scale).expand([sloped.size(())]).to_event()
        slopes = sloped.placed(numpyro.sample("transition_slopes_standardised", prior))
        # The symmetric square root of the correlation matrix.
        moves = self.odds.allowed.sum(1)[:, None, None]
        common = sloped.mask * slopes.sum(1, keepdims=True) / (np.sqrt(moves) + 1)
        slopes = jnp.where(self.correlated[..., None], (slopes + common) / np.sqrt(2), slopes)
        standard = jnp.concatenate([intercepts[..., None], slopes], -1)
        return numpyro.deterministic(self.name, self.space.basis.in_units(standard))

    def constants(self) -> list[np.ndarray]:
        singled_out = self.odds.reference & (self.odds.leaving > 2) & ~self.correlated
        return [*super().constants(), 1.0 * singled_out, self.counts]

    def describe(self) -> str | None:
        if self.space is None:
            return super().describe()
        return f"{self.name}: {describe_prior(self.counts, self.slope_scale)}"


@pytree
class Intercepts(Link):
    """Groups shift the intercepts of coefficients (K, K, terms), and share their slopes."""

    centre: Array
    odds: LogOdds

    def position(self, value: Array) -> Array:
        return value[..., 0] + value @ self.centre

    def shifted(self, population: Array, effects: Array) -> Array:
        return population[..., 0] + effects

    def typical(self, population: np.ndarray) -> np.ndarray:
        return population[..., 0]

    def effects(self, population: Array, values: Array) -> Array:
        return values - population[..., 0]

    def free(self, shape: Shape) -> np.ndarray:
        return self.odds.free(shape)

    def varies(self, shape: Shape) -> np.ndarray:
        return self.odds.free(shape)

    def __str__(self) -> str:
        return "the log-odds scale"


def describe_prior(counts: Array, slope_scale: Array) -> str:
    return (
        f"rows at the mean covariates ~ Dirichlet({describe(concentration=counts)}), "
        f"slopes per sd ~ Normal(0, {show(slope_scale)})"
    )
