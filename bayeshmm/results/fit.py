"""The queries that every fit answers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeshmm.data.column import counted
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks import residuals
from bayeshmm.results.checks.predictive import predictive_check
from bayeshmm.results.dynamics import implied, membership, occupancy
from bayeshmm.results.effects import hazard_ratios, parameter
from bayeshmm.results.labels import entry_names
from bayeshmm.results.plots import effects, emissions, graph, states, transitions
from bayeshmm.results.plots.dwell import plot_dwell
from bayeshmm.results.plots.forecast import plot_forecast
from bayeshmm.results.plots.prevalence import plot_prevalence
from bayeshmm.results.plots.residuals import plot_residuals
from bayeshmm.results.prediction import forecast, simulation
from bayeshmm.results.prediction.predictive import predictive
from bayeshmm.results.printing import Printed, Section
from bayeshmm.results.states import decoding, paths, stream
from bayeshmm.results.storage import contents


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Fitted, Printed):
    """A model with draws of its parameters; known values and estimates are the case of one draw.

    Queries weight the draws equally and never refit. `data` defaults to the training data, and
    `given` is earlier data to continue from.
    """

    score = decoding.score
    filter = decoding.filter_states
    predict = decoding.predict
    smooth = decoding.smooth
    decode = decoding.decode
    sample_states = paths.sample_states
    segments = paths.segments
    switch_probability = paths.switch_probability
    classify = membership.classify
    stream = stream.stream
    simulate = simulation.simulate
    forecast = forecast.forecast
    predictive = predictive
    residuals = residuals.residuals
    predictive_check = predictive_check

    parameter = parameter
    transition_matrix = implied.transition_matrix
    stationary = implied.stationary
    dwell_time = implied.dwell_time
    dwell_distribution = implied.dwell_distribution
    first_passage_time = implied.first_passage_time
    transition_rates = implied.transition_rates
    hazard_ratios = hazard_ratios
    time_in_state = occupancy.time_in_state
    prevalence = occupancy.prevalence

    plot_transitions = transitions.plot_transitions
    plot_stationary = transitions.plot_stationary
    plot_effect = effects.plot_effect
    plot_prevalence = plot_prevalence
    plot_dwell = plot_dwell
    plot_graph = graph.plot_graph
    plot_states = states.plot_states
    plot_emissions = emissions.plot_emissions
    plot_forecast = plot_forecast
    plot_residuals = plot_residuals
    save = contents.save

    def __post_init__(self) -> None:
        # The last digits of NumPy's sums depend on the layout in memory, which no file keeps.
        object.__setattr__(self, "packed", np.ascontiguousarray(self.packed))

    @property
    def priors(self) -> list[str]:
        """The priors that the fit used, and its fixed values, a line each."""
        return [line for component in self.joint.components for line in component.describe()]

    @property
    def problems(self) -> list[str]:
        """What the fit warned of."""
        return []

    def summary(self) -> pd.DataFrame:
        """A row for each parameter."""
        return pd.DataFrame({"value": self.centre}, entry_names(self.joint, everything=True))

    @property
    def title(self) -> str:
        """One line on what this is."""
        kind = "Known parameters" if len(self.flat) == 1 else f"{len(self.flat):,} prior draws"
        return f"{kind} of a model with {counted(len(self.states), 'state')}"

    def _sections(self) -> list[Section]:
        priors = [f"  {line}" for line in self.priors]
        return [self.title, *priors, self.summary(), *(f"Problem: {p}" for p in self.problems)]
