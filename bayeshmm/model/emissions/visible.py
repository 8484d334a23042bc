"""The channel of a Markov chain, which shows the state itself."""

from dataclasses import fields

import jax.numpy as jnp
import numpy as np

from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.support.pytree import Values, pytree


@pytree
class Visible(Channel):
    """A categorical channel with no parameters, whose symbol is the state."""

    @classmethod
    def of(cls, channel: Channel) -> "Visible":
        own: dict = {field.name: getattr(channel, field.name) for field in fields(cls)}
        own["parameters"] = ()
        return cls(**own)

    def by_state(self, params: Values, num_states: int) -> Values:
        return {"probs": jnp.eye(num_states)}

    def constants(self) -> list[tuple[Parameter, np.ndarray]]:
        # Each state shows its own symbol, so no two may be swapped.
        ((_, states),) = self.family.axes("probs", self.columns)
        symbols = np.arange(len(states))
        return [(Parameter("symbol", (("state", states),), symbols), symbols)]
