"""A mixture of Gaussians within each state."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr, ndtri
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.arithmetic import largest, normalise, safe_log
from bayeshmm.kernels.statistics import Drawn, States
from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.conjugate.normal_inverse_gamma import NormalInverseGamma
from bayeshmm.model.conjugate.product import Product
from bayeshmm.model.emissions.family import Columns, Family, Observed, scales_of, with_effective
from bayeshmm.model.emissions.gaussian import WIDTH, Gaussian, scale_prior
from bayeshmm.model.parameters.labelled import LabelledArray, has_open
from bayeshmm.model.parameters.matching import like_orders
from bayeshmm.model.parameters.parameter import Axes, Shared
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.support.pytree import Array, Values

MAX_COMPONENTS = 100


class GaussianMixture(Family):
    """In each state, `components` Gaussians with weights `probs`; diagonal on D columns.

    `probs` is shaped (state, component), and so are `loc` and `scale`, with a last axis for the
    columns if there are several. Components are numbered by their means, unless fixed values or
    priors tell them apart.

    Args:
        prior: A `NormalInverseGamma` over `loc` and `scale`. By default that of `Gaussian`.
    """

    parameters: ClassVar = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "probs": constraints.simplex,
    }
    sizes = ("scale",)

    def __init__(
        self,
        components: int = 2,
        loc: Any = None,
        scale: Any = None,
        probs: Any = None,
        prior: NormalInverseGamma | None = None,
    ) -> None:
        if not isinstance(components, int | np.integer) or not 1 <= components <= MAX_COMPONENTS:
            raise ValueError(
                f"components must be a whole number from 1 to {MAX_COMPONENTS}, got {components!r}."
            )
        super().__init__(loc=loc, scale=scale, probs=probs)
        self.set_joint_prior(prior, NormalInverseGamma)
        self.components = int(components)
        # Both are settled by `resolve`.
        self.width: int | None = None
        self.keep_order: bool | None = None

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        def differs(name: str, array: Any) -> bool:
            axis = -1 if name == "probs" or len(columns) == 1 else -2
            if isinstance(array, LabelledArray):
                numbers = set(range(self.components))
                own = [i for i, x in enumerate(array.labels) if x is None or set(x) <= numbers]
                return any(np.ptp(array.values, i).any() for i in own)
            return np.ndim(array) >= -axis and bool(np.ptp(np.asarray(array), axis).any())

        whole = {name: given for name, given in self.arguments.items() if not has_open(given)}
        told = [differs(n, x) for n, given in whole.items() for x in _arrays(given)]
        told += [has_open(given) for given in self.arguments.values()]
        return self.changed(width=len(columns), keep_order=any(told) or None)

    def axes(self, name: str, columns: Columns) -> Axes:
        own = () if name == "probs" else super().axes(name, columns)
        return (("component", tuple(range(self.components))), *own)

    def num_columns(self, values: Values) -> int:
        return max([np.shape(value)[2] for value in values.values() if np.ndim(value) > 2] + [1])

    def log_density(self, values: Values, observed: Observed) -> Array:
        total = normalise(self._log_joint(values, observed))[1]
        return jnp.where(self._columns(observed["seen"]).any(-1)[:, None], total, 0)

    def cdf(self, y: Array, loc: Array, scale: Array, probs: Array) -> Array:
        """Of each column by itself."""
        z = (self._columns(y)[..., None, :] - self._columns(loc)) / self._columns(scale)
        return self._as_given((probs[..., None] * ndtr(z)).sum(-2))

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        pick_key, key = jax.random.split(key)
        picked = jax.random.categorical(pick_key, safe_log(values["probs"]))
        loc, scale = (values[name][jnp.arange(len(picked)), picked] for name in ("loc", "scale"))
        return loc + scale * jax.random.normal(key, loc.shape)

    def moments(self, values: Values) -> tuple[Array, Array]:
        loc, scale = self._columns(values["loc"]), self._columns(values["scale"])
        probs = values["probs"][..., None]
        mean = (probs * loc).sum(-2)
        variance = (probs * (scale**2 + (loc - mean[..., None, :]) ** 2)).sum(-2)
        return self._as_given(mean), self._as_given(jnp.sqrt(variance))

    def priors_for(self, observed: Observed) -> dict[str, dist.Distribution]:
        # Gradient ascent begins at the priors' means, and would never part equal components.
        centre, spread, within = scales_of(observed)
        tilt = np.linspace(-0.5, 0.5, self.components)
        return {
            "loc": dist.Normal(centre + np.multiply.outer(tilt, within), WIDTH * spread),
            "scale": scale_prior(np.multiply.outer(1 + tilt / 5, within)),
            "probs": dist.Dirichlet(1.5 + tilt / 5),
        }

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Conjugate | None:
        factors: dict[str, Any] = {}
        if slots["loc"].fixed is None or slots["scale"].fixed is None:
            normal = Gaussian(prior=self.arguments.get("prior"))
            factors["normal"] = normal.conjugate_prior(slots, observed)
        if (slot := slots["probs"]).fixed is None:
            is_conjugate = isinstance(slot.prior, dist.Dirichlet | None)
            factors["probs"] = slot.dirichlet("probs") if is_conjugate else None
        return None if None in factors.values() else Product(factors)

    def averaged(self, q: Any, values: Values, observed: Observed) -> tuple[Values, Array]:
        """Each component's correction is the same at every step, so it goes into its weight."""
        for factor in q.factors.values():
            values = with_effective(values, factor)
        if "normal" in q.factors:
            terms = q.factors["normal"].correction((jnp.ones(values["loc"].shape),))
            values["probs"] = values["probs"] * jnp.exp(terms.sum(tuple(range(2, terms.ndim))))
        return values, jnp.zeros((1, 1))

    def obstacle_to_averaging(self, observed: Observed) -> str | None:
        seen = self._columns(observed["seen"])
        if (seen.any(1) == seen.all(1)).all():
            return None
        return "rows that hold only some of the columns of a GaussianMixture"

    def hides_more(self, observed: Observed) -> bool:
        return True

    def statistics(self, values: Values, observed: Observed, states: States) -> dict[str, Any]:
        along = {name: states.of(value) for name, value in values.items()}
        y, seen = (self._columns(observed[name])[:, None, None] for name in ("y", "seen"))
        deviation = jnp.where(seen, y - self._columns(along["loc"]), 0)
        log_joint = self._log_joint(along, observed)
        if isinstance(states, Drawn):
            share = jax.nn.one_hot(jax.random.categorical(states.key, log_joint), self.components)
        else:
            # Equal components, as at the very start, are a saddle that EM would never leave.
            pair = self._columns(jnp.stack([values["loc"], values["scale"]]))
            share = jax.lax.cond(
                (pair == pair[:, :, :1]).all() & ~(values["probs"] == 0).any(),
                lambda: self._bands(deviation[:, :, 0], seen[:, :, 0], states),
                lambda: normalise(log_joint)[0],
            )
        weight = share[..., None] * seen
        sums = (weight, weight * deviation, weight * deviation**2)
        normal, probs = states.total((tuple(map(self._as_given, sums)), largest(weight)))
        return {"normal": normal, "probs": probs}

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        spread = super().relative_spread(values, observed)
        if spread is None:
            return None
        spread = self._columns(spread)
        if np.ndim(values.get("probs", 0)) == 2 and spread.ndim == 3:
            # A tight component around a handful of points is a spike, as such a state would be.
            steps = values["probs"] * self._columns(observed["seen"]).any(-1).sum() / len(spread)
            spike = (steps[..., None] < 5) & (spread < 0.02 * spread.max((0, 1)))
            spread = np.where(spike, 0, spread)
        return spread.min(-2)

    def alike_labels(self, dims: dict[str, tuple[str, ...]], num_states: int) -> list[int]:
        # Effects on the weights are log-odds against the first component, which sets it apart.
        on_weights = {name for name in dims if name.startswith("probs_")}
        is_pair = self.components == 2 and on_weights == {"probs_spread", "probs_by_group"}
        if self.keep_order or (on_weights and not is_pair):
            return []
        is_shared = any("state" not in dims[name] for name in self.parameters)
        return [self.components] * (1 if is_shared else num_states)

    def tidy(self, draws: Values, dims: dict[str, tuple[str, ...]]) -> Values:
        if not self.alike_labels(dims, 1):
            return draws
        embed: dict[str, Any] = {"loc": np.asarray, "scale": np.log, "probs": np.sqrt}
        arrays = {
            n: draws[n][..., None] if n == "probs" else self._columns(draws[n]) for n in embed
        }
        # A shared parameter ties the components of all states together, so it alone orders them.
        shared = {name: x[:, None] for name, x in arrays.items() if x.ndim == 3}
        with np.errstate(all="ignore"):
            profile = [embed[name](x) for name, x in (shared or arrays).items()]
        by_state = np.nan_to_num(np.concatenate(profile, -1)).swapaxes(0, 1)
        orders = np.stack([like_orders(x) for x in by_state], 1)

        def reordered(name: str, x: np.ndarray) -> np.ndarray:
            if name == "probs_spread" or "component" not in dims[name]:
                return x
            own = [i + 1 for i, dim in enumerate(dims[name]) if dim in ("state", "component")]
            index = orders if len(own) == 2 else orders[:, 0]
            index = np.expand_dims(index, [i for i in range(1, x.ndim) if i not in own])
            return np.take_along_axis(x, index, own[-1])

        return {name: reordered(name, x) for name, x in draws.items()}

    def _columns(self, x: Array) -> Array:
        """With a last axis for the columns, even if there is one."""
        return x if (self.width or 1) > 1 else x[..., None]

    def _as_given(self, x: Array) -> Array:
        return x if (self.width or 1) > 1 else x[..., 0]

    def _log_joint(self, values: Values, observed: Observed) -> Array:
        """log p(y_t, component | state), (T, K, components)."""
        y, seen = (self._columns(observed[name])[:, None, None] for name in ("y", "seen"))
        terms = Gaussian().log_prob(y, self._columns(values["loc"]), self._columns(values["scale"]))
        return safe_log(values["probs"]) + jnp.where(seen, terms, 0).sum(-1)

    def _bands(self, y: Array, seen: Array, states: States) -> Array:
        """Shares (T, K, components) that cut each state's first column into bands."""
        y, seen = y[..., 0], seen[..., 0]
        n, first, second = states.total((1.0 * seen, y, y**2))
        mean = first / jnp.maximum(n, 1e-9)
        sd = jnp.sqrt(jnp.maximum(second / jnp.maximum(n, 1e-9) - mean**2, 0))
        cuts = mean[:, None] + sd[:, None] * ndtri(jnp.arange(1, self.components) / self.components)
        return jax.nn.one_hot((y[..., None] > cuts).sum(-1), self.components)

    def __repr__(self) -> str:
        return Family.__repr__(self.changed(width=None, keep_order=None))


def _arrays(argument: Any) -> list:
    """The numbers in an argument: a fixed value, or those of a prior."""
    argument = argument.prior if isinstance(argument, Shared) else argument
    if isinstance(argument, dist.Distribution):
        return jax.tree.leaves(Stored.of(argument))
    return list(vars(argument).values()) if isinstance(argument, NormalInverseGamma) else [argument]
