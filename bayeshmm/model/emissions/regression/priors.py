"""Priors for a regression, scaled to its data or carried over from the user's units."""

from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.model.conjugate.normal_inverse_gamma import NormalInverseGamma
from bayeshmm.model.conjugate.normal_inverse_wishart import DefaultWishart, NormalInverseWishart
from bayeshmm.model.emissions.gaussian import WIDTH, scale_prior
from bayeshmm.model.emissions.multivariate import default_wishart
from bayeshmm.model.emissions.scaling import scale_of
from bayeshmm.model.parameters.parameter import checked
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.terms.basis import Basis

_WINDOWS = 100
_SAMPLE = 20_000


class Sizes(NamedTuple):
    """What default priors are scaled to.

    Attributes:
        loc: Typical coefficients of the standard terms, (P, D).
        width: Their prior standard deviation, for each column.
        within: Roughly the spread of residuals within one state, for each column.
    """

    loc: np.ndarray
    width: np.ndarray
    within: np.ndarray

    @classmethod
    def of(cls, terms: np.ndarray, y: np.ndarray, seen: np.ndarray, intercept: bool) -> "Sizes":
        """From standard terms (T, P) and responses (T, D) on the scale of the predictor."""
        loc, width, within = np.zeros((terms.shape[1], y.shape[1])), [], []
        for d, used in enumerate(seen.T):
            centre, spread, _ = scale_of(y[used, d])
            loc[0, d] = centre * intercept
            width.append(WIDTH * (spread if intercept else np.hypot(centre, spread)))
            noise = _noise(terms[used], y[used, d] - loc[0, d])
            # An exact fit leaves only rounding, which says nothing of a scale.
            within.append(noise if noise > 1e-13 * abs(y[used, d]).max() else spread)
        return cls(loc, np.array(width), np.array(within))

    def conjugate(self, scale: Slot, shape: tuple[int, ...]) -> NormalInverseWishart:
        """The joint prior over the standard terms, for coefficients shaped `shape` in a state."""
        variance = self.within**2
        if scale.fixed is not None:
            is_matrix = scale.constraint.event_dim
            variance = np.diagonal(scale.fixed, 0, -2, -1) if is_matrix else scale.fixed[..., None]
            variance = variance if is_matrix else variance**2
        count = (variance / self.width**2).min(-1)[..., None, None] * np.eye(len(self.loc))
        return DefaultWishart(self.loc.reshape(shape), count, *default_wishart(self.within))

    def separate(self, basis: Basis, shape: tuple[int, ...]) -> dict[str, dist.Distribution]:
        """Independent priors of about the same widths."""
        coef = basis.normal(self.loc, np.eye(len(self.loc)), np.diag(self.width), shape)
        if len(shape) == 1:
            return {"coef": coef, "scale": scale_prior(self.within[0])}
        df, scale_matrix = default_wishart(self.within)
        return {"coef": coef, "scale": dist.InverseWishart(df, scale_matrix=scale_matrix)}


def in_basis(prior: Any, slots: dict[str, Slot], basis: Basis) -> NormalInverseWishart:
    """A user's joint prior, carried over to the standard terms."""
    coef, scale = slots["coef"], slots["scale"]
    if isinstance(prior, NormalInverseGamma) == bool(scale.constraint.event_dim):
        raise ValueError(
            "prior must be a NormalInverseGamma for one response, and a NormalInverseWishart for "
            f"several; got a {type(prior).__name__}."
        )
    if isinstance(prior, NormalInverseGamma):
        df, squares = (
            2 * checked(f"The prior's {n}", getattr(prior, n), scale.axes, constraints.positive)
            for n in ("shape", "scale")
        )
        prior = NormalInverseWishart(prior.loc, prior.count, df, squares[..., None, None])
    if coef.fixed is not None:
        return prior
    states, terms = coef.shape[:2]
    loc = checked("The prior's loc", prior.loc, coef.axes, constraints.real)
    if np.ndim(prior.count) < 2:
        each = checked("The prior's count", prior.count, coef.axes[1:2], constraints.positive)
        count = np.diag(each)
    else:
        axes = (*coef.axes[:2], ("other_term", coef.axes[1][1]))
        count = checked("The prior's count", prior.count, axes, constraints.positive_definite)
    loc = (basis.matrix @ loc.reshape(states, terms, -1)).reshape(coef.shape)
    count = basis.inverse.T @ count @ basis.inverse
    return NormalInverseWishart(loc, count, prior.df, prior.scale_matrix)


def residuals(terms: np.ndarray, y: np.ndarray) -> np.ndarray:
    """From least squares on at most a sample of the rows."""
    stride = 1 + len(y) // _SAMPLE
    return y - terms @ np.linalg.lstsq(terms[::stride], y[::stride])[0]


def _noise(terms: np.ndarray, y: np.ndarray) -> float:
    """The residual spread within a state.

    Where slopes switch, one line through all the data leaves far more than that. So lines are also
    fitted to short windows, most of which lie in one state.
    """
    noise, size = scale_of(residuals(terms, y)).within, terms.shape[1] + 8
    if len(y) < 3 * size:
        return noise
    starts = np.linspace(0, len(y) - size, min(_WINDOWS, 2000 // size + 3)).astype(int)
    rows = starts[:, None] + np.arange(size)
    left = y[rows, None] - terms[rows] @ (np.linalg.pinv(terms[rows], 1e-10) @ y[rows, None])
    local = np.sqrt((left**2).sum((1, 2)) / 8)
    local = local[local > 1e-9 * noise]
    return min(noise, float(np.median(local))) if len(local) else noise
