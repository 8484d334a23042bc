"""How a fit is shown and kept: printing, plots and files."""

from dataclasses import dataclass
from typing import Any

from bayeshmm.results.base import Fitted


@dataclass(frozen=True, eq=False, repr=False)
class Presented(Fitted):
    """The methods of `Fit` that show and save it."""

    def __repr__(self: Any) -> str:
        table = self.summary().to_string(float_format="{:.4g}".format)
        priors = [f"  {line}" for line in self.priors]
        return "\n".join([self.title, *priors, table, *(f"Problem: {p}" for p in self.problems)])
