"""Which priors of a model are defaults, and the model with those scaled to a pilot fit."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.family import Family, Observed
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.labelled import has_open
from bayeshmm.model.parameters.parameter import Parameter, Shared
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.parameters.spanning import Spanning
from bayeshmm.model.rescaling.conjugates import rescaled_prior
from bayeshmm.model.rescaling.covariances import expected_covariances
from bayeshmm.model.rescaling.spreads import FEWEST
from bayeshmm.model.specification import Specification
from bayeshmm.support.pytree import Array, Values

_UNLIKELY = 4  # a value is in the tail of a prior this far below its highest log density
_ROOM = 4  # the factor by which a spanning prior reaches past the values that it is to cover
# A size this many times from the usual has collapsed. A concentration is a spread to the power -2.
_BEYOND = 1e10


def has_default_scales(model: Specification, joint: Joint) -> bool:
    """Whether any emission parameter has a default prior, which a pilot fit might change."""
    each = zip(model.families.values(), joint.channels, strict=True)
    return any(_defaults(family, channel) for family, channel in each)


def rescaled(
    model: Specification, joint: Joint, batch: Batch, params: Values, occupancy: np.ndarray
) -> Joint:
    """`joint`, with any default prior that would overrule these `params` scaled to suit them.

    It is the very same object if all of them suit.
    """
    channels = []
    each = zip(model.families.values(), joint.channels, batch.observed, strict=True)
    for family, channel, observed in each:
        steps = _steps(occupancy, observed, batch)
        if channel.conjugate is None:
            channel = _with_separate_priors(family, channel, params, steps)
        elif "prior" not in family.arguments:
            prior = rescaled_prior(channel.conjugate, channel.own(params), steps)
            channel = channel if prior is channel.conjugate else replace(channel, conjugate=prior)
        channels.append(channel)
    if all(new is old for new, old in zip(channels, joint.channels, strict=True)):
        return joint
    return replace(joint, channels=tuple(channels))


def _steps(occupancy: np.ndarray, observed: Observed, batch: Batch) -> np.ndarray:
    """Roughly how many values of each column, or trials, each state has seen, (K, D)."""
    seen = observed["seen"].reshape(len(batch.real), -1)
    trials = observed["total"].reshape(len(seen), -1) * seen if "total" in observed else seen
    return np.outer(occupancy, trials.sum(0) / np.count_nonzero(batch.real))


def _defaults(family: Family, channel: Channel) -> dict[str, Parameter]:
    """The free parameters that the user gave no prior, under the family's names."""
    defaults = {}
    for name, parameter in zip(channel.family.parameters, channel.parameters, strict=False):
        argument = family.baselines.get(name)
        argument = argument.prior if isinstance(argument, Shared) else argument
        if (argument is None or has_open(argument)) and "prior" not in family.arguments:
            defaults[name] = parameter
    return defaults


def _with_separate_priors(
    family: Family, channel: Channel, params: Values, steps: np.ndarray
) -> Channel:
    priors = {}
    for name, own in _defaults(family, channel).items():
        if name in channel.family.sizes:
            values = params[own.name].reshape(-1, *own.shape["state" in own.dims :])
            inside: Any = getattr(own, "inside", own.start)
            start = inside.reshape(values.shape)[0]
            counted = steps.min(1) if "state" in own.dims else steps.sum(0).min(keepdims=True)
            if channel.family.parameters[name].event_dim == 2:
                priors[own.name] = _covariance_prior(start, values, counted)
            else:
                priors[own.name] = _size_prior(own.prior, start, values, counted)
    parameters = [
        p if priors.get(p.name) is None else replace(p, prior=Stored.of(priors[p.name]))
        for p in channel.parameters
    ]
    if all(new is old for new, old in zip(parameters, channel.parameters, strict=True)):
        return channel
    return replace(channel, parameters=tuple(parameters))


def _size_prior(
    prior: Stored | None, start: np.ndarray, values: np.ndarray, steps: np.ndarray
) -> Spanning | None:
    """A prior that spans the usual size and those of the states, if any is in the usual's tail."""
    steps = steps.reshape(-1, *[1] * (values.ndim - 1))
    is_clear = (steps >= FEWEST) & (abs(np.log(values / start)) < np.log(_BEYOND))
    shortfall, pull = map(np.asarray, _strain(prior, values, start))
    if not (is_clear & ((shortfall > _UNLIKELY) | (abs(pull) > 1.5 + np.sqrt(steps) / 3))).any():
        return None
    doublings = np.where(is_clear, np.log2(values / start), 0)
    low, high = np.floor(doublings.min(0).clip(max=0)), np.ceil(doublings.max(0).clip(min=0))
    return Spanning(start * 2**low / _ROOM, start * 2**high * _ROOM)


@jax.jit
def _strain(prior: Stored, values: Array, start: Array) -> tuple[Array, Array]:
    """How far below its peak the prior's density of log x is at `values`, and its slope there."""

    def log_density(logs: Array) -> Array:
        return prior.build().log_prob(jnp.exp(logs)) + logs

    around = jnp.linspace(-8, 8, 33).reshape(-1, *[1] * start.ndim)
    height, slope = jax.jvp(log_density, (jnp.log(values),), (jnp.ones_like(values),))
    return log_density(jnp.log(start) + around).max(0) - height, slope


def _covariance_prior(
    usual: np.ndarray, values: np.ndarray, steps: np.ndarray
) -> dist.Distribution | None:
    """One inverse-Wishart prior for all states: if they differ, a weak one about the tightest."""
    size = len(usual)
    if (chosen := expected_covariances(usual, values, steps)) is None:
        return None
    expected, weight = chosen
    weight = weight if len(expected) == 1 else 1.0
    tightest = np.linalg.inv(np.linalg.inv(expected).mean(0))
    return dist.InverseWishart(size + 1 + weight, scale_matrix=weight * (tightest + tightest.T) / 2)
