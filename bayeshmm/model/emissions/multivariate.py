"""Vectors with a full matrix of spreads, where single entries may be missing."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import Drawn, States
from bayeshmm.model.batch import Lookup
from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.conjugate.normal_inverse_wishart import (
    DefaultWishart,
    MeanAndCovariance,
    NormalInverseWishart,
    whitening,
)
from bayeshmm.model.emissions.family import Columns, Family, Observed, scales_of
from bayeshmm.model.emissions.gaussian import SHAPE, WIDTH
from bayeshmm.model.emissions.log_gamma import log_rising
from bayeshmm.model.emissions.real import StudentT, df_prior
from bayeshmm.model.parameters.parameter import Axes, checked
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.terms.basis import Basis
from bayeshmm.support.pytree import Array, Values


class MultivariateGaussian(Family):
    """Normal vectors with mean `loc` and covariance `covariance_matrix`.

    Args:
        prior: A `NormalInverseWishart` over both parameters. By default it is scaled to the data,
            and gives each variance the prior that `Gaussian` does.
    """

    parameters: ClassVar = {
        "loc": constraints.real,
        "covariance_matrix": constraints.positive_definite,
    }
    sizes = ("covariance_matrix",)

    def __init__(
        self,
        loc: Any = None,
        covariance_matrix: Any = None,
        prior: NormalInverseWishart | None = None,
    ) -> None:
        super().__init__(loc=loc, covariance_matrix=covariance_matrix)
        self.set_joint_prior(prior, NormalInverseWishart)

    def distribution(self, loc: Array, covariance_matrix: Array) -> dist.Distribution:
        return dist.MultivariateNormal(loc, covariance_matrix)

    def cdf(self, y: Array, loc: Array, covariance_matrix: Array) -> Array:
        """Of each entry by itself."""
        mean, sd = self.moments({"loc": loc, "covariance_matrix": covariance_matrix})
        return dist.Normal(mean, sd).cdf(y)

    def moments(self, values: Values) -> tuple[Array, Array]:
        return values["loc"], jnp.sqrt(jnp.diagonal(values["covariance_matrix"], 0, -2, -1))

    def axes(self, name: str, columns: Columns) -> Axes:
        return (("column", columns), ("other_column", columns))[: 1 if name == "loc" else 2]

    def num_columns(self, values: Values) -> int:
        return np.shape(values["covariance_matrix"])[-1]

    def read(self, table: Table, columns: Columns) -> Observed:
        return with_patterns(super().read(table, columns))

    def log_density(self, values: Values, observed: Observed) -> Array:
        deviation = observed["y"][:, None] - values["loc"]
        return normal_log_density(deviation, values["covariance_matrix"], observed)

    def priors_for(self, observed: Observed) -> dict[str, dist.Distribution]:
        centre, spread, within = map(np.atleast_1d, scales_of(observed))
        df, scale_matrix = default_wishart(within)
        return {
            "loc": dist.Normal(centre, WIDTH * spread),
            "covariance_matrix": dist.InverseWishart(df, scale_matrix=scale_matrix),
        }

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Conjugate | None:
        loc, covariance = slots["loc"], slots["covariance_matrix"]
        if loc.shared or loc.prior is not None or covariance.prior is not None:
            return None
        prior = self.arguments.get("prior")
        if prior is None:
            centre, spread, within = map(np.atleast_1d, scales_of(observed))
            fixed = covariance.fixed
            variance = within**2 if fixed is None else np.diagonal(fixed, 0, -2, -1)
            count = (variance / (WIDTH * spread) ** 2).min(-1)
            prior = DefaultWishart(centre, count, *default_wishart(within))

        if loc.fixed is None:
            count = checked("The prior's count", prior.count, loc.axes[:1], constraints.positive)
            prior = replace(prior, count=count[:, None, None])
        constant = Basis(np.zeros(1), np.ones(1))
        return MeanAndCovariance.of(("loc", "covariance_matrix"), slots, prior, constant)

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        deviation = observed["y"][:, None] - states.of(values["loc"])
        deviation, unseen = completed(deviation, values["covariance_matrix"], observed, states)
        n, first = states.total((1.0 * observed["seen"].any(-1)[:, None], deviation))
        return n, n[:, None, None], first[:, None], states.products(deviation, deviation) + unseen

    def hides_more(self, observed: Observed) -> bool:
        return "patterns" in observed

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        if "covariance_matrix" not in values:
            return None
        return conditional_spread(values["covariance_matrix"], scales_of(observed).within)


class MultivariateStudentT(Family):
    """Heavy-tailed vectors about `loc`, with `df` degrees of freedom and a `scale_matrix`.

    With `df` above 2, their covariance is `scale_matrix` * df / (df - 2).
    """

    parameters: ClassVar = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale_matrix": constraints.positive_definite,
    }
    sizes = ("scale_matrix",)

    def distribution(self, df: Array, loc: Array, scale_matrix: Array) -> dist.Distribution:
        return dist.MultivariateStudentT(df, loc, jnp.linalg.cholesky(scale_matrix))

    def cdf(self, y: Array, df: Array, loc: Array, scale_matrix: Array) -> Array:
        """Of each entry by itself."""
        scale = jnp.sqrt(jnp.diagonal(scale_matrix, 0, -2, -1))
        return StudentT().cdf(y, df[..., None], loc, scale)

    def moments(self, values: Values) -> tuple[Array, Array]:
        return _NORMAL.moments(_as_normal(values))

    def mean_and_sd(self, values: Values) -> tuple[Array, Array]:
        loc, scale = self.moments(values)
        return StudentT().mean_and_sd({"df": values["df"][..., None], "loc": loc, "scale": scale})

    def axes(self, name: str, columns: Columns) -> Axes:
        return () if name == "df" else _NORMAL.axes(name, columns)

    def num_columns(self, values: Values) -> int:
        return _NORMAL.num_columns(_as_normal(values))

    def read(self, table: Table, columns: Columns) -> Observed:
        return _NORMAL.read(table, columns)

    def log_density(self, values: Values, observed: Observed) -> Array:
        deviation, df = observed["y"][:, None] - values["loc"], values["df"]
        squares, log_determinant = _distances(deviation, values["scale_matrix"], observed)
        size = observed["seen"].sum(-1, keepdims=True)
        peak = log_rising(df / 2, size / 2) - (size * np.log(2 * np.pi) + log_determinant) / 2
        return jnp.where(size > 0, peak - (df + size) / 2 * jnp.log1p(squares / df), 0)

    def priors_for(self, observed: Observed) -> dict[str, dist.Distribution]:
        loc, scale_matrix = _NORMAL.priors_for(observed).values()
        return {"df": df_prior(), "loc": loc, "scale_matrix": scale_matrix}

    def features(self, observed: Observed) -> np.ndarray:
        return StudentT().features(observed)

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        return _NORMAL.relative_spread(_as_normal(values), observed)


_NORMAL = MultivariateGaussian()


def _as_normal(values: Values) -> Values:
    return {name.replace("scale", "covariance"): value for name, value in values.items()}


def default_wishart(within: np.ndarray) -> tuple[float, np.ndarray]:
    """The degrees of freedom and scale matrix for columns with these typical spreads."""
    return 2 * SHAPE + len(within) - 1, 2 * (SHAPE - 1) * np.diag(within**2)


def conditional_spread(covariance: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Each column's spread given the others, in `unit`; 0 where they determine it."""
    unit = np.atleast_1d(unit)
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(covariance / np.outer(unit, unit)))
    eigenvalues = np.where(eigenvalues > 1e-13 * eigenvalues[..., -1:], eigenvalues, 1e-20)
    return (vectors**2 / eigenvalues[..., None, :]).sum(-1) ** -0.5


def with_patterns(observed: Observed) -> Observed:
    """Rows as (T, D), with their patterns of gaps if any row is only partly seen."""
    y, seen = (observed[key].reshape(len(observed[key]), -1) for key in ("y", "seen"))
    observed = observed | {"y": y, "seen": seen}
    if seen.all() or (seen.any(1) == seen.all(1)).all():
        return observed
    patterns, pattern = np.unique(seen, axis=0, return_inverse=True)
    # Their number is rounded up, so that new data seldom recompile.
    patterns = np.resize(patterns, (max(4, 1 << (len(patterns) - 1).bit_length()), seen.shape[1]))
    return observed | {"pattern": pattern.ravel(), "patterns": Lookup(patterns)}


def normal_log_density(deviation: Array, covariance: Array, observed: Observed) -> Array:
    """The log density (T, K) of the seen entries of deviations (T, K, D) from the mean."""
    seen = observed["seen"]
    squares, log_determinant = _distances(deviation, covariance, observed)
    terms = squares + log_determinant + np.log(2 * np.pi) * seen.sum(-1, keepdims=True)
    return jnp.where(seen.any(-1, keepdims=True), -terms / 2, 0)


def _distances(deviation: Array, covariance: Array, observed: Observed) -> tuple[Array, Array]:
    """Over the seen entries, each squared Mahalanobis distance and each log determinant."""
    deviation = jnp.where(observed["seen"][:, None], deviation, 0)
    if "patterns" in observed:
        whiten, log_determinant = (
            x[observed["pattern"]] for x in _by_pattern(covariance, observed)
        )
    else:
        whiten, log_determinant = whitening(covariance)
    return (_times(whiten, deviation) ** 2).sum(-1), log_determinant


def completed(
    deviation: Array, covariance: Array, observed: Observed, states: States
) -> tuple[Array, Array]:
    """Deviations with their gaps filled given the rest of each row; 0 in rows wholly unseen.

    Gibbs draws the gaps. EM takes their means, and also gets the summed covariance that is left.
    """
    seen = observed["seen"]
    deviation = jnp.where(seen[:, None], deviation, 0)
    if "patterns" not in observed:
        return deviation, 0.0
    whiten, _ = _by_pattern(covariance, observed)
    gain = covariance @ (whiten.mT @ whiten) * observed["patterns"].table[:, None, None, :]
    pattern, used = observed["pattern"], seen.any(-1)
    if isinstance(states, Drawn):
        noise = jax.random.normal(states.key, deviation.shape)
        guess = _times(states.of(jnp.linalg.cholesky(covariance)), noise)
        filled = guess + _times(gain[pattern, states.path][:, None], deviation - guess)
        return jnp.where(used[:, None, None], filled, 0), 0.0
    counts = states.count(jnp.where(used, pattern, -1), len(gain))
    left = jnp.einsum("kp,pkij->kij", counts, covariance - gain @ covariance)
    return _times(gain[pattern], deviation), left


def _by_pattern(covariance: Array, observed: Observed) -> tuple[Array, Array]:
    """`whitening` for each pattern and state, with unseen entries made standard and independent."""
    seen = observed["patterns"].table[:, None]
    both = seen[..., :, None] & seen[..., None, :]
    return whitening(jnp.where(both, covariance, jnp.eye(covariance.shape[-1])))


def _times(matrices: Array, vectors: Array) -> Array:
    """Matrices (K, D, D) or (T, K, D, D) times vectors (T, K, D)."""
    size = vectors.shape[-1]
    if size > 6:
        return jnp.einsum("...ij,...j->...i", matrices, vectors)
    # Written out, a short product fuses with its neighbours.
    return sum(matrices[..., j] * vectors[..., j, None] for j in range(size))
