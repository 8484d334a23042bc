"""Fixed effects: coefficients in the data's units, with priors on the standard terms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayeshmm.data import Table
from bayeshmm.model.parameters.priors import Stored, show
from bayeshmm.model.parameters.transforms import Masked, placed
from bayeshmm.model.terms.basis import Basis
from bayeshmm.model.terms.predictor import Effect
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Standardised(Masked):
    """Coefficients (..., terms) in the user's units, free as those of the standard terms."""

    basis: Basis

    def link(self, value: Array) -> Array:
        return self.basis.standard(value)

    def inverse(self, linked: Array) -> Array:
        return self.basis.in_units(self.copied(linked))

    def embed(self, value: np.ndarray) -> np.ndarray:
        return self.basis.standard(value)


@pytree
class Slopes(Effect):
    """Coefficients (..., term). Those of the standard terms are normal, unless a term has a prior.

    Attributes:
        centre: The values from which the terms are measured.
        slope_scale: The sd of that normal prior.
        priors: Those that the user gave, in the data's units.
        prior_of: For each term the position of its prior among those, or None.
        is_relative: For each term, whether it has an effect on every one of the `odds`.
        correlated: Whether the slopes along the last axis before the terms have correlation 1/2.
            Every pair of log-odds then has the same prior, whichever is the reference.
        is_on_lags: Whether the terms are the channel's earlier values.
    """

    centre: Array = None
    slope_scale: Array = None
    priors: tuple[Stored, ...] = ()
    prior_of: tuple[int | None, ...] = static(default=())
    is_relative: tuple[bool, ...] = static(default=())
    correlated: Array = None
    is_on_lags: bool = static(default=False)

    @property
    def columns(self) -> tuple:
        return () if self.is_on_lags else self.design.columns

    def read(self, table: Table, needed: np.ndarray) -> np.ndarray:
        return self.design.matrix(table, needed) - self.centre

    def read_at(self, at: Table, training: Table | None, needed: np.ndarray | None) -> np.ndarray:
        return self.design.matrix_at(at, training, needed) - self.centre

    def added(self, params: Values, inputs: Array) -> Array:
        return params[self.name] @ inputs.T

    def rebased(self, values: np.ndarray) -> np.ndarray:
        if self.odds is None:
            return values
        rebased = np.moveaxis(self.odds.rebased(np.moveaxis(values, -1, 0)), 0, -1)
        return np.where(self.is_relative, rebased, values)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        if not isinstance(self.transform, Standardised):
            return 0.0
        coef = params[self.name]
        slopes = jnp.where(self._is_usual, self.transform.link(coef) / self.slope_scale, 0)
        squares = slopes**2
        if self.correlated is not None:
            squares, options = squares.sum(-2), self._is_usual.sum(-2) + 1
            tied = 2 * (squares - slopes.sum(-2) ** 2 / options)
            squares = jnp.where(self._is_correlated, tied, squares)
        total = -0.5 * squares.sum()
        for j, prior in self._own_priors:
            total += jnp.where(self.transform.mask[..., j], prior.log_prob(coef[..., j]), 0).sum()
        return total

    def declare(self, params: Values) -> Array:
        if not isinstance(self.transform, Standardised):
            return super().declare(params)
        return numpyro.deterministic(self.name, self.transform.inverse(self._declare_standard()))

    def constants(self) -> list[np.ndarray]:
        if not isinstance(self.transform, Standardised):
            return [self.start]
        acts, entries = self.transform.varies(self.shape), self.shape[:-1]
        if self.odds is not None:
            # The reference is set apart only if its choice shows in the prior.
            leaving, is_usual = self.odds.leaving, np.array([i is None for i in self.prior_of])
            is_hidden = (leaving == 0) | (((leaving <= 2) | self.correlated) & is_usual)
            is_hidden = (is_hidden & self.is_relative)[..., None, :]
            acts = acts | (self.odds.reference[..., None] & is_hidden)
        leaves = jax.tree.leaves(self.priors)
        return [1.0 * acts, *(np.broadcast_to(x, entries) for x in leaves if np.ndim(x))]

    def describe(self) -> str | None:
        if self.transform is None:
            return super().describe()
        return f"{self.name}: {self._describe_slopes()}"

    def _describe_slopes(self) -> str:
        terms = zip(self.axes[-1][1], self.prior_of, strict=True)
        own = [f"{term} ~ {self.priors[i]}" for term, i in terms if i is not None]
        usual = [f"slopes per sd ~ Normal(0, {show(self.slope_scale)})"]
        return ", ".join(usual * bool(self._is_usual.any()) + own)

    def _declare_standard(self) -> Array:
        """The standard terms' free coefficients, from sites of the NumPyro model."""
        assert isinstance(self.transform, Standardised)
        stem, usual = self.name.removesuffix("_coef"), self._is_usual
        scale = jnp.broadcast_to(self.slope_scale, self.shape)[usual]
        prior, slopes = dist.Normal(0, scale).to_event(), jnp.zeros(self.shape)
        if usual.any():
            slopes += placed(numpyro.sample(f"{stem}_slopes_standardised", prior), usual)
        if self.correlated is not None:
            # The symmetric square root of the correlation matrix.
            options = usual.sum(-2, keepdims=True) + 1
            common = usual * slopes.sum(-2, keepdims=True) / (np.sqrt(options) + 1)
            is_tied = self._is_correlated[..., None, :]
            slopes = jnp.where(is_tied, (slopes + common) / np.sqrt(2), slopes)
        for j, prior in self._own_priors:
            coef = numpyro.sample(f"{self.name}_{j}", prior.expand(self.shape[:-1]).to_event())
            own = coef * self.transform.basis.unit[j] * self.transform.mask[..., j]
            slopes = slopes.at[..., j].set(own)
        return slopes

    @property
    def _own_priors(self) -> list[tuple[int, dist.Distribution]]:
        return [(j, self.priors[i].build()) for j, i in enumerate(self.prior_of) if i is not None]

    @property
    def _is_usual(self) -> np.ndarray:
        """The free entries that have the normal prior."""
        assert isinstance(self.transform, Masked)
        return self.transform.mask & np.array([i is None for i in self.prior_of])

    @property
    def _is_correlated(self) -> Array:
        return self.correlated & np.array(self.is_relative)
