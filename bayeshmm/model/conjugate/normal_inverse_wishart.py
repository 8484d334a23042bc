"""The matrix-normal inverse-Wishart prior of regression coefficients and a covariance matrix.

A mean vector is the case of one term, and a single response the case of one column.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import constraints

from bayeshmm.model.conjugate.base import (
    Conjugate,
    Goal,
    Site,
    digamma,
    gamma_divergence,
    over_shared,
)
from bayeshmm.model.conjugate.normal_inverse_gamma import root_inverse_gamma
from bayeshmm.model.parameters.parameter import checked
from bayeshmm.model.parameters.priors import describe
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.terms.basis import Basis
from bayeshmm.support.pytree import Array, Values, pytree, static


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """covariance ~ InverseWishart(df, scale_matrix) and mean ~ Normal(loc, covariance / count).

    Each argument is the same for all states, or has a leading axis with an entry for each.
    """

    loc: Any
    count: Any
    df: Any
    scale_matrix: Any


class DefaultWishart(NormalInverseWishart):
    """One that was scaled to the data, and not stated by the user."""


@pytree
class MeanAndCovariance(Conjugate):
    """The prior over whichever of a mean, of P terms by D columns, and a covariance are free.

    Attributes:
        loc: (K, P, D), in the terms of `basis`. None if the mean is fixed, and so is `count`.
        count: The precision (K, P, P) over those terms, in observations.
        df: None if the covariance is fixed, and so is `scale`. `covariance` then holds it.
        names: Those of the mean and of the covariance.
        shape: The mean's reported shape after its states, which may leave out P or D.
        is_sd: Whether there is one column, whose spread is reported as a standard deviation.
        is_default: Whether MAP is to weigh it as the prior of one mean and one variance. The mode
            of the density itself shrinks a covariance by about n / (n + 2 D + P).
    """

    loc: Array
    count: Array
    df: Array
    scale: Array
    covariance: Array
    basis: Basis
    names: tuple[str, str] = static()
    shape: tuple[int, ...] = static()
    is_sd: bool = static()
    is_default: Array = False

    @classmethod
    def of(
        cls, names: tuple[str, str], slots: dict[str, Slot], prior: Any, basis: Basis
    ) -> "MeanAndCovariance":
        """Check a `NormalInverseWishart` whose `loc` and `count` are in the terms of `basis`."""
        mean, spread = (slots[name] for name in names)
        is_sd, terms = not spread.constraint.event_dim, len(basis.unit)
        matrices = (*spread.axes, *[("column", (0,))] * 2) if is_sd else spread.axes
        loc = count = df = scale = covariance = None

        def read(name: str, axes: tuple, constraint: constraints.Constraint) -> np.ndarray:
            return checked(f"The prior's {name}", getattr(prior, name), axes, constraint)

        if mean.fixed is None:
            loc = read("loc", mean.axes, constraints.real).reshape(mean.shape[0], terms, -1)
            count = np.array(np.broadcast_to(prior.count, (mean.shape[0], terms, terms)))
        if spread.fixed is None:
            df = read("df", matrices[:-2], constraints.greater_than(len(matrices[-1][1]) - 1))
            scale = read("scale_matrix", matrices, constraints.positive_definite)
        else:
            covariance = spread.fixed[..., None, None] ** 2 if is_sd else spread.fixed
        about = names, mean.shape[1:], is_sd, np.array(isinstance(prior, DefaultWishart))
        return cls(loc, count, df, scale, covariance, basis, *about)

    def update(self, statistics: tuple[Array, Array, Array, Array], values: Values) -> Self:
        # Sums of the products of terms and of residuals from `values`, so no digits cancel.
        n, terms, cross, residuals = statistics
        posterior = self
        if self.count is not None:
            current = self.mean_in(values)
            offset, count = self.loc - current, self.count + terms
            shift = _solve(count, self.count @ offset + cross)
            # This form is least at `shift`, so an error in that cannot make it negative.
            residuals += shift.mT @ (terms @ shift - cross) - cross.mT @ shift
            is_diagonal = np.eye(residuals.shape[-1], dtype=bool)
            residuals = jnp.where(is_diagonal, jnp.maximum(residuals, 0), residuals)
            residuals += (offset - shift).mT @ self.count @ (offset - shift)
            posterior = replace(posterior, loc=current + shift, count=count)
        if self.df is None:
            return posterior
        scale = self.scale + over_shared(residuals, self.scale)
        return replace(
            posterior, df=self.df + over_shared(n, self.df), scale=(scale + scale.mT) / 2
        )

    def mode(self, values: Values) -> Values:
        if self.df is None:
            return self._reported(self.loc, None)
        power = (self.df + self._power)[..., None, None]
        covariance = jnp.where(power > 1e-9, self.scale / power, self.covariance_in(values))
        return self._reported(self.loc, covariance)

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        count = sum(x.size for x in (self.loc, self.scale) if x is not None)
        if self.df is None or self.scale is None:
            return jnp.zeros(0), (count,)
        return (self.df[..., None] - jnp.arange(self.scale.shape[-1])) / 2, (count,)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        mean = covariance = None
        if self.scale is None:
            root = _root(self.covariance)
        else:
            # Bartlett's factor of a standard Wishart matrix.
            bartlett = jnp.tril(normal[-self.scale.size :].reshape(self.scale.shape), -1)
            bartlett += jnp.eye(self.scale.shape[-1]) * jnp.sqrt(2 * jnp.exp(log_gamma))[..., None]
            root = _divide(bartlett, _root(self.scale).mT).mT
            covariance = root @ root.mT
        if self.loc is not None:
            step = normal[: self.loc.size].reshape(self.loc.shape) @ root.mT
            mean = self.loc + _divide(_root(self.count).mT, step, lower=False)
        return self._reported(mean, covariance)

    def log_density(self, values: Values) -> Array:
        return self.log_terms(values).sum()

    def log_terms(self, values: Values) -> Array:
        """`log_density` for each covariance."""
        whiten, log_determinant = whitening(self.covariance_in(values))
        precision, squares = whiten.mT @ whiten, 0.0
        if self.loc is not None:
            offset = self.mean_in(values) - self.loc
            squares = over_shared(offset.mT @ self.count @ offset, precision)
        if self.df is None:
            return -(precision * squares).sum((-2, -1)) / 2
        trace = (precision * (squares + self.scale)).sum((-2, -1))
        return -((self.df + self._power) * log_determinant + trace) / 2

    def log_height(self, at_peak: Array) -> Array:
        """The log of the peak or the integral of exp(`log_terms`), less what `df` alone sets."""
        power = self.df + at_peak * self._power
        height = -power / 2 * whitening(self.scale)[1]
        if self.count is None:
            return height
        return height - (1 - at_peak) * self.scale.shape[-1] / 2 * whitening(self.count)[1]

    def log_jacobian(self, values: Values) -> Array:
        if self.df is None:
            return 0.0
        log_determinant = whitening(self.covariance_in(values))[1].sum()
        return (self.is_sd - self._spared) / 2 * log_determinant

    def declare(self, site: Site, values: Values) -> Values:
        mean, spread = self.names
        drawn = {}
        if self.df is not None and self.scale is not None:
            if self.is_sd:
                prior = root_inverse_gamma(self.df / 2, self.scale[..., 0, 0] / 2)
            else:
                prior = dist.InverseWishart(self.df, scale_matrix=self.scale)
            drawn[spread] = site(spread, prior.to_event())
        if self.count is not None:
            columns = _root(self.covariance_in(drawn) if drawn else self.covariance)
            prior = self.basis.normal(self.loc, whitening(self.count)[0].mT, columns, self.shape)
            drawn[mean] = site(mean, prior.to_event())
        return drawn

    def for_estimator(self, goal: Goal) -> Self:
        if goal != "ml":
            return self
        flat = self if self.count is None else replace(self, count=0 * self.count)
        if self.df is None or self.scale is None:
            return flat
        return replace(flat, df=0 * self.df - self._power, scale=0 * self.scale)

    def typical(self) -> dict[str, tuple[Array, Array]]:
        covariance = self.covariance if self.df is None else self.scale / self.df[..., None, None]
        sd = np.sqrt(np.diagonal(covariance, 0, -2, -1))
        mean = unit = None
        if self.count is not None:
            count = np.minimum(np.diagonal(self.count, 0, -2, -1), 1)[..., None]
            unit = np.sqrt(self.basis.inverse**2 @ (sd[..., None, :] ** 2 / count))
            mean, unit = (x.reshape(-1, *self.shape) for x in (self.basis.inverse @ self.loc, unit))
        spread = sd[..., 0] if self.is_sd else covariance
        return {self.names[0]: (mean, unit), self.names[1]: (spread, 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        both = zip(self.names, ([self.loc, self.count], [self.df, self.scale]), strict=True)
        return {name: arrays for name, arrays in both if arrays[0] is not None}

    @property
    def _harmonic_covariance(self) -> Array:
        """The inverse of the expected precision."""
        return self.covariance if self.df is None else self.scale / self.df[..., None, None]

    @property
    def _halves(self) -> Array:
        """The shapes of the gammas whose product is a Wishart's determinant."""
        return self.noise()[0]

    def effective(self) -> Values:
        return self._reported(self.loc, None if self.df is None else self._harmonic_covariance)

    def correction(self, statistics: tuple[Array, ...]) -> Array:
        n, terms = statistics[:2]
        total = 0.0
        if self.df is not None:
            total += n * (digamma(self._halves) - jnp.log(self.df[..., None] / 2)).sum(-1) / 2
        if self.loc is not None:
            total -= self.loc.shape[-1] * (terms * _inverse(self.count)[0]).sum((-2, -1)) / 2
        return total

    def divergence(self, prior: Self) -> Array:
        total = 0.0
        if self.loc is not None:
            (inverse, log_determinant), offset = _inverse(self.count), self.loc - prior.loc
            ratio = (inverse * prior.count).sum((-2, -1)) - self.loc.shape[-2]
            total += (
                self.loc.shape[-1] * (ratio + log_determinant - whitening(prior.count)[1]).sum() / 2
            )
            total += (
                _inverse(self._harmonic_covariance)[0] * (offset.mT @ prior.count @ offset)
            ).sum() / 2
        if self.df is not None and self.scale is not None:
            inverse, log_determinant = _inverse(self.scale)
            ratio = (inverse * prior.scale).sum((-2, -1)) - self.scale.shape[-1]
            total += (
                self.df * ratio + prior.df * (log_determinant - whitening(prior.scale)[1])
            ).sum() / 2
            total += gamma_divergence(self._halves, 1.0, prior._halves, 1.0)
        return total

    def __str__(self) -> str:
        given = {}
        if self.count is not None:
            count = self.basis.matrix.T @ self.count @ self.basis.matrix
            size = np.sqrt(np.diagonal(count, 0, -2, -1))
            count = np.where(abs(count) > 1e-12 * size[..., None] * size[:, None], count, 0)
            given = {"loc": self.typical()[self.names[0]][0], "count": count}
        if self.df is not None and self.scale is not None:
            gamma = {"shape": self.df / 2, "scale": self.scale[..., 0, 0] / 2}
            given |= gamma if self.is_sd else {"df": self.df, "scale_matrix": self.scale}
        spread = "InverseGamma" if self.is_sd else "InverseWishart"
        name = ("" if self.loc is None else "Normal") + ("" if self.df is None else spread)
        return f"{name}({describe(**given)})"

    @property
    def _power(self) -> Array:
        """Twice the power of 1 / determinant in the density, less `df`."""
        assert self.scale is not None and self.df is not None
        rows = 0 if self.loc is None else self.loc.shape[0] * self.loc.shape[1] / self.df.size
        return self.scale.shape[-1] + 1 + rows - self._spared

    @property
    def _spared(self) -> Array:
        """What MAP leaves out of that power under a default prior."""
        terms = 1 if self.loc is None else self.loc.shape[1]
        return self.is_default * (2.0 * self.scale.shape[-1] + terms - 3)

    def mean_in(self, values: Values) -> Array:
        return self.basis.matrix @ values[self.names[0]].reshape(self.loc.shape)

    def covariance_in(self, values: Values) -> Array:
        spread = values[self.names[1]]
        return spread[..., None, None] ** 2 if self.is_sd else spread

    def _reported(self, mean: Array, covariance: Array) -> Values:
        values = {}
        if mean is not None:
            values[self.names[0]] = (self.basis.inverse @ mean).reshape(-1, *self.shape)
        if covariance is not None:
            sd = jnp.sqrt(jnp.maximum(covariance[..., 0, 0], 0))
            values[self.names[1]] = sd if self.is_sd else covariance
        return values


def whitening(covariance: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factors of covariance matrices, and their log determinants."""
    root = _root(covariance)
    identity = jnp.broadcast_to(jnp.eye(root.shape[-1]), root.shape)
    log_determinant = 2 * jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(-1)
    return _divide(root, identity), log_determinant


# A call into LAPACK costs more than all the rest for a matrix of one entry.


def _root(matrices: Array) -> Array:
    return jnp.sqrt(matrices) if matrices.shape[-1] == 1 else jnp.linalg.cholesky(matrices)


def _divide(triangles: Array, right: Array, lower: bool = True) -> Array:
    if triangles.shape[-1] == 1:
        return right / triangles
    return solve_triangular(triangles, right, lower=lower)


def _solve(count: Array, right: Array) -> Array:
    """Least squares, with no move in a direction that nothing informs."""
    size = jnp.diagonal(count, 0, -2, -1)[..., None]
    size = jnp.sqrt(jnp.where(size > 0, size, 1))
    if count.shape[-1] == 1:
        return right / size**2
    inverse = jnp.linalg.pinv(count / (size * size.mT), 1e-13, hermitian=True) / (size * size.mT)
    # An inverse loses as many digits as `count` is ill-conditioned, and this wins them back.
    rough = inverse @ right
    return rough + inverse @ (right - count @ rough)


def _inverse(matrices: Array) -> tuple[Array, Array]:
    """The inverses, and the log determinants of the matrices themselves."""
    whiten, log_determinant = whitening(matrices)
    return whiten.mT @ whiten, log_determinant
