"""Families of angles."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import i0e, i1e
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.emissions.scaling import scale_of
from bayeshmm.model.emissions.special import von_mises_mass
from bayeshmm.model.parameters import priors
from bayeshmm.model.parameters.transforms import angle, circular_mean, unwrapped
from bayeshmm.support.pytree import Array, Values

# Angles are often rounded, and 3.142 is more than pi.
_ROUNDING = 0.06
_WIDEST = 3.7  # a circular sd, for ordering states that are nearly uniform
_WIDE_GAP = 0.8  # radians with no data, through which no state is likely to run


class VonMises(Family):
    """Angles in radians, with mean direction `loc` and a `concentration` that is 0 for uniform.

    The data may run from -pi to pi or from 0 to 2 pi. A prior on `loc` must be a NumPyro
    `VonMises`. Draws of `loc` lie within half a turn of their mean, so they can pass ±pi.
    """

    parameters: ClassVar = {"loc": angle, "concentration": constraints.nonnegative}
    support = constraints.circular
    sizes = ("concentration",)
    has_lags = False

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        within = min(scale_of(unwrapped(y) - circular_mean(y)).within, 1) if np.ptp(y) else 1
        return {
            "loc": priors.VonMises(circular_mean(y), 0.0),
            "concentration": dist.Gamma(1.5, 0.15 * within**2),
        }

    def distribution(self, loc: Array, concentration: Array) -> dist.Distribution:
        return priors.VonMises(loc, concentration)

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        given = self.arguments.get("loc")
        prior = getattr(given, "prior", given)
        if isinstance(prior, dist.Distribution) and not isinstance(prior, dist.VonMises):
            raise ValueError(
                f"The prior for an angle must wrap around the circle, and {type(prior).__name__} "
                "does not. Use numpyro.distributions.VonMises(direction, 1 / sd**2), or leave loc "
                "out for a uniform prior."
            )
        return self

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        return observed | {"cos": np.cos(observed["y"]), "sin": np.sin(observed["y"])}

    def log_density(self, values: Values, observed: Observed) -> Array:
        loc, concentration = values["loc"], values["concentration"]
        # The squared chord is 2 - 2 cos(y - loc), with no digits lost when it is short.
        cos, sin = observed["cos"][:, None], observed["sin"][:, None]
        # XLA takes these for cheap, and without the barrier would work them out at every step.
        east, north = lax.optimization_barrier((jnp.cos(loc), jnp.sin(loc)))
        chord = (cos - east) ** 2 + (sin - north) ** 2
        terms = -concentration / 2 * chord - jnp.log(2 * np.pi * i0e(concentration))
        return self.over_seen(terms, observed)

    def cdf(self, y: Array, loc: Array, concentration: Array) -> Array:
        """The probability of the arc from -pi up to the direction `y`."""
        y = y - 2 * np.pi * jnp.round(y / (2 * np.pi))
        mass = von_mises_mass(y - loc, concentration) - von_mises_mass(-np.pi - loc, concentration)
        return jnp.clip(mass, 0, 1)

    def matched(self, y: np.ndarray) -> Values:
        # Banerjee and others' approximation to the ML estimate of the concentration.
        length = np.hypot(np.cos(y).mean(), np.sin(y).mean())
        concentration = length * (2 - length**2) / (1 - length**2)
        return {"loc": circular_mean(y), "concentration": concentration}

    def moments(self, values: Values) -> tuple[Array, Array]:
        mean, sd = self.mean_and_sd(values)
        return mean, jnp.minimum(sd, _WIDEST)

    def mean_and_sd(self, values: Values) -> tuple[Array, Array]:
        loc, concentration = values["loc"], values["concentration"]
        length = i1e(concentration) / i0e(concentration)
        return jnp.arctan2(jnp.sin(loc), jnp.cos(loc)), jnp.sqrt(-2 * jnp.log(length))

    def features(self, observed: Observed) -> np.ndarray:
        y = super().features(observed)
        features = []
        for angles in y.T % (2 * np.pi):
            ordered = np.sort(angles[~np.isnan(angles)])
            gaps = np.diff(ordered, append=ordered[:1] + 2 * np.pi)
            # An arc can be laid out straight, where its bend cannot pass for a second feature.
            if gaps.max(initial=0) > _WIDE_GAP:
                features.append((angles - ordered[gaps.argmax()] - gaps.max() / 2) % (2 * np.pi))
            else:
                features += [np.cos(angles), np.sin(angles)]
        return np.column_stack(features)

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        if "concentration" not in values:
            return None
        return np.maximum(values["concentration"], 1) ** -0.5

    def tidy(self, draws: Values, dims: dict[str, tuple[str, ...]]) -> Values:
        return draws | {"loc": unwrapped(draws["loc"])}

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (-np.pi - _ROUNDING <= y) & (y <= 2 * np.pi + _ROUNDING)

    def requirement(self) -> str:
        return "angles in radians, from -pi to pi or from 0 to 2 pi"

    def advice(self, value: float) -> str:
        return "If these are degrees, convert them with np.deg2rad. Use NaN for a missing value."
