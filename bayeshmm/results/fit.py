"""The queries that every fit answers."""

from dataclasses import dataclass

import pandas as pd

from bayeshmm.results import decoding, forecast, paths, predictive, residuals, simulation, stream
from bayeshmm.results.derived import Derived
from bayeshmm.results.labels import entry_names
from bayeshmm.results.presentation import Presented


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Derived, Presented):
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
    stream = stream.stream
    simulate = simulation.simulate
    forecast = forecast.forecast
    residuals = residuals.residuals
    predictive_check = predictive.predictive_check

    @property
    def priors(self) -> list[str]:
        """The priors that the fit used, and its fixed values, a line each."""
        return [line for part in self.joint.parts for line in part.describe()]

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
        return f"{kind} of a model with {len(self.states)} states"
