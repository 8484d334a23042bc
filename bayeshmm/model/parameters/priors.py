"""NumPyro distributions as priors: kept by name, and cut to a parameter's support."""

import inspect
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, MixtureGeneral, constraints, directional, transforms

from bayeshmm.support.pytree import Array, pytree, static

_BUILT = (Distribution, transforms.Transform, constraints.Constraint)
_ATTRIBUTE = {"base_distribution": "base_dist", "transform": "_inv"}
# Arguments of transforms and constraints that are numbers, even if typed as whole ones.
_NUMBERS = {"loc", "scale", "exponent", "lower_bound", "upper_bound"}
# Matrix distributions take one of several equivalent arguments, and expose them all.
_DERIVED = {"covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix"}


@pytree
class Stored:
    """A NumPyro object as its class and the arguments that build it.

    NumPyro's own objects compare by identity, so passing one to `jit` would compile anew for
    each, and they keep the precision in which they were made.
    """

    kind: type = static()
    settings: tuple[tuple[str, Any], ...] = static()
    arguments: dict[str, Any]

    @classmethod
    def of(cls, built: Any) -> "Stored":
        constructor = type(built).__init__
        takes = {} if constructor is object.__init__ else inspect.signature(constructor).parameters
        names = [
            name
            for name, parameter in takes.items()
            if name not in ("self", "validate_args") and parameter.kind < parameter.VAR_KEYWORD
        ]
        settings, arguments = [], {}
        for name in names:
            if name in _DERIVED and "scale_tril" in names:
                continue
            if not hasattr(built, _ATTRIBUTE.get(name, name)):
                raise ValueError(
                    f"{type(built).__name__} cannot be a prior, because it does not keep its "
                    f"argument {name!r} as an attribute."
                )
            value = getattr(built, _ATTRIBUTE.get(name, name))
            if isinstance(built, MixtureGeneral) and name == "support" and built._support is None:
                # NumPyro would cut the mixture to the support of its first component.
                value = constraints.independent(constraints.real, built.event_dim)
            is_number = name in _NUMBERS or name in getattr(built, "arg_constraints", ())
            is_count = isinstance(value, int) and not is_number
            if value is None or isinstance(value, str | tuple) or is_count:
                settings.append((name, value))
            else:
                arguments[name] = jax.tree.map(_keep, value, is_leaf=_is_built)
        return cls(type(built), tuple(settings), arguments)

    def build(self) -> Any:
        def is_stored(x: Any) -> bool:
            return isinstance(x, Stored)

        arguments = jax.tree.map(
            lambda x: x.build() if is_stored(x) else x, self.arguments, is_leaf=is_stored
        )
        kind = VonMises if self.kind is directional.VonMises else self.kind
        return kind(**arguments, **dict(self.settings))

    def __str__(self) -> str:
        return f"{self.kind.__name__.lstrip('_')}({describe(**self.arguments)})"


def _is_built(value: Any) -> bool:
    return isinstance(value, _BUILT)


def _keep(value: Any) -> Any:
    return Stored.of(value) if _is_built(value) else np.array(value, float)


def show(value: Any) -> str:
    """A number or array in brief. Leading axes along which it repeats are left out."""
    if isinstance(value, Stored | list):
        return str(value) if isinstance(value, Stored) else ", ".join(map(show, value))
    value = np.asarray(value, float)
    while value.ndim and value.size and (value == value[0]).all():
        value = value[0]
    text = np.array2string(
        value, separator=", ", threshold=36, edgeitems=2, formatter={"all": "{:.4g}".format}
    )
    return " ".join(text.split())


def describe(**arguments: Any) -> str:
    """Keyword arguments in brief."""
    return ", ".join(f"{name}={show(value)}" for name, value in arguments.items())


class VonMises(directional.VonMises):
    """NumPyro's, for angles of any number of turns. A concentration of 0 makes it uniform."""

    arg_constraints: ClassVar = {"loc": constraints.real, "concentration": constraints.nonnegative}
    support = constraints.real

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        # NumPyro's sampler divides by the concentration.
        concentration = jnp.maximum(self.concentration, 1e-12)
        return directional.VonMises(self.loc, concentration).sample(key, sample_shape)


class Restricted(Distribution):
    """`base` cut to `support`. The density leaves out the constant that the cut adds."""

    pytree_data_fields = ("base", "_support")

    def __init__(self, base: Distribution, support: constraints.Constraint) -> None:
        self.base, self._support = base, support
        super().__init__(base.batch_shape, base.event_shape)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return constraints.independent(self._support, self.event_dim - self._support.event_dim)

    def log_prob(self, value: Array) -> Array:
        return self.base.log_prob(value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Rejection sampling; NaN where ten thousand tries all fall outside."""

        def retry(state: tuple[Array, Array]) -> tuple[Array, Array]:
            tries, value = state
            fresh = self.base.sample(jax.random.fold_in(key, tries), sample_shape)
            inside = jnp.expand_dims(self.support(fresh), range(-self.event_dim, 0))
            return tries + 1, jnp.where(jnp.isnan(value) & inside, fresh, value)

        start = (0, jnp.full(self.shape(sample_shape), jnp.nan))
        return jax.lax.while_loop(lambda s: (s[0] < 10_000) & jnp.isnan(s[1]).any(), retry, start)[
            1
        ]
