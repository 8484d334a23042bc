"""The coefficients of a multinomial logit over moves: their coordinates, prior and pooling."""

import jax.numpy as jnp
import numpy as np
import numpyro

from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.parameters.priors import describe
from bayeshmm.model.parameters.transforms import Shape, Simplex, Transform
from bayeshmm.model.terms.slopes import Slopes
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class MoveCoefficients(Slopes):
    """Slopes after an intercept. The matrix at the covariates' means is Dirichlet(`counts`)."""

    counts: Array = None

    def added(self, params: Values, inputs: Array) -> Array:
        coef = params[self.name]
        return coef[..., :1] + coef[..., 1:] @ inputs.T

    def embed(self, value: np.ndarray) -> np.ndarray:
        # Staying has no coefficients of its own, so it stands for all of a state's departures.
        standard, stay = super().embed(value), np.eye(self.shape[0])[..., None]
        return standard + stay * standard.sum(-2, keepdims=True)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        if self.transform is None:
            return 0.0
        # Over log-odds, the Dirichlet density has the powers `counts` rather than `counts` - 1.
        log_probs = self.odds.log_probs(self.transform.link(params[self.name])[..., 0])
        of_rows = (self.counts * jnp.where(self.odds.mask, log_probs, 0)).sum()
        return of_rows + super().log_prior(params, sampling)

    def constants(self) -> list[np.ndarray]:
        return [*super().constants(), self.counts]

    def _describe_slopes(self) -> str:
        return f"{describe_rows(self.counts)}, {super()._describe_slopes()}".removesuffix(", ")

    def _declare_standard(self) -> Array:
        rows = Dirichlet("transition_at_mean", self.counts, False)
        intercepts = self.odds.link(rows.declare(numpyro.sample, {})[rows.name])
        return super()._declare_standard().at[..., 0].set(intercepts)

    @property
    def _is_usual(self) -> np.ndarray:
        return super()._is_usual & (np.arange(self.shape[-1]) > 0)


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


def describe_rows(counts: Array) -> str:
    return f"rows at the mean covariates ~ Dirichlet({describe(concentration=counts)})"
