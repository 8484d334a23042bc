"""The coefficients of a multinomial logit over moves: their coordinates, prior and pooling."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.parameters.priors import describe, show
from bayeshmm.model.parameters.transforms import Masked, Shape, Simplex, Transform, placed
from bayeshmm.model.terms.basis import Basis
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class Standardised(Masked):
    """Coefficients (K, K, terms) in the user's units, free as those of standardised terms."""

    basis: Basis

    def link(self, value: Array) -> Array:
        return self.basis.standard(value)

    def inverse(self, linked: Array) -> Array:
        return self.basis.in_units(linked)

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
    def against(self) -> Simplex:
        return self.odds

    def rebased(self, values: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.odds.rebased(np.moveaxis(values, -1, 0)), 0, -1)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        if not isinstance(self.transform, Standardised):
            return 0.0
        standard = self.transform.basis.standard(params[self.name])
        # Over log-odds, the Dirichlet density has the powers `counts` rather than `counts` - 1.
        log_probs = jnp.where(self.odds.mask, self.odds.log_probs(standard[..., 0]), 0)
        slopes = standard[..., 1:] / self.slope_scale
        squares, moves = (slopes**2).sum(1), self.odds.mask.sum(1, keepdims=True)
        squares = jnp.where(self.correlated, 2 * (squares - slopes.sum(1) ** 2 / moves), squares)
        return (self.counts * log_probs).sum() - 0.5 * squares.sum()

    def declare(self, params: Values) -> Array:
        if not isinstance(self.transform, Standardised):
            return super().declare(params)
        rows = Dirichlet("transition_at_mean", self.counts, False)
        intercepts = self.odds.link(rows.declare(numpyro.sample, {})[rows.name])
        sloped = self.transform.mask[..., 1:]
        prior = dist.Normal(0, self.slope_scale).expand([int(sloped.sum())]).to_event()
        slopes = placed(numpyro.sample("transition_slopes_standardised", prior), sloped)
        # The symmetric square root of the correlation matrix.
        moves = self.odds.mask.sum(1)[:, None, None]
        common = sloped * slopes.sum(1, keepdims=True) / (np.sqrt(moves) + 1)
        slopes = jnp.where(self.correlated[..., None], (slopes + common) / np.sqrt(2), slopes)
        standard = jnp.concatenate([intercepts[..., None], slopes], -1)
        return numpyro.deterministic(self.name, self.transform.basis.in_units(standard))

    def constants(self) -> list[np.ndarray]:
        singled_out = self.odds.reference & (self.odds.leaving > 2) & ~self.correlated
        return [*super().constants(), 1.0 * singled_out, self.counts]

    def describe(self) -> str | None:
        if self.transform is None:
            return super().describe()
        return f"{self.name}: {describe_prior(self.counts, self.slope_scale)}"


@pytree
class Intercepts(Transform):
    """Groups shift the intercepts of coefficients (K, K, terms), and share their slopes."""

    centre: Array
    odds: Simplex

    def link(self, value: Array) -> Array:
        return value[..., 0] + value @ self.centre

    def shifted(self, baseline: Array, effects: Array) -> Array:
        return baseline[..., 0] + effects

    def unshifted(self, baseline: np.ndarray) -> np.ndarray:
        return baseline[..., 0]

    def effects(self, baseline: Array, values: Array) -> Array:
        return values - baseline[..., 0]

    def free(self, shape: Shape) -> np.ndarray:
        return self.odds.free(shape)

    def __str__(self) -> str:
        return "the log-odds scale"


def describe_prior(counts: Array, slope_scale: Array) -> str:
    return (
        f"rows at the mean covariates ~ Dirichlet({describe(concentration=counts)}), "
        f"slopes per sd ~ Normal(0, {show(slope_scale)})"
    )
