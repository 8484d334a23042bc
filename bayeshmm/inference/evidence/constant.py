"""The constant that makes the sampler's prior density integrate to 1.

The NumPyro model states the same prior with all its constants, in coordinates of its own. So the
constant is the gap between the two densities at any point, once the Jacobian is counted.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to, constraints

from bayeshmm.inference.modes.bridge import Mass, log_windows
from bayeshmm.inference.prior_draws import TRACING
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.priors import Restricted
from bayeshmm.model.parameters.supports import is_kind
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import key_of, seed_key_data

_TRIALS = 4_000_000  # numbers drawn to find what share of a prior lies within its bounds


class NoEvidenceError(ValueError):
    """This fit has no marginal likelihood that can be estimated."""


def log_constant(joint: Joint) -> Mass:
    """What to add to `Joint.log_prior` and the log Jacobian. Only a cut prior gives it an error."""
    at_point, found = jax.jit(partial(_at_point, joint)), []
    for number in range(2):
        try:
            with TRACING:
                outputs = jax.device_get(at_point(key_of(seed_key_data(number))))
        except NotImplementedError:
            raise NoEvidenceError(
                "The evidence needs a proper prior on every parameter, and an ImproperUniform is "
                "not one: it would leave the result free by any constant."
            ) from None
        packed, ours, terms, jacobian, inside, variances = outputs
        # A site may hold entries that the model leaves unused, such as those of forbidden moves.
        used = jacobian.any(0)
        if used.sum() == len(jacobian):
            theirs = (terms - inside)[used].sum() - np.linalg.slogdet(jacobian[:, used])[1]
            gap = theirs - ours + log_windows(joint, packed[None])[0]
            found.append((gap, gap + inside[used].sum(), variances[used].sum()))
    if len(found) < 2 or not abs(found[0][1] - found[1][1]) < 1e-5:
        raise NoEvidenceError(
            "The constant of this prior cannot be found, so there is no evidence. Compare models "
            "by loo() or on held-out data."
        )
    return Mass(float(found[0][0]), float(np.sqrt(found[0][2])))


def _at_point(joint: Joint, key: Array) -> tuple:
    """Both densities at a random point, the NumPyro model's as a share for each coordinate."""
    start: Values = {}
    inside: Values = {}

    def begin(site: dict) -> Array:
        if site["type"] != "sample":
            return None
        law, own = _of_entries(site["fn"]), site["kwargs"]["rng_key"]
        free = biject_to(law.support).inv(law.sample(own))
        # A probability that a sparse prior draws may round to its bound.
        is_usable = jnp.isfinite(free) & (not is_kind(law.support, constraints.simplex))
        is_usable &= (abs(free) < 10) | is_kind(
            law.support, constraints.real, constraints.real_vector
        )
        start[site["name"]] = jnp.where(is_usable, free, jax.random.normal(own, free.shape) / 3)
        inside[site["name"]] = [_shared(x, free) for x in _inside(law, own)]
        return biject_to(law.support)(start[site["name"]])

    handlers.substitute(handlers.seed(joint.declare, key), substitute_fn=begin)()
    flat, unravel = ravel_pytree(start)
    jacobian, (point, terms) = jax.jacfwd(lambda x: _through(joint, unravel(x)), has_aux=True)(flat)
    params, log_jacobian = joint.constrain(point)
    ours = joint.log_prior(params) + log_jacobian
    cuts = (ravel_pytree({name: x[i] for name, x in inside.items()})[0] for i in range(2))
    return joint.pack(params), ours, terms, jacobian, *cuts


def _through(joint: Joint, free: Values) -> tuple[Array, tuple[Array, Array]]:
    """The sampler's coordinates at those of the sites, and each of those one's log density."""
    terms = {}

    def place(site: dict) -> Array:
        if site["type"] != "sample":
            return None
        law, own = _of_entries(site["fn"]), free[site["name"]]
        value = (transform := biject_to(law.support))(own)
        density = law.log_prob(value) + transform.log_abs_det_jacobian(own, value)
        terms[site["name"]] = _shared(density, own)
        return value

    params = handlers.substitute(joint.declare, substitute_fn=place)()
    point = joint.unconstrain(jax.tree.map(jnp.asarray, params))
    return point, (point, ravel_pytree(terms)[0])


def _of_entries(law: Any) -> dist.Distribution:
    """The distribution with its independent entries apart."""
    while isinstance(law, dist.Independent):
        law = law.base_dist
    return law


def _inside(law: dist.Distribution, key: Array) -> tuple[Array, Array]:
    """The log of the share of each entry's prior that its bounds leave, with its variance."""
    if not isinstance(law, Restricted):
        return jnp.zeros(law.batch_shape), jnp.zeros(law.batch_shape)
    count = int(np.clip(_TRIALS // np.prod(law.shape()), 1000, 200_000))
    outside = 1.0 * ~law.support(law.base.sample(key, (count,)))
    share = 1 - outside.mean(0)
    return jnp.log(share), (1 - share) / (share * count)


def _shared(by_entry: Array, free: Array) -> Array:
    """Each entry's number, split evenly among its coordinates."""
    spread = jnp.reshape(by_entry, (*by_entry.shape, *[1] * (free.ndim - by_entry.ndim)))
    return jnp.broadcast_to(spread, free.shape) * by_entry.size / max(free.size, 1)
