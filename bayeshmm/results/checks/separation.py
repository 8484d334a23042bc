"""Coefficients on a log or log-odds scale that the data do not pin down."""

import numpy as np

from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.joint import Joint
from bayeshmm.model.terms.basis import Basis, Coefficients
from bayeshmm.model.terms.slopes import Standardised
from bayeshmm.results.base import Fitted
from bayeshmm.results.labels import entry_names

# On the link's scale. A climb towards infinity stops with errors in the hundreds.
_LARGEST_ERROR = 50
_LISTED = 6


def largest_errors(fit: Fitted) -> np.ndarray:
    """The standard error above which each packed entry is undetermined; NaN if there is none."""
    joint = fit.joint
    limits = {p.name: np.full(p.shape, np.nan) for p in joint.parameters}
    for number, component in enumerate(joint.components):
        is_discrete = not isinstance(component, Channel) or component.family.support.is_discrete
        for i, p in enumerate(component.effects):
            if is_discrete and isinstance(p.transform, Standardised):
                table, batch = fit.prepare(None)
                needed = np.flatnonzero(component.for_terms(table)[1])
                terms, basis = batch.inputs[number]["effects"][i][needed], p.transform.basis
                terms = np.insert(terms, 0, 1, axis=1)[:, -p.shape[-1] :]
                limits[p.name][:] = _limits(terms @ basis.inverse, basis)
    for i, channel in enumerate(joint.channels):
        for own in channel.parameters:
            if isinstance(own.transform, Coefficients) and channel.family.support.is_discrete:
                observed = fit.prepare(None).batch.observed[i]
                terms = observed.get("inner", observed)["terms"][observed["seen"]]
                limits[own.name][:] = _limits(terms, own.transform.basis)
    return joint.pack(limits)


def _limits(standard_terms: np.ndarray, basis: Basis) -> np.ndarray:
    """How far each coefficient must go to move some row by that much, if the others make up."""
    weights = basis.inverse @ np.linalg.pinv(standard_terms)
    return _LARGEST_ERROR * (weights**2).sum(1) / abs(weights).max(1)


def describe(joint: Joint, undetermined: np.ndarray) -> list[str]:
    """The problem with the packed entries at this mask, if there are any."""
    entries = entry_names(joint)[undetermined[joint.varies]]
    if entries.empty:
        return []
    more = f" and {len(entries) - _LISTED:,} more" if len(entries) > _LISTED else ""
    return [
        f"The data do not determine {', '.join(entries[:_LISTED])}{more}. The usual cause is "
        "separation: an outcome or a move never occurs, or always does, for some values of the "
        "covariates, so the values shown are only where a climb towards infinity stopped. Use "
        "fit_map or fit_bayes with the default priors, or fewer terms."
    ]
