"""Families with one rate, for which a gamma prior is conjugate."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.arithmetic import safe_log
from bayeshmm.kernels.statistics import States
from bayeshmm.model.conjugate.gamma import Gamma
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.emissions.large import gamma_tail, poisson
from bayeshmm.model.emissions.special import log_factorial
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.support.pytree import Array, Values


class RateFamily(Family):
    """A density proportional to rate ** events * exp(-rate * exposure)."""

    parameters: ClassVar = {"rate": constraints.positive}
    sizes = ("rate",)

    def events_and_exposure(self, y: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def matched(self, y: np.ndarray) -> Values:
        events, exposure = map(np.mean, self.events_and_exposure(y))
        return {"rate": events / exposure}

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Gamma | None:
        slot = slots["rate"]
        prior = self.priors_for(observed)["rate"] if slot.prior is None else slot.prior
        if isinstance(prior, dist.Exponential):
            prior = dist.Gamma(1.0, prior.rate)
        if not isinstance(prior, dist.Gamma):
            return None
        is_default = np.array(slot.prior is None)
        return Gamma("rate", slot.full(prior.concentration), slot.full(prior.rate), is_default)

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        terms = self.events_and_exposure(observed["y"])
        return states.total(tuple(jnp.where(observed["seen"], x, 0.0)[:, None] for x in terms))

    def features(self, observed: Observed) -> np.ndarray:
        # Roots even out the spread, which grows with the mean.
        return np.sqrt(super().features(observed))


class Poisson(RateFamily):
    """Counts with mean `rate`. The default prior is Gamma(1, 1 / largest count)."""

    parameters: ClassVar = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        return {"rate": dist.Gamma(1.0, 1 / max(y.max(), 1))}

    def distribution(self, rate: Array) -> dist.Distribution:
        return dist.Poisson(rate)

    def cdf(self, y: Array, rate: Array) -> Array:
        return jnp.where(y < 0, 0, gamma_tail(jnp.floor(y) + 1, rate, upper=True))

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        return poisson(key, values["rate"]).astype(int)

    def events_and_exposure(self, y: Array) -> tuple[Array, Array]:
        return y, 1.0

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        return observed | {"log_factorial": log_factorial(observed["y"])}

    def log_density(self, values: Values, observed: Observed) -> Array:
        # The factorials cost more than all the rest, so `read` has them ready.
        y, rate = observed["y"][:, None], values["rate"]
        power = jnp.where(y == 0, 0, y * safe_log(rate))
        return self.over_seen(power - rate - observed["log_factorial"][:, None], observed)


class Exponential(RateFamily):
    """Waiting times with mean 1 / `rate`. The default prior is Gamma(1, lower quartile)."""

    support = constraints.nonnegative

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        return {"rate": dist.Gamma(1.0, np.quantile(y[y > 0], 0.25) if y.any() else 1.0)}

    def distribution(self, rate: Array) -> dist.Distribution:
        return dist.Exponential(rate, validate_args=False)

    def events_and_exposure(self, y: Array) -> tuple[Array, Array]:
        return 1.0, y

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        own = {"scale": 1 / values["rate"]} if "rate" in values else {}
        return super().relative_spread(own, observed)
