"""Families of positive numbers, such as step lengths, durations and amounts."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import States
from bayeshmm.kernels.xla.logarithm import log
from bayeshmm.model.conjugate.base import TINY, Conjugate
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.emissions.gaussian import WIDTH, Gaussian, scale_prior
from bayeshmm.model.emissions.large import gamma_tail
from bayeshmm.model.emissions.log_gamma import log_gamma
from bayeshmm.model.emissions.scaling import scale_of
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.support.pytree import Array, Values


class PositiveFamily(Family):
    """Numbers above zero, whose logarithms `read` has ready as "log_y"."""

    support = constraints.positive

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        return observed | {"log_y": np.log(observed["y"])}

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        # A draw too small for a float must stay inside the support.
        return jnp.maximum(super().sample(key, values, observed), TINY)

    def features(self, observed: Observed) -> np.ndarray:
        return super().features(_logs(observed))

    def advice(self, value: float) -> str:
        if value != 0:
            return super().advice(value)
        return f"For exact zeros use ZeroInflated({type(self).__name__}()), or NaN if missing."


class Gamma(PositiveFamily):
    """Positive numbers with a `mean` and a standard deviation `sd`."""

    parameters: ClassVar = {"mean": constraints.positive, "sd": constraints.positive}
    sizes = ("mean", "sd")

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        _, spread, within = scale_of(y)
        # States of small values have small spreads, far below that of the data as a whole.
        least = np.quantile(y, 0.1) * _log_within(y)
        return {"mean": _size_prior(y), "sd": scale_prior(spread, _clip(least, within) / 2)}

    def distribution(self, mean: Array, sd: Array) -> dist.Distribution:
        return dist.Gamma((mean / sd) ** 2, mean / sd**2)

    def log_density(self, values: Values, observed: Observed) -> Array:
        shape, rate = (values["mean"] / values["sd"]) ** 2, values["mean"] / values["sd"] ** 2
        y, log_y = observed["y"][:, None], observed["log_y"][:, None]
        constant = shape * log(rate) - log_gamma(shape)
        return self.over_seen(constant + (shape - 1) * log_y - rate * y, observed)

    def cdf(self, y: Array, mean: Array, sd: Array) -> Array:
        return gamma_tail((mean / sd) ** 2, jnp.maximum(y, 0) * mean / sd**2)

    def matched(self, y: np.ndarray) -> Values:
        # Thom's approximation to the ML estimate of the shape.
        gap = np.log(y.mean()) - np.log(y).mean()
        return {
            "mean": y.mean(),
            "sd": y.mean() * np.sqrt(4 * gap / (1 + np.sqrt(1 + 4 * gap / 3))),
        }

    def moments(self, values: Values) -> tuple[Array, Array]:
        return values["mean"], values["sd"]

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        if "sd" not in values:
            return None
        return values["sd"] / values.get("mean", np.median(observed["y"], 0))


class Weibull(PositiveFamily):
    """Positive numbers with P(Y > y) = exp(-(y / `scale`) ** `concentration`)."""

    parameters: ClassVar = {"scale": constraints.positive, "concentration": constraints.positive}
    sizes = ("scale", "concentration")

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        # The sd of log y is 1.28 / concentration. Climbs begin at the prior's mean, which must be
        # low enough that the power of the largest value does not overflow.
        rate = max(_log_within(y) / 2, np.log(y.max() / y.mean()) / 10)
        return {"scale": _size_prior(y), "concentration": dist.Gamma(2.0, rate)}

    def distribution(self, scale: Array, concentration: Array) -> dist.Distribution:
        return dist.Weibull(scale, concentration)

    def log_density(self, values: Values, observed: Observed) -> Array:
        concentration, log_y = values["concentration"], observed["log_y"][:, None]
        z = concentration * (log_y - jnp.log(values["scale"]))
        # The density is zero long before exp overflows; capping it keeps the gradient finite.
        power = jnp.exp(jnp.minimum(z, 600))
        terms = jnp.where(z < 600, jnp.log(concentration) - log_y + z - power, -jnp.inf)
        return self.over_seen(terms, observed)

    def cdf(self, y: Array, scale: Array, concentration: Array) -> Array:
        return -jnp.expm1(-((jnp.maximum(y, 0) / scale) ** concentration))

    def matched(self, y: np.ndarray) -> Values:
        concentration = np.pi / np.sqrt(6) / np.log(y).std()
        scale = y.max() * ((y / y.max()) ** concentration).mean() ** (1 / concentration)
        return {"scale": scale, "concentration": concentration}

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        return 1 / values["concentration"] if "concentration" in values else None


class LogNormal(PositiveFamily, Gaussian):
    """Positive numbers whose logarithm has mean `loc` and standard deviation `scale`.

    Args:
        prior: A `NormalInverseGamma` over both parameters. By default it is scaled to log y.
    """

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        return super().default_priors(np.log(y))

    def distribution(self, loc: Array, scale: Array) -> dist.Distribution:
        return dist.LogNormal(loc, scale)

    def log_prob(self, y: Array, loc: Array, scale: Array) -> Array:
        return super().log_prob(jnp.log(y), loc, scale) - jnp.log(y)

    def log_density(self, values: Values, observed: Observed) -> Array:
        log_y = observed["log_y"][:, None]
        return self.over_seen(super().log_prob(log_y, **values) - log_y, observed)

    def cdf(self, y: Array, loc: Array, scale: Array) -> Array:
        return ndtr((jnp.log(jnp.maximum(y, 0)) - loc) / scale)

    def matched(self, y: np.ndarray) -> Values:
        return Gaussian.matched(self, np.log(y))

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Conjugate | None:
        return super().conjugate_prior(slots, _logs(observed))

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        return super().statistics(values, _logs(observed), states)

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        return super().relative_spread(values, _logs(observed))


def _logs(observed: Observed) -> Observed:
    return {"y": observed["log_y"], "seen": observed["seen"]}


def _log_within(y: np.ndarray) -> float:
    """Roughly the spread of log y within one state."""
    return scale_of(np.log(y / y[0])).within


def _clip(least: float, within: float) -> float:
    """`least`, kept where an inverse gamma prior with that scale still has a finite mean."""
    return float(np.clip(least, 1e-6 * within, within))


def _size_prior(y: np.ndarray) -> dist.Distribution:
    """A log-normal prior with the data's mean, wide enough for states of very different sizes."""
    width = min(WIDTH * scale_of(np.log(y / y[0])).spread, 2.0)
    return dist.LogNormal(np.log(y.mean()) - width**2 / 2, width)
