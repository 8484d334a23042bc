"""Gaussian emissions, with their normal-inverse-gamma prior."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.kernels.statistics import States
from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.conjugate.normal_inverse_gamma import MeanAndVariance, NormalInverseGamma
from bayeshmm.model.emissions.family import Family, Observed, scales_of
from bayeshmm.model.emissions.scaling import scale_of
from bayeshmm.model.parameters.parameter import checked
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.support.pytree import Array, Values

# The default variance is inverse gamma with this shape, worth three observations.
SHAPE = 1.5
# The default prior on a mean is this many standard deviations of the data wide.
WIDTH = 2.5


def scale_prior(within: float, least: float | None = None) -> dist.Distribution:
    """A weak prior with mean `within` for a spread that has no conjugate one.

    It vanishes quickly below `least`, so that a run of one repeated value cannot collapse a state.
    """
    least = within / 2 if least is None else least
    return dist.InverseGamma(1 + least / within, least)


class Gaussian(Family):
    """Normal observations with mean `loc` and standard deviation `scale`; diagonal on D columns.

    Args:
        prior: A `NormalInverseGamma` over both parameters. By default it is scaled to the data.
    """

    parameters: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    sizes = ("scale",)

    def __init__(self, loc: Any = None, scale: Any = None, prior: NormalInverseGamma | None = None):
        super().__init__(loc=loc, scale=scale)
        self.set_joint_prior(prior, NormalInverseGamma)

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        centre, spread, within = scale_of(y)
        return {"loc": dist.Normal(centre, WIDTH * spread), "scale": scale_prior(within)}

    def distribution(self, loc: Array, scale: Array) -> dist.Distribution:
        return dist.Normal(loc, scale)

    def log_prob(self, y: Array, loc: Array, scale: Array) -> Array:
        # Multiplying by the inverse keeps the division out of the loop over steps.
        return -0.5 * ((y - loc) * (1 / scale)) ** 2 - jnp.log(np.sqrt(2 * np.pi) * scale)

    def matched(self, y: np.ndarray) -> Values:
        return {"loc": y.mean(), "scale": y.std()}

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Conjugate | None:
        loc, scale = slots["loc"], slots["scale"]
        known_sd = scale.fixed is not None
        takes_loc = loc.prior is None or (known_sd and type(loc.prior) is dist.Normal)
        if loc.shared or scale.prior is not None or not takes_loc:
            return None
        prior = self.arguments.get("prior")
        if prior is None:
            centre, spread, within = scales_of(observed)
            width = WIDTH * spread
            if loc.prior is not None:
                centre, width = loc.prior.loc, loc.prior.scale
            count = ((scale.fixed if known_sd else within) / width) ** 2
            prior = NormalInverseGamma(centre, count, SHAPE, (SHAPE - 1) * within**2)

        def read(name: str, slot: Slot, constraint: Any = constraints.positive) -> Array | None:
            if slot.fixed is not None:
                return None
            return checked(f"The prior's {name}", getattr(prior, name), slot.axes, constraint)

        mean = read("loc", loc, constraints.real), read("count", loc)
        return MeanAndVariance(*mean, read("shape", scale), read("scale", scale), scale.fixed)

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        seen = observed["seen"][:, None]
        deviation = jnp.where(seen, observed["y"][:, None] - states.of(values["loc"]), 0)
        return states.total((1.0 * seen, deviation, deviation**2))
