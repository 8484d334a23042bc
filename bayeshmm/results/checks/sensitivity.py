"""Which parameters the prior drives, by power-scaling (Kallioinen and others, 2023)."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayeshmm.inference.over_draws import Answer
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks.loo import MIN_DRAWS
from bayeshmm.results.labels import entry_names
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values

_POWERS = (0.99, 1.01)


@double
def prior_sensitivity(fit: Fitted, threshold: float = 0.05) -> pd.DataFrame:
    """How far each posterior moves when the prior, or the likelihood, is raised to a power.

    Returns:
        A row for each parameter, with ArviZ's sensitivities "prior" and "likelihood". Where the
        first is above `threshold`, "diagnosis" says "prior-data conflict" if the second is too,
        and otherwise "strong prior, weak likelihood".
    """
    if not 0 < threshold < np.inf:
        raise ValueError(f"threshold must be a positive number, got {threshold!r}.")
    if len(fit.flat) < MIN_DRAWS:
        raise ValueError(f"Power-scaling needs at least {MIN_DRAWS} draws. Raise num_samples.")
    draws = fit.flat[:, fit.joint.varies].T
    prior, likelihood = (_sensitivity(draws, density) for density in log_densities(fit))
    diagnosis = np.where(
        likelihood > threshold, "prior-data conflict", "strong prior, weak likelihood"
    )
    columns = {"prior": prior, "likelihood": likelihood}
    return pd.DataFrame(
        columns | {"diagnosis": np.where(prior > threshold, diagnosis, "")}, entry_names(fit.joint)
    )


def log_densities(fit: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """The log prior, up to a constant, and the log-likelihood of all the data, at each draw."""
    log_prior, log_likelihood = fit.ask(_densities, fit.prepare(None).batch).each
    if not np.isfinite(log_prior).all():
        raise ValueError(
            "The prior's density is infinite at some draws, whose probabilities rounded to 0. "
            "Use a concentration nearer to 1."
        )
    return log_prior, log_likelihood


def _sensitivity(draws: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    from arviz_stats.base import array_stats

    if np.ptp(log_density) < 1e-9:  # Any power of a flat density is the same density.
        return np.zeros(len(draws))
    with np.errstate(all="ignore"):
        scaled = (array_stats.power_scale_lw(log_density, a, prob=0.05)[0] for a in _POWERS)
        weights = map(np.exp, scaled)
        lower, upper = (np.broadcast_to(w / w.sum(), draws.shape) for w in weights)
        return array_stats.power_scale_sense(
            draws, lower, upper, *_POWERS, chain_axis=None, draw_axis=-1
        )


def _densities(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    # Random effects given their spread are part of the model, not a prior to be questioned.
    log_prior = replace(joint, uses_effects=False).log_prior(params)
    return Answer(each=(log_prior, joint.hidden(params, batch).log_likelihood()))
