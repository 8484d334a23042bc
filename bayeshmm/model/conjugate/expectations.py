"""What variational Bayes needs of each conjugate distribution q over parameters.

E_q[log p(y | parameters)] is the family's own log density at the `effective` parameters, plus a
`correction` that is linear in the step's sufficient statistics. `divergence` is KL(q || prior).
Each gives NaN where q is not a proper distribution.
"""

from functools import singledispatch
from typing import Any

import jax.numpy as jnp
from jax.scipy import special

from bayeshmm.model.conjugate.base import TINY, Conjugate
from bayeshmm.model.conjugate.blend import Blend
from bayeshmm.model.conjugate.dirichlet import Beta, Dirichlet
from bayeshmm.model.conjugate.gamma import Gamma
from bayeshmm.model.conjugate.normal_inverse_gamma import MeanAndVariance
from bayeshmm.model.conjugate.normal_inverse_wishart import MeanAndCovariance, whitening
from bayeshmm.model.conjugate.product import Product
from bayeshmm.support.pytree import Array, Values


@singledispatch
def effective(q: Conjugate) -> Values:
    """The values at which the log density differs from its expectation by `correction` alone."""
    raise NotImplementedError


@singledispatch
def correction(q: Conjugate, statistics: Any) -> Array:
    """What to add, (T, K or 1, ...), given the `statistics` of `EachStep`."""
    raise NotImplementedError


@singledispatch
def divergence(q: Conjugate, prior: Any) -> Array:
    raise NotImplementedError


def _digamma(x: Array) -> Array:
    return jnp.where(x > 0, special.digamma(x), jnp.nan)


def _log_gap(shape: Array) -> Array:
    """E[log x] - log E[x] for a gamma variable."""
    return _digamma(shape) - jnp.log(shape)


def _gamma_divergence(shape: Array, rate: Array, prior_shape: Array, prior_rate: Array) -> Array:
    terms = (shape - prior_shape) * _digamma(shape) - special.gammaln(shape)
    terms += special.gammaln(prior_shape) + prior_shape * jnp.log(rate / prior_rate)
    return (terms + shape * (prior_rate / rate - 1)).sum()


# Dirichlet. The effective probabilities sum to less than 1, and need no correction.


def _expected_logs(q: Dirichlet) -> Array:
    counts = q.concentration
    return _digamma(jnp.where(counts == 0, 1, counts)) - _digamma(counts.sum(-1, keepdims=True))


@effective.register
def _(q: Dirichlet) -> Values:
    probs = jnp.maximum(jnp.exp(_expected_logs(q)), TINY)
    return {q.name: jnp.where(q.concentration == 0, 0, probs)}


@correction.register
def _(q: Dirichlet, statistics: Any) -> Array:
    return jnp.zeros((1, 1))


@divergence.register
def _(q: Dirichlet, prior: Dirichlet) -> Array:
    def log_beta(counts: Array) -> Array:
        cells = special.gammaln(jnp.where(counts == 0, 1, counts))
        return cells.sum() - special.gammaln(counts.sum(-1)).sum()

    pull = ((q.concentration - prior.concentration) * _expected_logs(q)).sum()
    return pull + log_beta(prior.concentration) - log_beta(q.concentration)


# Beta.


@effective.register
def _(q: Beta) -> Values:
    both = effective(q.cells)[q.cells.name]
    return {q.cells.name: jnp.minimum(both[..., 0] / both.sum(-1), 1 - 2.0**-53)}


@correction.register
def _(q: Beta, statistics: tuple[Array, Array]) -> Array:
    return sum(statistics) * jnp.log(effective(q.cells)[q.cells.name].sum(-1))


@divergence.register
def _(q: Beta, prior: Beta) -> Array:
    return divergence(q.cells, prior.cells)


# Gamma.


@effective.register
def _(q: Gamma) -> Values:
    return {q.name: q.concentration / q.rate}


@correction.register
def _(q: Gamma, statistics: tuple[Array, Array]) -> Array:
    return statistics[0] * _log_gap(q.concentration)


@divergence.register
def _(q: Gamma, prior: Gamma) -> Array:
    return _gamma_divergence(q.concentration, q.rate, prior.concentration, prior.rate)


# Normal-inverse-gamma.


def _variance(q: MeanAndVariance) -> Array:
    """1 over the expected precision."""
    return q.sd**2 if q.shape is None else q.scale / q.shape


@effective.register
def _(q: MeanAndVariance) -> Values:
    values = {} if q.loc is None else {"loc": q.loc}
    return values if q.shape is None else values | {"scale": jnp.sqrt(_variance(q))}


@correction.register
def _(q: MeanAndVariance, statistics: tuple[Array, ...]) -> Array:
    of_scale = 0 if q.shape is None else _log_gap(q.shape)
    return statistics[0] * (of_scale - (0 if q.count is None else 1 / q.count)) / 2


@divergence.register
def _(q: MeanAndVariance, prior: MeanAndVariance) -> Array:
    total = 0.0
    if q.loc is not None:
        ratio, offset = prior.count / q.count, (q.loc - prior.loc) ** 2 / _variance(q)
        total += (ratio - 1 - jnp.log(ratio) + prior.count * offset).sum() / 2
    if q.shape is not None:
        total += _gamma_divergence(q.shape, q.scale, prior.shape, prior.scale)
    return total


# Matrix-normal-inverse-Wishart.


def _covariance(q: MeanAndCovariance) -> Array:
    """The inverse of the expected precision."""
    return q.covariance if q.df is None else q.scale / q.df[..., None, None]


def _inverse(matrices: Array) -> tuple[Array, Array]:
    """The inverses, and the log determinants of the matrices themselves."""
    whiten, log_determinant = whitening(matrices)
    return whiten.mT @ whiten, log_determinant


def _halves(q: MeanAndCovariance) -> Array:
    """The shapes of the gammas whose product is a Wishart's determinant."""
    return q.noise()[0]


@effective.register
def _(q: MeanAndCovariance) -> Values:
    return q._reported(q.loc, None if q.df is None else _covariance(q))


@correction.register
def _(q: MeanAndCovariance, statistics: tuple[Array, ...]) -> Array:
    n, terms = statistics[:2]
    total = 0.0
    if q.df is not None:
        total += n * (_digamma(_halves(q)) - jnp.log(q.df[..., None] / 2)).sum(-1) / 2
    if q.loc is not None:
        total -= q.loc.shape[-1] * (terms * _inverse(q.count)[0]).sum((-2, -1)) / 2
    return total


@divergence.register
def _(q: MeanAndCovariance, prior: MeanAndCovariance) -> Array:
    total = 0.0
    if q.loc is not None:
        (inverse, log_determinant), offset = _inverse(q.count), q.loc - prior.loc
        ratio = (inverse * prior.count).sum((-2, -1)) - q.loc.shape[-2]
        total += q.loc.shape[-1] * (ratio + log_determinant - whitening(prior.count)[1]).sum() / 2
        total += (_inverse(_covariance(q))[0] * (offset.mT @ prior.count @ offset)).sum() / 2
    if q.df is not None and q.scale is not None:
        inverse, log_determinant = _inverse(q.scale)
        ratio = (inverse * prior.scale).sum((-2, -1)) - q.scale.shape[-1]
        total += (q.df * ratio + prior.df * (log_determinant - whitening(prior.scale)[1])).sum() / 2
        total += _gamma_divergence(_halves(q), 1.0, _halves(prior), 1.0)
    return total


# A blend. Each state's factor is taken to be its likeliest option alone, which is still a bound.


@effective.register
def _(q: Blend) -> Values:
    return effective(q.chosen())


@correction.register
def _(q: Blend, statistics: Any) -> Array:
    return correction(q.chosen(), statistics)


@divergence.register
def _(q: Blend, prior: Blend) -> Array:
    choice = jnp.argmax(q.log_weights, 0)
    log_chance = jnp.take_along_axis(prior.log_weights, choice[None], 0).sum()
    return divergence(q.chosen(), prior.chosen(choice)) - log_chance


@divergence.register
def _(q: Product, prior: Product) -> Array:
    return sum(divergence(factor, prior.factors[key]) for key, factor in q.factors.items())
