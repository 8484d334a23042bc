"""Families of proportions."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy.special import logit

from bayeshmm.data import Table
from bayeshmm.model.conjugate.base import TINY
from bayeshmm.model.emissions.family import Columns, Family, Observed, scales_of
from bayeshmm.model.emissions.incomplete import incomplete_beta
from bayeshmm.model.emissions.log_gamma import log_gamma
from bayeshmm.model.emissions.scaling import scale_of
from bayeshmm.model.parameters.parameter import Parameter, Proportional
from bayeshmm.model.parameters.transforms import Bounded
from bayeshmm.support.pytree import Array, Values


class Beta(Family):
    """Proportions with mean `concentration1` / (`concentration1` + `concentration0`)."""

    parameters: ClassVar = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    sizes = ("concentration1", "concentration0")
    support = constraints.open_interval(0.0, 1.0)

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        # The variance of the log-odds is about 1 / concentration1 + 1 / concentration0, so each
        # is largest in the state that lies nearest to its own end.
        precision = 1 + scale_of(logit(y)).within ** -2

        def prior(gap: np.ndarray) -> dist.Distribution:
            return dist.Gamma(1.5, max(np.quantile(gap, 0.1), gap.mean() / 100) / precision)

        return {"concentration1": prior(1 - y), "concentration0": prior(y)}

    def distribution(self, concentration1: Array, concentration0: Array) -> dist.Distribution:
        return dist.Beta(concentration1, concentration0)

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        return observed | {"log_y": np.log(observed["y"]), "log_rest": np.log1p(-observed["y"])}

    def log_density(self, values: Values, observed: Observed) -> Array:
        a, b = values["concentration1"], values["concentration0"]
        terms = (a - 1) * observed["log_y"][:, None] + (b - 1) * observed["log_rest"][:, None]
        # JAX's betaln is right to only six digits.
        return self.over_seen(terms + (log_gamma(a + b) - log_gamma(a) - log_gamma(b)), observed)

    def cdf(self, y: Array, concentration1: Array, concentration0: Array) -> Array:
        y = jnp.clip(y, 0, 1)
        return incomplete_beta(concentration1, concentration0, y, 1 - y)

    def matched(self, y: np.ndarray) -> Values:
        total = y.mean() * (1 - y.mean()) / y.var() - 1
        return {"concentration1": total * y.mean(), "concentration0": total * (1 - y.mean())}

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        return jnp.clip(super().sample(key, values, observed), TINY, np.nextafter(1, 0))

    def with_transforms(self, parameters: list[Parameter], observed: Observed) -> list[Parameter]:
        """The data fix the concentrations' ratio better than their size, so it is a coordinate."""
        ones, zeros = parameters
        transform = zeros.transform
        is_positive = (
            isinstance(transform, Bounded) and transform.high is None and not np.any(transform.low)
        )
        if not is_positive or ones.shape != zeros.shape or type(zeros) is not Parameter:
            return parameters
        return [ones, Proportional(**vars(zeros), to=ones.name)]

    def features(self, observed: Observed) -> np.ndarray:
        return np.arcsin(np.sqrt(super().features(observed)))

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        # With one concentration fixed, the other cannot close in on a point.
        if not self.parameters.keys() <= values.keys():
            return None
        spread = np.sqrt(1 / values["concentration1"] + 1 / values["concentration0"])
        # The log gammas cancel to noise, which stops a climb short of the usual mark of a collapse.
        within = scales_of(observed | {"y": logit(observed["y"])}).within
        return 0.03 * spread / np.minimum(within, 1)

    def advice(self, value: float) -> str:
        if value == 0:
            return (
                "For exact zeros use ZeroInflated(Beta()), or Binomial on the counts behind them."
            )
        if value == 1:
            return "For exact ones fit 1 - y with ZeroInflated(Beta()), or Binomial on the counts."
        return "Divide percentages by 100, and use NaN for a missing value."
