"""Start values that the user gives: some or all parameters, or the fit of a nested model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.data import Table
from bayeshmm.inference.labels.relabel import matching
from bayeshmm.inference.labels.symmetry import Symmetry, state_axes
from bayeshmm.inference.optimise.problem import Problem, decode
from bayeshmm.inference.search.starts import overlap
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import Parameter, checked
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.support.pytree import Values


class Earlier(NamedTuple):
    """A fit to start from."""

    joint: Joint
    packed: np.ndarray


class Init(NamedTuple):
    """What an `init` argument says about a model's free parameters.

    Attributes:
        values: Those that it gives.
        is_whole: Whether it leaves nothing open that needs a search.
        path: The states that a fit of another model decodes, at each padded step.
        has_labels: Whether it has a label for every state.
    """

    values: Values
    is_whole: bool
    path: np.ndarray | None = None
    has_labels: bool = True

    def order(self, problem: Problem, symmetry: Symmetry, packed: np.ndarray) -> np.ndarray:
        """The order that gives the states of `packed` these labels."""
        joint = problem.joint
        if self.path is None:
            pivot = self.values or joint.unpack(packed)
            return matching(joint, symmetry, joint.unpack(packed), pivot)
        path = np.where(problem.batch.real, decode(joint, problem.batch, packed)[0], -1)
        return symmetry.cheapest(-overlap(self.path, path, joint.num_states)[None])[0]


def read_init(joint: Joint, table: Table, init: Mapping[str, Any] | Earlier | None) -> Init | None:
    """The checked `init`."""
    if init is None:
        return None
    if not isinstance(init, Earlier):
        values = _checked(joint, init)
        return Init(values, _is_whole(joint, values))
    states = init.joint.states
    if len(states) > joint.num_states:
        raise ValueError(
            f"init has {len(states)} states, and the model only {joint.num_states}. Start from a "
            "fit with as many states or fewer."
        )
    by_name = set(states) <= set(joint.states)
    places = np.array([joint.states.index(s) for s in states] if by_name else range(len(states)))
    has_labels = len(states) == joint.num_states
    values = _checked(joint, _in_common(joint, init, places) if has_labels else {})
    if _is_whole(joint, values):
        return Init(values, True)
    path = decode(init.joint, init.joint.read(table), init.packed)[0]
    return Init(values, False, places[path], has_labels)


def _is_whole(joint: Joint, values: Values) -> bool:
    return all(p.name in values for p in joint.parameters if p.size and p.name != "initial")


def _in_common(joint: Joint, earlier: Earlier, places: np.ndarray) -> Values:
    """The values of the parameters that both models have. One for all states serves for each."""
    params, common = earlier.joint.unpack(earlier.packed), {}
    theirs = {p.name: p for p in earlier.joint.parameters}
    for ours in joint.parameters:
        other = theirs.get(ours.name)
        if other is None or _own_shape(other) != _own_shape(ours):
            continue
        if len(state_axes(other)) > len(state_axes(ours)):
            continue
        value = ours.taken_from(other, params[ours.name])
        for axis in state_axes(other):
            value = np.take(value, np.argsort(places), axis)
        for axis in state_axes(ours)[len(state_axes(other)) :]:
            value = np.expand_dims(value, axis)
        common[ours.name] = value
    return common


def _own_shape(parameter: Parameter) -> list[int]:
    return [n for axis, n in enumerate(parameter.shape) if axis not in state_axes(parameter)]


def _checked(joint: Joint, given: Mapping[str, Any]) -> Values:
    parameters = {parameter.name: parameter for parameter in joint.parameters}
    values = {}
    for name, value in given.items():
        if name not in parameters:
            raise ValueError(
                f"init has no parameter {name!r}. The model has {list(parameters)}. To start from "
                "another model's fit, pass the fit itself."
            )
        parameter = parameters[name]
        if parameter.transform is None:
            continue
        values[name] = checked(
            f"init's {name}", value, parameter.axes, parameter.transform.constraint
        )
        if isinstance(parameter.transform, Simplex) and values[name][parameter.start == 0].any():
            raise ValueError(f"init's {name} gives weight to an entry that allowed= forbids.")
        values[name] = np.where(parameter.varies(), values[name], parameter.start)
    return values
