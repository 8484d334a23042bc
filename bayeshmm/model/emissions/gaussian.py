"""Gaussian emissions, with their normal-inverse-gamma prior."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.model.conjugate import Conjugate, Goal, Site, pooled
from bayeshmm.model.emissions.family import Family, Observed, scales_of
from bayeshmm.model.emissions.scaling import scale_of
from bayeshmm.model.parameter import Slot, checked
from bayeshmm.model.priors import describe
from bayeshmm.model.pytree import Array, Values, pytree
from bayeshmm.model.states import States

# The default variance is inverse gamma with this shape, worth three observations.
SHAPE = 1.5
# The default prior on a mean is this many standard deviations of the data wide.
WIDTH = 2.5


@dataclass(frozen=True, eq=False)
class NormalInverseGamma:
    """variance ~ InverseGamma(shape, scale) and mean ~ Normal(loc, variance / count).

    Each argument is a number, or an array with an entry for each state.
    """

    loc: Any
    count: Any
    shape: Any
    scale: Any


@pytree
class MeanAndVariance(Conjugate):
    """The normal-inverse-gamma prior, over whichever of `loc` and `scale` are free.

    `loc` and `count` are None if the mean is fixed. `shape` and `scale` are None if the standard
    deviation is, and `sd` then holds it.
    """

    loc: Array
    count: Array
    shape: Array
    scale: Array
    sd: Array

    def update(self, statistics: tuple[Array, Array, Array], values: Values) -> Self:
        # The sums are of deviations from the current means, so no digits cancel.
        n, first, squares = statistics
        posterior = self
        if self.loc is not None:
            offset, count = self.loc - values["loc"], self.count + n
            shift = (self.count * offset + first) / jnp.where(count > 0, count, 1)
            squares = squares + self.count * offset**2 - count * shift**2
            posterior = replace(posterior, loc=values["loc"] + shift, count=count)
        if self.shape is None:
            return posterior
        shape = self.shape + pooled(n, self.shape) / 2
        scale = self.scale + pooled(jnp.maximum(squares, 0), self.shape) / 2
        return replace(posterior, shape=shape, scale=scale)

    @property
    def _power(self) -> Array:
        """The power of 1 / variance in the density, less `shape`."""
        assert self.shape is not None
        return 1 + (0 if self.loc is None else self.loc.size / self.shape.size / 2)

    def mode(self, values: Values) -> Values:
        mode = {} if self.loc is None else {"loc": self.loc}
        if self.shape is not None:
            power = self.shape + self._power
            mode["scale"] = jnp.where(power > 1e-9, jnp.sqrt(self.scale / power), values["scale"])
        return mode

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        shapes = jnp.zeros(0) if self.shape is None else self.shape
        return shapes, (0,) if self.loc is None else self.loc.shape

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        draw = {}
        if self.scale is not None:
            # A vague prior on an empty state can ask for more than a float holds.
            draw["scale"] = jnp.sqrt(self.scale) * jnp.exp(jnp.minimum(-log_gamma / 2, 200))
        if self.count is not None:
            draw["loc"] = self.loc + normal * draw.get("scale", self.sd) / jnp.sqrt(self.count)
        return draw

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        sd = self.sd if self.scale is None else values["scale"]
        if self.scale is not None:
            log_gamma = jnp.log(self.scale / sd**2)
        if self.count is not None:
            normal = (values["loc"] - self.loc) * jnp.sqrt(self.count) / sd
        return log_gamma, normal

    def log_density(self, values: Values) -> Array:
        return self.log_terms(values).sum()

    def log_terms(self, values: Values) -> Array:
        """`log_density` for each variance."""
        variance, squares = values["scale"] ** 2, 0.0
        if self.loc is not None:
            squares = pooled(self.count * (values["loc"] - self.loc) ** 2 / 2, variance)
        if self.shape is None:
            return -squares / variance
        return -(self.shape + self._power) * jnp.log(variance) - (self.scale + squares) / variance

    def log_height(self, at_peak: Array) -> Array:
        """The log of the peak or the integral of exp(`log_terms`), less what `shape` alone sets."""
        height = -(self.shape + at_peak * self._power) * jnp.log(self.scale)
        return height if self.count is None else height - (1 - at_peak) * jnp.log(self.count) / 2

    def log_jacobian(self, values: Values) -> Array:
        return 0.0 if self.shape is None else jnp.log(values["scale"]).sum()

    def declare(self, site: Site, values: Values) -> Values:
        drawn = {}
        if self.shape is not None:
            drawn["scale"] = site("scale", root_inverse_gamma(self.shape, self.scale).to_event())
        if self.count is not None:
            sd: Array = drawn.get("scale", self.sd)
            drawn["loc"] = site("loc", dist.Normal(self.loc, sd / jnp.sqrt(self.count)).to_event())
        return drawn

    def aimed(self, goal: Goal) -> Self:
        if goal != "ml":
            return self
        flat = self if self.count is None else replace(self, count=0 * self.count)
        if self.shape is None:
            return flat
        return replace(flat, shape=0 * self.shape - self._power, scale=0 * self.shape)

    def typical(self) -> dict[str, tuple[Array, Array]]:
        sd = self.sd if self.shape is None else np.sqrt(self.scale / self.shape)
        unit = None if self.count is None else sd / np.sqrt(np.minimum(self.count, 1))
        return {"loc": (self.loc, unit), "scale": (sd, 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        both = {"loc": [self.loc, self.count], "scale": [self.shape, self.scale]}
        return {name: arrays for name, arrays in both.items() if arrays[0] is not None}

    def __str__(self) -> str:
        if self.shape is None:
            return f"Normal({describe(loc=self.loc, scale=self.sd / np.sqrt(self.count))})"
        variance = describe(shape=self.shape, scale=self.scale)
        if self.loc is None:
            return f"sqrt(InverseGamma({variance}))"
        return f"NormalInverseGamma({describe(loc=self.loc, count=self.count)}, {variance})"


def root_inverse_gamma(shape: Array, scale: Array) -> dist.Distribution:
    """The distribution of a standard deviation whose variance is inverse gamma."""
    root = dist.transforms.PowerTransform(0.5)
    return dist.TransformedDistribution(dist.InverseGamma(shape, scale), root)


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
    multivariate = True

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
