"""Channels of several columns, and regressions on earlier rows."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import bayeshmm as bh
from validation.channels import MISSING, Channel
from validation.laws import Values, dirichlet, gamma, normal


class Counts(Channel):
    """Multinomial rows, each with its own total."""

    name, width, prior = "multinomial", 3, dirichlet(6, 4, 3)
    family = bh.Multinomial(probs=prior.stated)

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        return {"probs": self.prior.draw(rng, states)}

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        path = steps["state"]
        y = rng.multinomial(rng.integers(1, 6, len(path)), truth["probs"][path])
        return np.where(rng.random((len(y), 1)) < MISSING, np.nan, y)

    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        y = np.nan_to_num(y)[:, None, None]
        return stats.multinomial.logpmf(y, y.sum(-1), values["probs"])


class Heavy(Channel):
    """Student's t vectors with a fixed scale matrix. A row's missing entries are marginalised."""

    name, width, matrix = "heavy", 2, np.array([[1, 0.5], [0.5, 2]])
    df, loc = gamma(5, 1), normal(0, 1.5)
    family = bh.MultivariateStudentT(df.stated, loc.stated, matrix)

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        return {"df": self.df.draw(rng, states), "loc": self.loc.draw(rng, states, self.width)}

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        df, loc = (truth[name][steps["state"]] for name in ("df", "loc"))
        noise = rng.multivariate_normal([0, 0], self.matrix, len(df))
        y = loc + noise * np.sqrt(df / rng.chisquare(df))[:, None]
        y[rng.random(len(y)) < MISSING, 1] = np.nan
        return y

    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        """Of the first entry, and of the second given that."""
        (first, second), df = np.moveaxis(y[:, None, None] - values["loc"], -1, 0), values["df"]
        (_, slope), (_, variance) = self.matrix
        scale = np.sqrt((variance - slope**2) * (df + first**2) / (df + 1))
        given = stats.t.logpdf(second, df + 1, slope * first, scale)
        return stats.t.logpdf(first, df) + np.nan_to_num(given)


@dataclass
class Linear(Channel):
    """Normal rows whose mean is linear in an intercept, and perhaps in x and the row before.

    The likelihood is conditional on the rows that lack their lag. So those are drawn free of the
    state and the parameters, which makes that likelihood the exact one.
    """

    name: str
    width: int
    on_x: bool = False
    lagged: bool = False

    def __post_init__(self) -> None:
        self.count = np.array([1.0] + [4.0] * self.on_x + [16.0] * self.lagged * self.width)
        self.df, self.squares = 8.0, 5 * (0.6 * np.eye(self.width) + 0.4)
        self.loc, terms = 0.1, (["x"] * self.on_x, int(self.lagged))
        self.names = "coef", "scale"
        if self.width == 1:
            prior = bh.NormalInverseGamma(self.loc, self.count, self.df / 2, self.squares[0, 0] / 2)
            self.family = bh.Regression(*terms, prior=prior)
        elif len(self.count) > 1:
            wishart = bh.NormalInverseWishart(self.loc, self.count, self.df, self.squares)
            self.family = bh.Regression(*terms, prior=wishart)
        else:
            wishart = bh.NormalInverseWishart(self.loc, self.count[0], self.df, self.squares)
            self.family = bh.MultivariateGaussian(prior=wishart)
            self.names = "loc", "covariance_matrix"

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        covariance = stats.invwishart.rvs(self.df, self.squares, states, rng)
        root = np.linalg.cholesky(covariance.reshape(states, self.width, self.width))
        noise = rng.normal(size=(states, len(self.count), self.width))
        coef = self.loc + noise @ root.mT / np.sqrt(self.count)[:, None]
        spread = covariance if self.width > 1 else np.sqrt(covariance)
        return dict(zip(self.names, (coef.squeeze(), spread), strict=True))

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        coef, covariance = self._matrices(truth, 1)
        root, path = np.linalg.cholesky(covariance), steps["state"]
        y = rng.normal(size=(len(path), self.width))
        gone, noise = rng.random(y.shape) < MISSING, rng.normal(size=y.shape)
        y[gone] = np.nan
        for t, state in enumerate(path):
            terms = self._terms(y, steps, t)
            if not np.isnan(terms).any():
                y[t] = np.where(gone[t], np.nan, terms @ coef[state] + root[state] @ noise[t])
        return y

    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        coef, covariance = self._matrices(values, 2)
        terms = np.array([self._terms(y, steps, t) for t in range(len(y))])
        residual = y[:, None, None] - np.einsum("tp,nkpd->tnkd", terms, coef)
        seen, total = ~np.isnan(residual[:, 0, 0]), np.zeros(residual.shape[:3])
        for pattern in np.unique(seen[seen.any(1)], axis=0):
            rows, block = (seen == pattern).all(1), covariance[..., pattern, :][..., pattern]
            left = residual[rows][..., pattern]
            distance = np.einsum("tnkd,nkde,tnke->tnk", left, np.linalg.inv(block), left)
            total[rows] = -0.5 * (distance + np.linalg.slogdet(2 * np.pi * block)[1])
        return total

    def _matrices(self, values: Values, leading: int) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (..., terms, width) and covariances, whatever their reported shapes."""
        coef, spread = (values[name] for name in self.names)
        covariance = spread if self.width > 1 else spread[..., None, None] ** 2
        return coef.reshape(*coef.shape[:leading], -1, self.width), covariance

    def _terms(self, y: np.ndarray, steps: Values, t: int) -> np.ndarray:
        before = np.full(self.width, np.nan) if steps["first"][t] else y[t - 1]
        return np.array([1, *[steps["x"][t]] * self.on_x, *list(before) * self.lagged])
