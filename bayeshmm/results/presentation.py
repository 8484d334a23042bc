"""How a fit is shown and kept: printing, plots and files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshmm.results.base import Fitted
from bayeshmm.results.plots import emissions, graph, predictions, states, transitions
from bayeshmm.results.printing import Printed, Section
from bayeshmm.results.storage import contents


@dataclass(frozen=True, eq=False, repr=False)
class Presented(Fitted, Printed):
    """The methods of `Fit` that show and save it."""

    save = contents.save
    plot_transitions = transitions.plot_transitions
    plot_stationary = transitions.plot_stationary
    plot_graph = graph.plot_graph
    plot_states = states.plot_states
    plot_emissions = emissions.plot_emissions
    plot_forecast = predictions.plot_forecast
    plot_residuals = predictions.plot_residuals

    def __post_init__(self) -> None:
        # The last digits of NumPy's sums depend on the layout in memory, which no file keeps.
        object.__setattr__(self, "packed", np.ascontiguousarray(self.packed))

    def _sections(self: Any) -> list[Section]:
        priors = [f"  {line}" for line in self.priors]
        return [self.title, *priors, self.summary(), *(f"Problem: {p}" for p in self.problems)]
