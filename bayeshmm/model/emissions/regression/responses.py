"""The distributions of a regression's response, given its linear predictor."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayeshmm.model.emissions import categorical, gaussian, large, multivariate, rates
from bayeshmm.model.emissions.family import Family, Observed
from bayeshmm.model.terms import lags
from bayeshmm.support.pytree import Array, Values


class Response(ABC):
    """A family with one parameter replaced by a linear predictor, (T, K) or (T, K, D)."""

    family: Family
    parameters: ClassVar[dict[str, constraints.Constraint]] = {"coef": constraints.real}

    @abstractmethod
    def values(self, predictor: Array, values: Values) -> Values:
        """The parameters of `family`."""

    def log_density(self, predictor: Array, values: Values, observed: Observed) -> Array:
        return self.family.log_density(self.values(predictor, values), observed)

    def link(self, y: np.ndarray) -> np.ndarray:
        """The predictor that observed values suggest, kept finite."""
        return y

    def as_lag(self, y: Array) -> Array:
        """What an earlier response contributes as a term."""
        return y

    def start(self, fixed_part: Array, slopes: Array) -> Array:
        """The lags (T, D) before a simulated sequence."""
        return jnp.zeros_like(fixed_part)

    @abstractmethod
    def noise(self, key: Array, values: Values, observed: Observed) -> Any:
        """The randomness of each step, drawn ahead of the loop over steps."""

    @abstractmethod
    def draw(self, predictor: Array, noise: Any) -> Array:
        """A response (D,) at one step."""

    def sample(
        self, key: Array, values: Values, observed: Observed, fixed_part: Array, slopes: Array
    ) -> Array:
        """Responses (T, D), given `fixed_part` and `slopes` as `lags.roll` takes them."""
        usable = observed["usable"]
        if not slopes.size:
            afresh = {name: x for name, x in observed.items() if name != "partly_held"}
            drawn = jax.vmap(self.draw)(fixed_part, self.noise(key, values, afresh))
            return jnp.where(usable[:, None], drawn, jnp.nan)

        def step(predictor: Array, x: tuple) -> tuple[Array, Array]:
            noise, y, held, usable = x

            def fill() -> Array:
                valid = usable & ~jnp.isnan(predictor)
                drawn = self.draw(jnp.where(valid, predictor, 0), noise)
                return jnp.where(held, y, jnp.where(valid, drawn, jnp.nan))

            y = jax.lax.cond(held.all(), lambda: y, fill)
            return y, self.as_lag(y)

        y, held = (observed[name].reshape(fixed_part.shape) for name in ("y", "held"))
        inputs = self.noise(key, values, observed), y, held, usable
        start = jnp.where(held, self.as_lag(y), self.start(fixed_part, slopes))
        return lags.roll(step, inputs, fixed_part, slopes, start, observed["continues"])


class Normal(Response):
    family: Family = gaussian.Gaussian()
    parameters: ClassVar = {"coef": constraints.real, "scale": constraints.positive}

    def values(self, predictor: Array, values: Values) -> Values:
        return {"loc": predictor, "scale": values["scale"]}

    def start(self, fixed_part: Array, slopes: Array) -> Array:
        return lags.resting_level(fixed_part, slopes)

    def noise(self, key: Array, values: Values, observed: Observed) -> Any:
        return (values["scale"] * jax.random.normal(key, observed["y"].shape))[:, None]

    def draw(self, predictor: Array, noise: Any) -> Array:
        return predictor + noise


class NormalVector(Normal):
    family = multivariate.MultivariateGaussian()
    parameters: ClassVar = {"coef": constraints.real, "scale": constraints.positive_definite}

    def values(self, predictor: Array, values: Values) -> Values:
        return {"loc": predictor, "covariance_matrix": values["scale"]}

    def noise(self, key: Array, values: Values, observed: Observed) -> Any:
        covariance, held = values["scale"], observed["held"]
        noise = jax.random.normal(key, (*held.shape, 1))
        noise = (jnp.linalg.cholesky(covariance) @ noise)[..., 0]
        if "partly_held" not in observed:
            return noise, None
        # The gaps in a row are drawn given the rest of it.
        both = held[:, :, None] & held[:, None, :]
        among = jnp.where(both, covariance, jnp.eye(held.shape[1]))
        return noise, (jnp.linalg.solve(among, held[..., None] * covariance), observed["y"])

    def draw(self, predictor: Array, noise: Any) -> Array:
        noise, rest = noise
        if rest is None:
            return predictor + noise
        gain, y = rest
        return predictor + noise + ((y - predictor - noise)[:, None] * gain).sum(0)


class Poisson(Response):
    family = rates.Poisson()

    def values(self, predictor: Array, values: Values) -> Values:
        return {"rate": jnp.exp(predictor)}

    def log_density(self, predictor: Array, values: Values, observed: Observed) -> Array:
        predictor = jnp.where(observed["seen"][:, None], predictor, 0)
        terms = observed["y"][:, None] * predictor - jnp.exp(predictor)
        return Family.over_seen(terms - observed["log_factorial"][:, None], observed)

    def link(self, y: np.ndarray) -> np.ndarray:
        return np.log(y + 0.5)

    def as_lag(self, y: Array) -> Array:
        # A raw count inside the exponential would explode for any positive coefficient.
        return (np if isinstance(y, np.ndarray) else jnp).log1p(y)

    def noise(self, key: Array, values: Values, observed: Observed) -> Any:
        return jax.random.key_data(jax.random.split(key, len(observed["y"])))

    def draw(self, predictor: Array, noise: Any) -> Array:
        return large.poisson(jax.random.wrap_key_data(noise), jnp.exp(predictor))


class Logistic(Response):
    family = categorical.Bernoulli()

    def values(self, predictor: Array, values: Values) -> Values:
        return {"probs": jax.nn.sigmoid(predictor)}

    def log_density(self, predictor: Array, values: Values, observed: Observed) -> Array:
        sign = 2 * observed["y"][:, None] - 1
        return Family.over_seen(jax.nn.log_sigmoid(sign * predictor), observed)

    def link(self, y: np.ndarray) -> np.ndarray:
        return np.log((y + 0.5) / (1.5 - y))

    def noise(self, key: Array, values: Values, observed: Observed) -> Any:
        return jax.random.logistic(key, (len(observed["y"]), 1))

    def draw(self, predictor: Array, noise: Any) -> Array:
        return (predictor + noise > 0).astype(float)


RESPONSES = {"gaussian": Normal(), "poisson": Poisson(), "logistic": Logistic()}
VECTOR = NormalVector()
