"""Extra zeros on top of another family."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.arithmetic import safe_log
from bayeshmm.kernels.statistics import Drawn, States
from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.conjugate.dirichlet import Beta
from bayeshmm.model.conjugate.product import Product
from bayeshmm.model.emissions.categorical import beta_for
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.parameters.parameter import Axes, Parameter
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.parameters.transforms import bounds
from bayeshmm.support.pytree import Array, Values


class ZeroInflated(Family):
    """Exactly 0 with probability `gate`, and otherwise a value from `family`.

    A family of counts adds zeros of its own; under a continuous one `gate` is all of them. The
    parameters are those of `family`, with the priors or values given to it, and `gate`.

    >>> from bayeshmm import Poisson
    >>> ZeroInflated(Poisson(), gate=0.1)
    ZeroInflated(family=Poisson(), gate=0.1)
    """

    def __init__(self, family: Family, gate: Any = None) -> None:
        if not isinstance(family, Family) or not _can_inflate(family):
            raise ValueError(
                "ZeroInflated takes a family of counts or of positive numbers, such as Poisson() "
                f"or Gamma(), got {family!r}."
            )
        self.family = family.changed(arguments={})
        super().__init__(gate=gate)
        self.arguments = family.arguments | self.arguments

    @property
    def parameters(self) -> dict[str, constraints.Constraint]:  # type: ignore[override]
        return self.family.parameters | {"gate": constraints.unit_interval}

    @property
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        counts = self.family.support.is_discrete
        return constraints.nonnegative_integer if counts else constraints.nonnegative

    @property
    def sizes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.family.sizes

    @property
    def multivariate(self) -> bool:  # type: ignore[override]
        return self.family.multivariate

    def obstacle_to_averaging(self, observed: Observed) -> str | None:
        return "ZeroInflated on several columns" if observed["y"].ndim == 2 else None

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        family = self._with_arguments.resolve(table, columns, _rest(values))
        return self.changed(family=family.changed(arguments={}))

    def covariates(self) -> Columns:
        return self.family.covariates()

    def axes(self, name: str, columns: Columns) -> Axes:
        return super().axes(name, columns) if name == "gate" else self.family.axes(name, columns)

    def num_columns(self, values: Values) -> int:
        return self.family.num_columns(_rest(values))

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        if not self.support.is_discrete:
            y = np.where(observed["seen"] & (observed["y"] > 0), observed["y"], np.nan)
            own = dict(zip(columns, y.reshape(len(y), -1).T, strict=True))
            table = replace(table, columns=table.columns | own)
        return observed | {"inner": self.family.read(table, columns)}

    def log_density(self, values: Values, observed: Observed) -> Array:
        if observed["y"].ndim == 2:
            own = {name: observed[name] for name in ("y", "seen", "inner")}
            return jax.vmap(self.log_density, (-1, 1))(values, own).sum(0)
        gate, zero = values["gate"], observed["y"][:, None] == 0
        inner = self._without_lags.log_density(_rest(values), observed["inner"])
        at_zero = safe_log(gate)
        if self.support.is_discrete:
            # Without a gate the sum could underflow; with one it cannot.
            summed = safe_log(gate + (1 - gate) * jnp.exp(inner))
            at_zero = jnp.where(gate == 0, inner, summed)
        return self.over_seen(jnp.where(zero, at_zero, safe_log(1 - gate) + inner), observed)

    def cdf(self, y: Array, gate: Array, **values: Array) -> Array:
        return jnp.where(y < 0, 0, gate + (1 - gate) * self.family.cdf(y, **values))

    def cdf_bounds(self, values: Values, observed: Observed) -> tuple[Array, Array]:
        gate, zero = values["gate"], observed["y"][:, None] == 0
        below, upto = self.family.cdf_bounds(_rest(values), observed["inner"])
        upto = upto if self.support.is_discrete else jnp.where(zero, 0, upto)
        return jnp.where(zero, 0, gate + (1 - gate) * below), gate + (1 - gate) * upto

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        gate_key, key = jax.random.split(key)
        y = self._without_lags.sample(key, _rest(values), observed["inner"])
        return jnp.where(jax.random.bernoulli(gate_key, values["gate"], y.shape), 0, y)

    def moments(self, values: Values) -> tuple[Array, Array]:
        return _with_zeros(values["gate"], *self.family.moments(_rest(values)))

    def marginal(self, values: Values, observed: Observed) -> tuple[Family, Values]:
        family, own = self._without_lags.marginal(_rest(values), observed["inner"])
        return self.changed(family=family), own | {"gate": values["gate"]}

    def mean_and_sd(self, values: Values) -> tuple[Array, Array]:
        return _with_zeros(values["gate"], *self.family.mean_and_sd(_rest(values)))

    def can_predict(self, observed: Observed) -> Array:
        return self.family.can_predict(observed["inner"])

    def typical_moments(self, values: Values, parameters: tuple[Parameter, ...]) -> tuple:
        return _with_zeros(values["gate"], *self.family.typical_moments(_rest(values), parameters))

    def with_transforms(self, parameters: list[Parameter], observed: Observed) -> list[Parameter]:
        return [*self.family.with_transforms(parameters[:-1], observed["inner"]), parameters[-1]]

    def priors_for(self, observed: Observed) -> dict[str, dist.Distribution]:
        return self.family.priors_for(self._informative(observed)) | {"gate": dist.Beta(1.0, 1.0)}

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Conjugate | None:
        # `statistics` treats all the zeros of a state alike, which per-step inputs would undo.
        if self.covariates():
            return None
        factors: dict[str, Any] = {}
        if any(slot.fixed is None for slot in _rest(slots).values()):
            inner = self._informative(observed)
            factors["family"] = self._with_arguments.conjugate_prior(_rest(slots), inner)
        if slots["gate"].fixed is None:
            factors["gate"] = beta_for(slots["gate"], "gate")
        return None if None in factors.values() else Product(factors)

    def averaged(self, q: Any, values: Values, observed: Observed) -> tuple[Values, Array]:
        gate, terms = values["gate"], jnp.zeros((1, 1))
        closed, opened = gate, 1 - gate
        if "gate" in q.factors:
            closed, opened = jnp.unstack(q.factors["gate"].cells.effective()["gate"], axis=-1)
        if "family" in q.factors:
            inner = q.factors["family"]
            values, terms = self.family.averaged(inner, _rest(values), observed["inner"])
            if isinstance(inner, Beta):
                # This correction is the same at every seen step, zeros too, so it joins the gate.
                opened, terms = opened * jnp.exp(terms.min(0)), jnp.zeros((1, 1))
        total = closed + opened
        values = values | {"gate": jnp.broadcast_to(closed / total, gate.shape)}
        return values, terms + observed["seen"][:, None] * jnp.log(total)

    def hides_more(self, observed: Observed) -> bool:
        return self.support.is_discrete

    def statistics(self, values: Values, observed: Observed, states: States) -> dict[str, Any]:
        seen, zero, inner = observed["seen"], observed["y"] == 0, observed["inner"]
        zeros, others = states.total((1.0 * (seen & zero)[:, None], 1.0 * (seen & ~zero)[:, None]))

        def over(steps: Array) -> Any:
            try:
                return self.family.statistics(_rest(values), inner | {"seen": steps}, states)
            except NotImplementedError:
                return ()  # The family's parameters are fixed, and only the gate is learned.

        if not self.support.is_discrete:
            return {"family": over(inner["seen"]), "gate": (zeros, others)}
        # Zeros are split between the gate and the family: in expectation, or by a draw.
        gate = values["gate"]
        own = (1 - gate) * self.family.cdf(jnp.zeros(()), **_rest(values))
        share = jnp.where(gate > 0, own / (gate + own), 1)
        if isinstance(states, Drawn):
            share = jax.random.binomial(states.key, zeros, share) / jnp.maximum(zeros, 1)
        family = jax.tree.map(lambda a, b: a + share * b, over(seen & ~zero), over(seen & zero))
        return {"family": family, "gate": (zeros * (1 - share), others + zeros * share)}

    def features(self, observed: Observed) -> np.ndarray:
        features = self.family.features(observed["inner"])
        gated = observed["seen"] & ~observed["inner"]["seen"]
        return np.where(gated.reshape(len(gated), -1), np.fmin.reduce(features), features)

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        return self.family.relative_spread(_rest(values), observed["inner"])

    @property
    def _without_lags(self) -> Family:
        """Lags are refused where they would be used, so that a saved fit with them still opens."""
        if self.family.needs.earlier_rows:
            raise ValueError("ZeroInflated takes no lags. Give earlier values a covariate column.")
        return self.family

    @property
    def _with_arguments(self) -> Family:
        return self.family.changed(arguments=_rest(self.arguments))

    def _informative(self, observed: Observed) -> Observed:
        if not observed["inner"]["seen"].any(0).all():
            raise ValueError(
                f"Every value of a column under {self!r} is zero, so nothing can be learned about "
                f"{', '.join(self.family.parameters)}. Leave the column out."
            )
        return observed["inner"]


def _rest(values: dict) -> dict:
    return {name: value for name, value in values.items() if name != "gate"}


def _with_zeros(gate: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
    return (1 - gate) * mean, jnp.sqrt((1 - gate) * (sd**2 + gate * mean**2))


def _can_inflate(family: Family) -> bool:
    over_labels = any(constraint.event_dim for constraint in family.parameters.values())
    return bounds(family.support)[0] == 0 and not over_labels and "gate" not in family.parameters
