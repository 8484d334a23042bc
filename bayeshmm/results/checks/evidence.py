"""The marginal likelihood of a posterior's model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshmm.inference.evidence import bridging
from bayeshmm.inference.evidence.constant import NoEvidenceError
from bayeshmm.model.emissions.dither import dithered
from bayeshmm.results.diagnostics import warn
from bayeshmm.results.printing import Printed, Section
from bayeshmm.support.precision import double

_ROUGH = 0.3  # a standard error above this is itself unreliable


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Printed):
    """The result of `log_evidence`.

    Attributes:
        value: log p(data), with every parameter integrated out under its prior.
        se: Its Monte Carlo standard error, which leaves out any doubt about the prior.
        num_params: The number of free emission parameters.
    """

    value: float
    se: float
    num_params: int

    def __float__(self) -> float:
        return self.value

    @property
    def problems(self) -> list[str]:
        """What `log_evidence` warns of."""
        if self.se <= _ROUGH:
            return []
        return [
            f"The evidence has a standard error of {self.se:.2g}, and may be off by more: the "
            "posterior is far from normal. Raise num_samples, or compare models by loo()."
        ]

    def _sections(self) -> list[Section]:
        prior = (
            "It depends on the priors, however much data there is: twice as wide a prior on each "
            f"of the {self.num_params} emission parameters would lower it by about "
            f"{self.num_params * np.log(2):.1f}. Default priors are scaled to these same data."
        )
        return [f"Log evidence {self.value:.3f}, se {self.se:.3f}", prior, *self.problems]


@double
def log_evidence(fit: Any, *, seed: int = 0) -> Evidence:
    """log p(data), over all labellings and modes, as `.value` and `.se`. Priors must be proper."""
    if fit.sampler == "vi":
        raise NoEvidenceError(
            "The evidence needs fit_bayes. This fit's elbo is a lower bound on it."
        )
    modes = np.zeros(fit.packed.shape[:2], int) if fit.weighed is None else fit.weighed.mode
    batch = dithered(fit.joint, fit.prepare(None).batch)
    mass = bridging.log_evidence(fit.joint, batch, fit.packed, modes, fit.centre, seed)
    count = sum(p.size for channel in fit.joint.channels for p in channel.parameters)
    evidence = Evidence(float(mass.log), float(mass.error), count)
    warn(evidence.problems, stacklevel=3)
    return evidence
