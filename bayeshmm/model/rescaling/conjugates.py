"""Each default conjugate prior, given the `values` of a pilot fit and the `steps` in its states.

`steps` is (K, D), since columns may have different gaps. A prior that suits comes back as it is.
"""

from dataclasses import replace
from functools import singledispatch

import numpy as np
from scipy.special import gammaln

from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.conjugate.blend import Blend
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.conjugate.gamma import Gamma
from bayeshmm.model.conjugate.normal_inverse_gamma import MeanAndVariance
from bayeshmm.model.conjugate.normal_inverse_wishart import MeanAndCovariance
from bayeshmm.model.conjugate.product import Product
from bayeshmm.model.emissions.gaussian import SHAPE, WIDTH
from bayeshmm.model.rescaling.covariances import expected_covariances
from bayeshmm.model.rescaling.spreads import FEWEST, expected_spreads, suits
from bayeshmm.support.pytree import Values

_FEW_COLUMNS = 3  # a weak prior on a covariance is harmless up to here
_FEW_SYMBOLS = 20  # and so is one count a symbol
_COUNTS = 0.5 ** np.arange(7)
_CLEAR_GAIN = 5  # in log marginal likelihood


@singledispatch
def rescaled_prior(prior: Conjugate, values: Values, steps: np.ndarray) -> Conjugate:
    return prior


@rescaled_prior.register
def _(prior: Product, values: Values, steps: np.ndarray) -> Conjugate:
    factors = dict(prior.factors)
    if "family" in factors:
        ungated = steps * (1 - np.reshape(values["gate"], (-1, steps.shape[1])))
        factors["family"] = rescaled_prior(factors["family"], values, ungated)
    if "normal" in factors:
        by_component = steps[:, None] * values["probs"][..., None]
        factors["normal"] = rescaled_prior(factors["normal"], values, by_component)
    return prior if factors == prior.factors else replace(prior, factors=factors)


@rescaled_prior.register
def _(prior: Dirichlet, values: Values, steps: np.ndarray) -> Conjugate:
    """The count for each symbol that best predicts how often the states show them."""
    size = prior.concentration.shape[-1]
    if not prior.is_default or size <= _FEW_SYMBOLS:
        return prior
    steps = steps[:, 0] if prior.concentration.ndim > 1 else steps.sum(0)[:1]
    counts = steps[:, None] * values[prior.name]
    evidence = [
        (gammaln(counts + c) - gammaln(c)).sum()
        + (gammaln(size * c) - gammaln(steps + size * c)).sum()
        for c in _COUNTS
    ]
    if max(evidence) < evidence[0] + _CLEAR_GAIN:
        return prior
    return replace(prior, concentration=prior.concentration * _COUNTS[np.argmax(evidence)])


@rescaled_prior.register
def _(prior: Gamma, values: Values, steps: np.ndarray) -> Conjugate:
    """The prior's exposure must be small beside the wait for one event in the fastest state."""
    events = (values[prior.name] * prior.rate).reshape(-1, steps.shape[1]) * (steps >= FEWEST)
    # A state that sits on zeros has no bound on its rate.
    is_slowed = (events > 1 + np.sqrt(steps) / 4) & (events < 1e7)
    if not prior.is_default or not is_slowed.any():
        return prior
    factor = 2 ** np.ceil(np.log2(np.where(is_slowed, events, 1).max(0)))
    return replace(prior, rate=prior.rate / factor.squeeze())


@rescaled_prior.register
def _(prior: MeanAndVariance, values: Values, steps: np.ndarray) -> Conjugate:
    if prior.shape is None:
        return prior
    states, size = steps.shape[:-1], steps.shape[-1]
    is_shared = prior.scale.size < steps.size

    def rows(x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.reshape(x, (-1, *steps.shape[1:])), steps.shape).reshape(-1, size)

    usual = np.sqrt(rows(prior.scale)[0] / (SHAPE - 1))
    width, offset = usual, np.zeros((1, size))
    if prior.loc is not None:
        width, offset = usual / np.sqrt(rows(prior.count)[0]), abs(rows(values["loc"] - prior.loc))
    counted = rows(steps.sum(0) if is_shared else steps)
    found = expected_spreads(usual, width, rows(values["scale"]), counted, offset)
    if found is None:
        return prior
    expected, width = found

    def option(sd: np.ndarray) -> MeanAndVariance:
        scale = np.broadcast_to((SHAPE - 1) * sd.squeeze() ** 2, prior.scale.shape).copy()
        if prior.loc is None:
            return replace(prior, scale=scale)
        count = np.broadcast_to((sd / width).squeeze() ** 2, prior.count.shape).copy()
        return replace(prior, scale=scale, count=count)

    if is_shared or len(expected) == 1:
        return option(expected.min(0))
    return Blend.of([option(sd) for sd in expected], states)


@rescaled_prior.register
def _(prior: MeanAndCovariance, values: Values, steps: np.ndarray) -> Conjugate:
    if prior.df is None or prior.scale is None:
        return prior
    size, steps = prior.scale.shape[-1], steps.min(1)
    usual, is_shared = prior.scale.reshape(-1, size, size)[0], not prior.df.ndim
    covariances = np.broadcast_to(prior.covariance_in(values), (len(steps), size, size))
    offsets, count = np.zeros((len(steps), 1, size)), 1.0
    if prior.loc is not None:
        offsets, count = prior.mean_in(values) - prior.loc, prior.count[0, 0, 0]
    counted = np.full_like(steps, steps.sum()) if is_shared else steps
    if size == 1:
        sd, distance = np.sqrt(usual[0]), np.sqrt((offsets**2).sum(1))
        about = np.sqrt(covariances[:, 0]), counted[:, None], distance
        if (found := expected_spreads(sd, sd / np.sqrt(count), *about)) is None:
            return prior
        expected, weight = found[0][..., None] ** 2, 1.0
        counts = (found[0] / found[1])[:, 0] ** 2
    else:
        pull = 1 + count * _distances(offsets, usual[None])[0]
        if size <= _FEW_COLUMNS and _suits_in_every_direction(usual, covariances, counted, pull):
            return prior
        states = slice(1 if is_shared else None)
        if (chosen := expected_covariances(usual, covariances[states], counted[states])) is None:
            return prior
        expected, weight = chosen
        # Means get room for the farthest state's, and for the whole spread of any one column.
        farthest = _distances(offsets, expected).max(1, initial=0, where=steps >= FEWEST)
        spreads = (np.diag(usual) / np.diagonal(expected, 0, 1, 2)).max(1) / count
        counts = np.minimum(size / np.maximum(WIDTH**2 * farthest / offsets.shape[1], spreads), 1)

    def option(covariance: np.ndarray, own_count: float) -> MeanAndCovariance:
        changes: dict = {
            "df": np.full(prior.df.shape, size + 1 + weight),
            "scale": np.broadcast_to(weight * covariance, prior.scale.shape).copy(),
            "count": None if prior.loc is None else prior.count * (own_count / count),
        }
        return replace(prior, **changes)

    options = [option(*each) for each in zip(expected, counts, strict=True)]
    return options[0] if len(options) == 1 else Blend.of(options, steps.shape)


def _distances(offsets: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The squared length of each state's offsets (K, P, D) under each covariance, (J, K)."""
    return (np.linalg.solve(covariances[:, None], offsets.mT) * offsets.mT).sum((2, 3))


def _suits_in_every_direction(
    usual: np.ndarray, covariances: np.ndarray, steps: np.ndarray, pull: np.ndarray
) -> bool:
    whiten = np.linalg.inv(np.linalg.cholesky(usual))
    sd = np.sqrt(abs(np.linalg.eigvalsh(whiten @ covariances @ whiten.T)))
    return bool(suits(np.ones(1), sd, steps[:, None] - len(usual), pull[:, None]).all())
