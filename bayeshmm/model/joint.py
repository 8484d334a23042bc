"""The log joint density of a model whose shapes and priors are settled."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from bayeshmm.data import Table
from bayeshmm.kernels.hidden import Hidden, Process
from bayeshmm.kernels.histories import histories, history_space, remembering
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.model.batch import Batch
from bayeshmm.model.component import Component
from bayeshmm.model.conjugate.base import Goal
from bayeshmm.model.dynamics.base import Dynamics
from bayeshmm.model.dynamics.class_labels import class_orders, with_classes_in
from bayeshmm.model.dynamics.classes import ClassDynamics
from bayeshmm.model.dynamics.initial import Initial
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.family import Observed
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.records import Records
from bayeshmm.model.terms.groups import Membership
from bayeshmm.model.terms.pooling import GroupEffects
from bayeshmm.model.terms.random import RandomEffects
from bayeshmm.support.limits import require_room, require_steps
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Joint:
    """The parts of a model, tied together.

    Parameters come in three forms: `params`, a dict of the reported arrays; `packed`, those arrays
    end to end; and `point`, unconstrained coordinates.

    Attributes:
        uses_effects: Whether `log_prior` includes the density of any random effects.
    """

    states: tuple = static(key=len)
    dynamics: Dynamics
    initial: Initial
    channels: tuple[Channel, ...]
    uses_prior: Array
    uses_effects: Array = True

    @property
    def num_states(self) -> int:
        return len(self.states)

    @property
    def memory(self) -> int:
        """How many earlier states the observations depend on."""
        return max((channel.memory for channel in self.channels), default=0)

    @property
    def num_histories(self) -> int:
        """How many runs of states the observations tell apart: without memory, the states."""
        return self.num_states ** (1 + self.memory)

    @property
    def histories(self) -> np.ndarray | None:
        """With memory, the states now and earlier that each inner one stands for."""
        return histories(self.num_states, self.memory) if self.memory else None

    @property
    def is_plain(self) -> bool:
        """Whether the recursions run over the reported states, with a matrix."""
        return self.dynamics.is_plain and not self.memory

    @property
    def has_classes(self) -> bool:
        return isinstance(self.dynamics, ClassDynamics)

    def space(self, ages: int) -> StateSpace:
        """The inner states, on a batch with this many ages."""
        if self.memory:
            return history_space(self.num_states, self.memory)
        return self.dynamics.space_with(ages)

    @property
    def components(self) -> tuple[Component, ...]:
        return (self.dynamics, self.initial, *self.channels)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            parameter for component in self.components for parameter in component.parameters
        )

    @property
    def num_free(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    @property
    def start(self) -> Values:
        return {parameter.name: parameter.start for parameter in self.parameters}

    @property
    def varies(self) -> np.ndarray:
        """Which packed entries are estimated."""
        return self.pack({parameter.name: parameter.varies() for parameter in self.parameters})

    def for_estimator(self, goal: Goal) -> "Joint":
        """The model with the priors that an estimator uses."""
        return replace(
            self.with_components([c.for_estimator(goal) for c in self.components]),
            uses_prior=np.array(goal != "ml"),
        )

    def with_components(self, components: list) -> "Joint":
        dynamics, initial, *channels = components
        return replace(self, dynamics=dynamics, initial=initial, channels=tuple(channels))

    def read(self, table: Table, padded: bool = True) -> Batch:
        """Checked data, ready for the compiled functions once `padded`."""
        dynamics, initial, *observed = (component.read(table) for component in self.components)
        varying = dynamics is not None and not self.dynamics.is_independent
        require_steps(table.num_steps, self.dynamics.space.size, varying)
        if self.memory:
            sizes = {"steps": table.num_steps, "runs of states": self.num_histories}
            require_room("Mean-adjusted lags", "Use fewer lags or states, or plain Lags.", **sizes)
        known, among, entered = self.records(table, observed)
        others = {"initial": initial, "among": among, "entered": entered}
        others["weight"] = table.step_weights
        batch = Batch.of(dynamics, tuple(observed), table.is_first, known, **others)
        return batch.padded(table.room) if padded else batch

    def records(self, table: Table, observed: list[Observed]) -> Records:
        """What the rows say of their states, given what each channel read."""
        exact = self.dynamics.exact
        channels = zip(self.channels, observed, strict=True) if exact else ()
        shown = [channel.possible_states(x, self.num_states) for channel, x in channels]
        return Records.of(table, self.states, exact, [x for x in shown if x is not None])

    def with_data(self, batch: Batch) -> list[tuple[Channel, Observed]]:
        """Each channel, with what it read."""
        return list(zip(self.channels, batch.observed, strict=True))

    def columns_used(self, table: Table) -> list:
        """The columns of `table` that the model reads."""
        return list(
            dict.fromkeys(c for component in self.components for c in component.columns_used(table))
        )

    def observed_steps(self, batch: Batch) -> np.ndarray:
        """Whether anything was observed at each step."""
        seen = [np.reshape(x["seen"], (len(batch.first), -1)) for x in batch.observed]
        return np.hstack(seen).any(1)

    def recorded_steps(self, batch: Batch) -> np.ndarray:
        """Whether each step has an observation or a known state."""
        return self.observed_steps(batch) | batch.is_labelled

    # The three forms of the parameters.

    def pack(self, params: Values) -> Array:
        """Any leading axes, such as chain and draw, are kept."""
        pieces = []
        for parameter in self.parameters:
            value = params[parameter.name]
            pieces.append(value.reshape(*value.shape[: value.ndim - len(parameter.shape)], -1))
        traced = any(isinstance(piece, jax.Array) for piece in pieces)
        return (jnp if traced else np).concatenate(pieces, -1)

    def unpack(self, packed: Array) -> Values:
        params, end = {}, 0
        for parameter in self.parameters:
            begin, end = end, end + math.prod(parameter.shape)
            params[parameter.name] = packed[..., begin:end].reshape(
                packed.shape[:-1] + parameter.shape
            )
        return params

    def average(self, packed: np.ndarray) -> np.ndarray:
        """The mean of packed draws (N, packed)."""
        if len(packed) == 1:
            return packed[0]
        draws = self.unpack(packed)
        return self.pack({p.name: p.average(draws[p.name]) for p in self.parameters})

    def tidied(self, packed: np.ndarray, pivot: Values | None = None) -> np.ndarray:
        """Packed draws (N, packed) after each family's `tidy`, with any classes as in `pivot`."""
        draws = self.unpack(packed)
        for channel in self.channels:
            draws |= channel.tidied(draws)
        if self.has_classes:
            own = self.dynamics, self.initial
            draws = with_classes_in(own, draws, class_orders(own, draws, pivot))
        return self.pack(draws)

    def constrain(self, point: Array) -> tuple[Values, Array]:
        """The parameters at `point`, and the log Jacobian."""
        params: Values = {}
        log_jacobian, end = 0.0, 0
        for parameter in self.parameters:
            begin, end = end, end + parameter.size
            value, term = parameter.constrain(point[begin:end], params)
            params[parameter.name], log_jacobian = jnp.asarray(value), log_jacobian + term
        return params, log_jacobian

    def unconstrain(self, params: Values) -> Array:
        return jnp.concatenate([parameter.unconstrain(params) for parameter in self.parameters])

    def complete(self, params: Values) -> Values:
        """`params` with fixed values, and those that follow from others, put right."""
        params = dict(params)
        for parameter in self.parameters:
            if parameter.transform is None:
                params[parameter.name] = parameter.constrain(None, params)[0]
        return params

    # Random effects.

    @property
    def random(self) -> list[RandomEffects]:
        """The effects of groups and of smooths."""
        return [p for p in self.parameters if isinstance(p, RandomEffects)]

    @property
    def pooled(self) -> list[GroupEffects]:
        """The parameters that hold a value for each group."""
        return [p for p in self.parameters if isinstance(p, GroupEffects)]

    def memberships(self, inputs: tuple) -> list[tuple[GroupEffects, Membership]]:
        """Each of those with its groups, given each component's inputs."""
        both = zip(self.components, inputs, strict=True)
        terms = (pair for component, x in both for pair in component.with_inputs(x))
        return [(effect, x) for effect, x in terms if isinstance(effect, GroupEffects)]

    def new_groups(self, inputs: tuple) -> dict[str, int]:
        """For each pooled parameter that meets groups not seen in training, the room for them."""
        return {p.name: groups.room for p, groups in self.memberships(inputs) if groups.room}

    def with_new_groups(self, key: Array | None, params: Values, inputs: tuple) -> Values:
        """`params` with values for the new groups: fresh ones, or without a key typical ones."""
        params, rooms = dict(params), self.new_groups(inputs)
        for number, p in enumerate(p for p in self.pooled if p.name in rooms):
            # Far from the small numbers that a query folds into the same key.
            own = None if key is None else jax.random.fold_in(key, 2**30 + number)
            params[p.name] = p.with_new(own, params, rooms[p.name])
        return params

    def anchored(self, anchors: Values) -> "Joint":
        """The same model in the free coordinates that these `RandomEffects.anchor` give."""

        def moved(p: Any) -> Any:
            return replace(p, anchor=anchors.get(p.name, p.anchor)) if is_random(p) else p

        def is_random(x: Any) -> bool:
            return isinstance(x, RandomEffects)

        return jax.tree.map(moved, self, is_leaf=is_random) if anchors else self

    def _require_groups(self, params: Values, batch: Batch) -> None:
        rooms = self.new_groups(batch.inputs) if self.pooled else {}
        for p in self.pooled:
            if len(params[p.name]) < len(p.groups) + rooms.get(p.name, 0):
                raise ValueError(f"Column {p.by!r} has a new group, which this call cannot take.")

    # Densities.

    def process(self, params: Values, batch: Batch) -> Process:
        """P(path | params)."""
        self._require_groups(params, batch)
        reported = self.initial.by_step(params, batch.initial)
        process = self.dynamics.process(params | reported, batch, self.initial.is_stationary)
        return remembering(process, self.memory) if self.memory else process

    def log_recorded(self, batch: Batch) -> Array:
        """The log weights (T, K) that rule out other states than those known."""
        known, states = batch.known, jnp.arange(self.num_states, dtype=batch.known.dtype)
        total = jnp.where((known >= 0) & (known != states[:, None]), batch.penalty, 0).T
        return total if batch.among is None else jnp.where(batch.among, total, -jnp.inf)

    def log_emission(self, params: Values, batch: Batch, histories: Array = None) -> Array:
        """log p(y_t, what is recorded | state k), (T, K); or given the `histories`, (T, N)."""
        self._require_groups(params, batch)
        total = _by_history(self.log_recorded(batch), histories)
        for channel, observed in self.with_data(batch):
            total += channel.log_density(params, observed, self.num_states, histories)
        return total

    def one_step(self, params: Values, batch: Batch) -> tuple[Array, Array]:
        """P(state at t | earlier y, and what is recorded of it), or that of `histories`.

        The increments of the log-likelihood come with it.
        """
        hidden = self.hidden(params, batch)
        passed, predicted = hidden.inner_predict() if self.memory else hidden.predict()
        allowed = jnp.exp(_by_history(self.log_recorded(batch), self.histories))
        weights = allowed * (predicted + 1e-300)
        return weights / weights.sum(1, keepdims=True), passed.log_increments

    def hidden(self, params: Values, batch: Batch, extra: Array = 0.0) -> Hidden:
        """P(path | data, known states, params), with `extra` added to the log emissions."""
        extra = _by_history(extra, self.histories) if jnp.ndim(extra) else extra
        log_emission = self.log_emission(params, batch, self.histories) + extra
        return self.process(params, batch).given(log_emission)

    def log_prior(self, params: Values, sampling: Array = True) -> Array:
        """Up to a constant. With `sampling` false, the density whose mode is the MAP estimate."""
        total = sum(component.log_prior(params, sampling) for component in self.components)
        effects = sum(effect.log_density(params, sampling) for effect in self.random)
        return jnp.where(self.uses_prior, total, 0.0) + jnp.where(self.uses_effects, effects, 0.0)

    # The generative model.

    def simulate(self, key: Array, params: Values, batch: Batch) -> tuple[Array, list[Array]]:
        """An inner path, and each channel's observations. `batch` gives lengths and covariates."""
        path_key, *keys = jax.random.split(key, 1 + len(self.channels))
        path = self.process(params, batch).inner_sample(path_key)
        return path, self.emit(keys, params, batch, path)

    def emit(self, keys: list[Array], params: Values, batch: Batch, path: Array) -> list[Array]:
        """Each channel's observations along an inner `path`, with a key for each."""
        states = self.space(batch.ages).named(path)
        earlier = None if self.histories is None else jnp.asarray(self.histories)[path]
        return [
            channel.sample(
                key, params, observed, earlier if channel.memory else states, self.num_states
            )
            for (channel, observed), key in zip(self.with_data(batch), keys, strict=True)
        ]

    def declare(self) -> Values:
        """The parameters as sites of a NumPyro model."""
        params: Values = {}
        for component in self.components:
            params = component.declare(params)
        return params

    def draw_prior(self, key: Array) -> Array:
        """Packed parameters from the NumPyro model's prior."""
        return self.pack(jax.tree.map(jnp.asarray, numpyro.handlers.seed(self.declare, key)()))

    def numpyro_model(self, batch: Batch, blank: Batch) -> Callable[..., None]:
        """The model as NumPyro runs it. It scores `batch`, or simulates the gaps of `blank`."""
        steps = int(batch.real.sum())

        def model(observed: bool = True) -> None:
            # Copies, because JAX ties a captured array to the precision that first saw it.
            joint, data = jax.tree.map(np.array, (self, batch if observed else blank))
            data = jax.tree.map(jnp.asarray, data)
            params = jax.tree.map(jnp.asarray, joint.declare())
            if observed:
                numpyro.factor("log_likelihood", joint.hidden(params, data).log_likelihood())
                return
            path, values = joint.simulate(numpyro.prng_key(), params, data)
            numpyro.deterministic("state", joint.space(data.ages).named(path)[:steps])
            for channel, y in zip(joint.channels, values, strict=True):
                numpyro.deterministic(f"{channel.prefix}observed", y[:steps])

        return model


def _by_history(by_state: Array, histories: Array) -> Array:
    return by_state if histories is None else by_state[:, histories[:, 0]]
