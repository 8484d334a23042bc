"""A channel's log density, averaged over a conjugate distribution of its parameters.

Whatever a family leaves unseen within a state, such as a mixture's component or the gaps in a
vector, is summed out after the averaging, which is the best that a variational bound can do.
"""

from typing import Any

import jax.numpy as jnp

from bayeshmm.kernels.statistics import EachStep
from bayeshmm.model.conjugate.dirichlet import Beta
from bayeshmm.model.conjugate.expectations import correction, effective
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.family import Family, Observed
from bayeshmm.model.emissions.inflated import ZeroInflated
from bayeshmm.model.emissions.mixture import GaussianMixture
from bayeshmm.support.pytree import Array, Values


def averaged(
    channel: Channel, q: Any, params: Values, observed: Observed, num_states: int
) -> tuple[Values, Array]:
    """Effective parameters, and what to add (T or 1, K or 1) to the log density at them.

    `params` supplies the fixed ones. The others come back under the channel's own names, and may
    have an axis of states where they are shared.
    """
    values = channel.by_state(params, num_states)
    return _averaged(channel.family, q, values, observed, num_states)


def obstacle(channel: Channel, observed: Observed) -> str | None:
    """Why a conjugate channel cannot be averaged over these data, if it cannot."""
    family, seen = channel.family, observed["seen"].reshape(len(observed["seen"]), -1)
    family = family.family if isinstance(family, ZeroInflated) else family
    if isinstance(family, GaussianMixture) and (seen.any(1) != seen.all(1)).any():
        return (
            f"rows that hold only some of the columns {list(channel.columns)} of a GaussianMixture"
        )
    return None


def _averaged(
    family: Family, q: Any, values: Values, observed: Observed, size: int
) -> tuple[Values, Array]:
    if isinstance(family, ZeroInflated):
        return _inflated(family, q.factors, values, observed, size)
    if isinstance(family, GaussianMixture):
        return _components(q.factors, values, observed), jnp.zeros((1, 1))
    values = _updated(values, effective(q))
    terms = correction(q, family.statistics(values, observed, EachStep(size)))
    return values, terms.sum(tuple(range(2, terms.ndim)))


def _updated(values: Values, changes: Values) -> Values:
    return values | {name: jnp.broadcast_to(x, values[name].shape) for name, x in changes.items()}


def _components(factors: dict, values: Values, observed: Observed) -> Values:
    """Each component's correction is the same at every step, so it goes into its weight."""
    for factor in factors.values():
        values = _updated(values, effective(factor))
    if "normal" not in factors:
        return values
    terms = correction(factors["normal"], (jnp.ones(values["loc"].shape),))
    return values | {"probs": values["probs"] * jnp.exp(terms.sum(tuple(range(2, terms.ndim))))}


def _inflated(
    family: ZeroInflated, factors: dict, values: Values, observed: Observed, size: int
) -> tuple[Values, Array]:
    gate, terms = values["gate"], jnp.zeros((1, 1))
    closed, opened = gate, 1 - gate
    if "gate" in factors:
        both = effective(factors["gate"].cells)["gate"]
        closed, opened = both[..., 0], both[..., 1]
    if "family" in factors:
        rest = {name: value for name, value in values.items() if name != "gate"}
        values, terms = _averaged(family.family, factors["family"], rest, observed["inner"], size)
        if isinstance(factors["family"], Beta):
            # This correction is the same at every seen step, zeros too, so it joins the gate.
            opened, terms = opened * jnp.exp(terms.min(0)), jnp.zeros((1, 1))
    total = closed + opened
    values = values | {"gate": jnp.broadcast_to(closed / total, gate.shape)}
    return values, terms + observed["seen"][:, None] * jnp.log(total)
