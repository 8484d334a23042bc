"""Blocked Gibbs: all states by forward filtering and backward sampling, then all parameters."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax

from bayeshmm.inference.mcmc.chains import BLOCK, Sampler
from bayeshmm.inference.mcmc.overrelaxation import CORRELATION, overrelaxed
from bayeshmm.inference.mcmc.splitmix import SPLITMIX
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate.base import xlogy
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import key_of

# The first sweep counts the data this much, so chains start twice as wide as the posterior.
_DISPERSAL = 0.25


def suits(joint: Joint, batch: Batch) -> bool:
    """Whether Gibbs is exact. With weights, each copy of a sequence would need its own path."""
    return batch.weight is None and not obstacles(joint)


def obstacles(joint: Joint) -> list[str]:
    """The parameters that have no conjugate update."""
    components = [component for component in joint.components if not component.closed_form]
    return [
        parameter.name
        for component in components
        for parameter in component.parameters
        if parameter.size
    ]


def sweep(
    joint: Joint, batch: Batch, params: Values, key: Array, weight: Array, correlation: Array
) -> tuple[Values, Array]:
    """New parameters, and the log-likelihood of the old ones."""
    path_key, draw_key, accept_key, *keys = jax.random.split(key, 3 + len(joint.components))
    states, log_increments = joint.hidden(params, batch).drawn(path_key)
    work = [x for x in zip(joint.components, batch.inputs, keys, strict=True) if x[0].conjugate]
    posteriors = [
        component.posterior(params, inputs, replace(states, key=key), weight)
        for component, inputs, key in work
    ]
    drawn = dict(params)
    moved = overrelaxed(draw_key, posteriors, [x[0].own(params) for x in work], correlation)
    for (component, _, _), values in zip(work, moved, strict=True):
        drawn |= component.prefixed(values)
    drawn = joint.complete(drawn)
    if joint.initial.is_stationary and joint.dynamics.conjugate is not None:
        # The conjugate draw ignores the first states, so it is a Metropolis proposal.
        starts = states.inner.among(batch.starts).reshape(params["initial"].shape)
        log_ratio = (xlogy(starts, drawn["initial"]) - xlogy(starts, params["initial"])).sum()
        accept = jnp.log(jax.random.uniform(accept_key)) < log_ratio
        for name in ("transition", "initial"):
            drawn[name] = jnp.where(accept, drawn[name], params[name])
    return drawn, log_increments.sum()


@dataclass(frozen=True)
class Gibbs(Sampler):
    """The state of a chain is its packed parameters."""

    name = "gibbs"
    title = "Gibbs"
    stats = ("lp",)

    @classmethod
    def blank_state(cls, joint: Joint) -> Array:
        return joint.pack(joint.start)

    @staticmethod
    @compiled
    def block(
        joint: Joint, batch: Batch, state: Array, key_data: Array, span: Array
    ) -> tuple[Array, Array]:
        begin, count, thin = span
        # With every state known there is no memory to undo.
        correlation = jnp.where((batch.real & (batch.known < 0)).any(), CORRELATION, 0)

        def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            packed, rows = carry
            params = joint.unpack(packed)
            key, is_first = key_of(key_data, begin + i, SPLITMIX), begin + i == 0
            settings = jnp.where(is_first, _DISPERSAL, 1), jnp.where(is_first, 0, correlation)
            drawn, log_likelihood = sweep(joint, batch, params, key, *settings)
            row = jnp.append(packed, log_likelihood + joint.log_prior(params))
            return joint.pack(drawn), lax.dynamic_update_index_in_dim(rows, row, i // thin, 0)

        rows = jnp.zeros((BLOCK, len(state) + 1))
        return lax.fori_loop(jnp.int32(0), count * thin, step, (state, rows))
