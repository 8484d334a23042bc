"""Random effects: normal about 0, with a spread that is learned. Groups and smooths have them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.parameters.priors import Restricted, Stored, show
from bayeshmm.model.parameters.transforms import Masked, placed
from bayeshmm.model.terms.predictor import Effect
from bayeshmm.support.pytree import Array, Values, pytree, static

# The search for start values keeps a spread above this share of its prior's scale.
_LEAST_SPREAD = 0.15


@pytree
class Spread(Parameter):
    """Standard deviations of effects: half-normal with the given `scale`, or under `stated`.

    Attributes:
        odds: If they are those of the log-odds of moves, their transform.
    """

    scale: Array = None
    odds: Any = None
    stated: Stored | None = None

    @property
    def against(self) -> Any:
        return self.odds

    def rebased(self, values: np.ndarray) -> np.ndarray:
        return values if self.odds is None else self._both_ways(values) * self.odds.free(self.shape)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        if not isinstance(self.transform, Masked):
            return 0.0
        return self._law.log_prob(params[self.name][self.transform.mask])

    def declare(self, params: Values) -> Array:
        if not isinstance(self.transform, Masked):
            return super().declare(params)
        if self.transform.mask.all() and self.stated is None:
            return numpyro.sample(self.name, dist.HalfNormal(self.scale).to_event())
        entries = placed(numpyro.sample(f"{self.name}_entries", self._law), self.transform.mask)
        return numpyro.deterministic(self.name, self.transform.copied(entries))

    def constants(self) -> list[np.ndarray]:
        return [self.start if self.odds is None else self._both_ways(self.start)]

    def describe(self) -> str | None:
        if self.transform is None:
            return super().describe()
        return f"{self.name} ~ {self.stated or f'HalfNormal(scale={show(self.scale)})'}"

    @property
    def _law(self) -> dist.Distribution:
        """The prior of the free entries."""
        assert isinstance(self.transform, Masked)
        if self.stated is None:
            return dist.HalfNormal(self.scale[self.transform.mask]).to_event()
        prior = self.stated.build().expand([self.size])
        return Restricted(prior, dist.constraints.positive).to_event()

    def _both_ways(self, values: np.ndarray) -> np.ndarray:
        """Of a state's only two moves, either has the same spread against the other."""
        either = values.sum(-1, keepdims=True) * self.odds.mask
        return np.where(self.odds.leaving == 2, either, values)


@pytree
class RandomEffects(Effect):
    """Values (n, ...) that follow from n normal effects for each entry of a parameter.

    The free coordinates are the effects, standardised by their mean and spread given the baseline
    and the `anchor`. With no anchor that is non-centring, which suits effects with few data; with
    a sharp one it is centring, which suits those with many. Any anchor gives the same posterior.

    Attributes:
        spread: The name of the effects' standard deviation.
        scale: That of the spread's prior.
        anchor: A normal approximation of each effect's likelihood: its precision and position.
        times: In an interaction, the column of the design's matrix that multiplies the effect.
    """

    spread: str = static(default="")
    scale: Array = None
    anchor: Array = None
    times: int | None = static(default=None)

    @property
    def num_apart(self) -> int:
        """Into how many parts the first axis falls that the data inform nearly independently."""
        return 1

    def from_effects(self, params: Values, effects: Array) -> Array:
        """The reported values."""
        return effects

    def effects(self, params: Values) -> Array:
        """The inverse of `from_effects`."""
        return params[self.name]

    def rebased(self, values: np.ndarray) -> np.ndarray:
        return values if self.against is None else self.against.rebased(values)

    def constrain(self, point: Array, params: Values) -> tuple[Array, Array]:
        if not isinstance(self.transform, Masked):
            return self.start, 0.0
        mean, sd = self._given_anchor(params)
        effects = self.transform.copied(mean + sd * placed(point, self.transform.mask))
        return self.from_effects(params, effects), jnp.log(sd).sum()

    def unconstrain(self, params: Values) -> Array:
        if self.transform is None:
            return np.zeros(0)
        mean, sd = self._given_anchor(params)
        return self.transform.unconstrain((self.effects(params) - mean) / sd)

    def log_prior(self, params: Values, sampling: Array) -> Array:
        """Nothing: `log_density` is part of the model, and not a prior that ML drops."""
        return 0.0

    def log_density(self, params: Values, sampling: Array) -> Array:
        """Of the effects. It has no mode, so start values hold the spread up."""
        if not isinstance(self.transform, Masked):
            return 0.0
        spread = self._spread(params)
        squares = self.effects(params) ** 2 + (1.0 - sampling) * (_LEAST_SPREAD * self.scale) ** 2
        return jnp.where(self.transform.mask, -0.5 * squares / spread**2 - jnp.log(spread), 0).sum()

    def declare(self, params: Values) -> Array:
        if not isinstance(self.transform, Masked):
            return super().declare(params)
        prior = dist.Normal().expand([self.size]).to_event()
        noise = placed(numpyro.sample(f"{self.name}_standardised", prior), self.transform.mask)
        effects = params[self.spread] * self.transform.copied(noise)
        return numpyro.deterministic(self.name, self.from_effects(params, effects))

    def anchor_at(self, params: Values, gradient: Array, curvature: Array) -> Array:
        """The anchor, from derivatives of the log posterior in the unanchored coordinates."""
        assert isinstance(self.transform, Masked)
        spread, effects = self._spread(params), self.effects(params)
        # The standard normal prior accounts for 1 of the curvature, and the data for the rest.
        information = placed(curvature - 1, self.transform.mask)
        informed = information > 0.01
        information = jnp.where(informed, information, 1)
        pull = (placed(gradient, self.transform.mask) + effects / spread) / jnp.sqrt(information)
        newton = spread * jnp.clip(pull, -3, 3) / jnp.sqrt(information)
        position = self._origin(params) + effects + newton
        return jnp.where(informed, jnp.stack([information / spread**2, position]), 0)

    def _origin(self, params: Values) -> Array:
        """What the effects are centred on where they have many data."""
        return 0.0

    def _spread(self, params: Values) -> Array:
        assert isinstance(self.transform, Masked)
        return jnp.where(self.transform.mask, params[self.spread], 1)

    def _given_anchor(self, params: Values) -> tuple[Array, Array]:
        precision, position = self.anchor
        variance = 1 / (precision + self._spread(params) ** -2)
        gap = self.link.shortest(position - self._origin(params))
        return variance * precision * gap, jnp.sqrt(variance)
