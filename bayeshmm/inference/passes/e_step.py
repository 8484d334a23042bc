"""The E step of EM and variational Bayes: expected sufficient statistics, summed over time."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.inference.passes.planning import for_fitting, in_lanes
from bayeshmm.inference.passes.windows import Window, Windows, seams, summed
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.kernels.hidden import Hidden
from bayeshmm.kernels.statistics import Expected
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.devices import resident
from bayeshmm.support.pytree import Array, Values


class Totals(NamedTuple):
    """Sums over the real steps, so those of windows add up."""

    statistics: list  # for each component, or None if it has no conjugate prior
    occupancy: Array
    log_likelihood: Array


def totals_of(joint: Joint, batch: Batch, params: Values, states: Expected, terms: Array) -> Totals:
    """The totals for given `states`, and each step's term of the log-likelihood."""
    components = zip(joint.components, batch.inputs, strict=True)
    statistics = [
        component.conjugate and component.statistics(params, x, states)
        for component, x in components
    ]
    if joint.dynamics.is_plain and states.moves().ndim == 2:
        # Each step either begins a sequence or ends a move, which saves a pass.
        occupancy = states.among(batch.starts) + states.moves().sum(0)
    else:
        occupancy = states.among(batch.real)
    return Totals(statistics, occupancy, batch.total(terms))


class Method(NamedTuple):
    """What comes before and after an E step, at a point `at`.

    Attributes:
        weigh: `(joint, batch, at)` gives the values about which to take statistics, and the states.
        update: `(joint, at, those values, totals)` gives one array, since each transfer costs as
            much as a step on short data.
    """

    weigh: Callable[[Joint, Batch, Any], tuple[Values, Hidden]]
    update: Callable[[Joint, Any, Values, Totals], Array]


def stepper(
    method: Method, joint: Joint, batch: Batch, start: np.ndarray | None = None
) -> Callable[[Any], np.ndarray]:
    """A function that takes one step of `method`, in windows or whole. `start` is packed."""
    batch = for_fitting(joint, batch, start)
    windows = Windows(joint, batch)
    steps_of = cache(lambda window: in_lanes(joint, windows.batch(window)))
    whole = cache(lambda: resident((joint, in_lanes(joint, batch))))

    def step(at: Any) -> np.ndarray:
        def task(window: Window) -> tuple[tuple, Array]:
            return _expect_alone(method, joint, steps_of(window), at, window.edges)

        if (each := windows.map(task)) is None:
            return np.asarray(_step(method, *whole(), at))
        params, totals = zip(*each, strict=True)
        return np.asarray(_update_alone(method, joint, at, params[0], summed(totals)))

    return step


def _expect(
    method: Method, joint: Joint, batch: Batch, at: Any, edges: Array = None
) -> tuple[tuple[Values, Totals], Array]:
    params, hidden = method.weigh(joint, batch, at)
    states, passes = hidden.expected()
    totals = totals_of(joint, batch, params, states, passes.log_increments)
    return (params, totals), seams(hidden.trellis, edges, passes.filtered, passes.smoothed)


_expect_alone = compiled(_expect, static_argnums=0)


@partial(compiled, static_argnums=0)
def _update_alone(method: Method, joint: Joint, at: Any, params: Values, totals: Totals) -> Array:
    return method.update(joint, at, params, totals)


@partial(compiled, static_argnums=0)
def _step(method: Method, joint: Joint, batch: Batch, at: Any) -> Array:
    return method.update(joint, at, *_expect(method, joint, batch, at)[0])
