"""The methods of `Fit` that follow from its transitions."""

from dataclasses import dataclass

from bayeshmm.results import dynamics
from bayeshmm.results.base import Fitted


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Fitted):
    """The methods of `Fit` that follow from its transitions."""

    transition_matrix = dynamics.transition_matrix
    stationary = dynamics.stationary
    dwell_time = dynamics.dwell_time
    first_passage_time = dynamics.first_passage_time
    transition_rates = dynamics.transition_rates
