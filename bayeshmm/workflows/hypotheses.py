"""Bayesian learning over a finite set of fits."""

import pickle
from collections.abc import Hashable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.distributions import constraints
from scipy.special import softmax

from bayeshmm.data import Table, as_untimed
from bayeshmm.data.column import show
from bayeshmm.hmm import HMM
from bayeshmm.inference.over_draws import Answer
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.categorical import JointCategorical
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import checked
from bayeshmm.model.reading import needs_order, table_for
from bayeshmm.results.base import Prepared
from bayeshmm.results.columns import symbols_of
from bayeshmm.results.fit import Fit
from bayeshmm.results.states import new_groups
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values


class Hypotheses:
    """Rival explanations of the same data, each a fit or a whole model.

    Args:
        fits: Each hypothesis under its name. A fit is taken as it is, and one with draws is scored
            by their average. A model is fitted by `fit_bayes`, and scored by its evidence.
        prior: Probabilities, in the order of `fits` or by name. By default equal.

    >>> from bayeshmm import HMM, Bernoulli
    >>> def coin(p):
    ...     return HMM(1, Bernoulli(p)).with_params(initial=[1], transition=[[1]])
    >>> Hypotheses({"fair": coin(0.5), "trick": coin(1.0)}).posterior([1, 1]).round(3).to_dict()
    {'fair': 0.2, 'trick': 0.8}
    """

    def __init__(self, fits: Mapping[Hashable, Fit | HMM], prior: Any = None) -> None:
        if not isinstance(fits, Mapping) or not fits:
            raise ValueError("Hypotheses takes a dict of names and fits, with at least one entry.")
        for name, fit in fits.items():
            if not isinstance(fit, Fit | HMM):
                raise ValueError(
                    f"The hypothesis {show(name)} must be a fit or a model, got a "
                    f"{type(fit).__name__}."
                )
        self._fits = dict(fits)
        # The last data, with each hypothesis as a fit given them, and their scores.
        self._last: tuple[bytes, list[Fit], np.ndarray] | None = None
        prior = np.full(len(fits), 1 / len(fits)) if prior is None else prior
        self._prior = checked("prior", prior, (("hypothesis", tuple(fits)),), constraints.simplex)

    @property
    def fits(self) -> Mapping[Hashable, Fit | HMM]:
        """Each hypothesis under its name."""
        return MappingProxyType(self._fits)

    @property
    def prior(self) -> pd.Series:
        """The probability of each hypothesis before any data."""
        return pd.Series(self._prior.copy(), self._names, name="prior")

    @double
    def log_likelihoods(self, data: Any) -> pd.Series:
        """log p(data | hypothesis). None stands for no data."""
        scores = np.zeros(len(self._fits)) if data is None else self._given(self._table(data))[1]
        return pd.Series(scores.copy(), self._names, name="log_likelihood")

    def posterior(self, data: Any) -> pd.Series:
        """P(hypothesis | data), where one hypothesis produced all the data."""
        scores = self.log_likelihoods(data).to_numpy()
        return pd.Series(self._weights(scores), self._names, name="posterior")

    def map_hypothesis(self, data: Any) -> Hashable:
        """The name of the most probable hypothesis; the first, if several tie."""
        return list(self._fits)[int(self.posterior(data).to_numpy().argmax())]

    def ml_hypothesis(self, data: Any) -> Hashable:
        """The name of the hypothesis under which the data are most probable, whatever its prior."""
        scores = self.log_likelihoods(data).to_numpy()
        return list(self._fits)[int(_normalised(scores, "the data").argmax())]

    def description_lengths(self, data: Any) -> pd.DataFrame:
        """Bits to state the hypothesis, then the data given it. MAP has the smallest total.

        For continuous data these are densities, so only differences between rows have meaning.
        """
        nats = {"hypothesis": self._log_prior, "data": self.log_likelihoods(data).to_numpy()}
        bits = pd.DataFrame({name: 0 - x / np.log(2) for name, x in nats.items()}, self._names)
        return bits.assign(total=bits.sum(axis=1))

    @double
    def next_observation(self, data: Any, values: Any = None) -> pd.DataFrame:
        """The probability or density of each value at the next step, by "bayes", "map" and "ml".

        Bayes averages over the posterior; the other two rules trust one hypothesis.

        Args:
            data: One sequence, or None before any data.
            values: A list of candidates, or a frame with a row for each if the fits read several
                columns. By default the outcomes of a lone categorical or Bernoulli channel.
        """
        table = None if data is None else self._table(data)
        if table is not None and len(table.names) > 1:
            raise ValueError(f"next_observation continues one sequence, got {len(table.names)}.")
        fits, scores = self._given(table)
        posterior, single = self._weights(scores), np.eye(len(scores))
        rules = {
            "bayes": posterior,
            "map": single[posterior.argmax()],
            "ml": single[scores.argmax()],
        }
        index, candidates = _candidates(fits[0].joint, table, values)
        densities = np.zeros((len(candidates), len(scores)))
        for i, (fit, stated) in enumerate(zip(fits, self._fits.values(), strict=True)):
            if fit is not stated:
                densities[:, i] = np.exp([fit.score(row, table) for row in candidates])
            elif any(weights[i] for weights in rules.values()):
                # As a ratio of evidences, each of a fit's draws counts by how it explains the data.
                both = [_evidence(fit, fit.prepare(row, table)) for row in candidates]
                densities[:, i] = np.exp(np.array(both) - scores[i])
        return pd.DataFrame({rule: densities @ weights for rule, weights in rules.items()}, index)

    @double
    def sequence_posteriors(self, data: Any) -> pd.DataFrame:
        """P(hypothesis | sequence), a row for each sequence, each taken by itself."""
        table = self._table(data)
        prepared = self._prepare(self._only_fits("Each sequence by itself"), table)
        answers = [fit.ask(_scores, own.batch).log_mean[1] for fit, own in prepared]
        rows = zip(table.names, np.transpose(answers), strict=False)
        probs = [self._weights(scores, f"sequence {show(name)}") for name, scores in rows]
        index = pd.Index(table.names, name="sequence", tupleize_cols=False)
        return pd.DataFrame(probs, index, self._names)

    def classify(self, data: Any) -> pd.Series:
        """The most probable hypothesis for each sequence."""
        return self.sequence_posteriors(data).idxmax(axis=1).rename("hypothesis")

    def __repr__(self) -> str:
        titles = (
            fit.title if isinstance(fit, Fit) else repr(fit).partition("\n")[0]
            for fit in self._fits.values()
        )
        rows = zip(self._fits, self._prior, titles, strict=True)
        return "\n".join(
            ["Hypotheses", *(f"  {k} (prior {p:.4g}): {title}" for k, p, title in rows)]
        )

    @property
    def _names(self) -> pd.Index:
        return pd.Index(list(self._fits), name="hypothesis", tupleize_cols=False)

    @property
    def _log_prior(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._prior)

    def _weights(self, scores: np.ndarray, what: str = "the data") -> np.ndarray:
        return _normalised(scores + self._log_prior, what)

    def _table(self, data: Any) -> Table:
        """In order of time, if that matters to any of the fits."""
        models = (fit if isinstance(fit, HMM) else fit.model for fit in self._fits.values())
        return table_for(max(models, key=needs_order), data)

    def _given(self, table: Table | None) -> tuple[list[Fit], np.ndarray]:
        """Each hypothesis as a fit, which for a model is its posterior, and log p(data | it)."""
        if table is None:
            return self._only_fits("A prediction from no data"), np.zeros(len(self._fits))
        stated = list(self._fits.values())
        key = pickle.dumps(table.to_arrays()) if any(isinstance(x, HMM) for x in stated) else b""
        if not key or (last := self._last) is None or last[0] != key:
            fits = [x.fit_bayes(table) if isinstance(x, HMM) else x for x in stated]
            scores = [
                fit.log_evidence().value if isinstance(x, HMM) else _evidence(fit, own)
                for x, (fit, own) in zip(stated, self._prepare(fits, table), strict=True)
            ]
            self._last = last = key, fits, np.array(scores)
        return last[1:]

    def _only_fits(self, what: str) -> list[Fit]:
        for name in (name for name, fit in self._fits.items() if isinstance(fit, HMM)):
            raise ValueError(
                f"{what} needs fits, and {show(name)} is a model. Fit it to other data first, or "
                "give it sample_prior(data)."
            )
        return [fit for fit in self._fits.values() if isinstance(fit, Fit)]

    def _prepare(self, fits: list[Fit], table: Table) -> list[tuple[Any, Prepared]]:
        """Each fit with the data. Likelihoods compare only if they cover the same values."""
        prepared, covered = [], []
        for name, fit in zip(self._fits, fits, strict=True):
            own = fit.prepare(table)
            seen: dict = {}
            for channel, observed in fit.joint.with_data(own.batch):
                masks = np.reshape(observed["seen"], (len(own.batch.first), -1)).T
                seen |= dict(zip(channel.find(table), map(bytes, masks), strict=False))
            prepared.append((fit, own))
            covered.append(seen)
            if seen != covered[0]:
                raise ValueError(
                    f"The hypotheses {show(self._names[0])} and {show(name)} explain different "
                    "values, so their likelihoods cannot be compared. Give them the same columns "
                    "and the same number of lags."
                )
        return prepared


def _candidates(joint: Joint, table: Table | None, values: Any) -> tuple[pd.Index, list[Table]]:
    """Each value as a table of one row, in the columns of `table`."""
    channel = joint.channels[0]
    if values is None and len(joint.channels) == 1 and type(channel.family) is JointCategorical:
        cells = pd.MultiIndex.from_tuples(channel.family.categories, names=channel.columns)
        values = cells.to_frame()
    if isinstance(values, pd.DataFrame):
        return values.index, [as_untimed(values.iloc[[i]]) for i in range(len(values))]
    if values is None:
        is_binary = channel.family.support is constraints.boolean
        values = (0, 1) if is_binary else symbols_of(channel.family)
    if values is None or len(joint.channels) > 1 or len(channel.columns) > 1:
        raise ValueError(
            "Pass values=, the candidates for the next observation: a list for one column, or "
            "a data frame with a row for each."
        )
    index = pd.Index(values if np.iterable(values) else [values], tupleize_cols=False)
    (column,) = channel.columns if table is None else channel.find(table)
    rows = [as_untimed(pd.DataFrame({column: index[[i]]})) for i in range(len(index))]
    named = channel.named if table is None else table.named
    return index.rename("value"), [replace(row, named=named) for row in rows]


def _normalised(log_weights: np.ndarray, what: str) -> np.ndarray:
    if not (log_weights > -np.inf).any():
        raise ValueError(f"No hypothesis with prior weight can produce {what}. Add one that can.")
    return softmax(log_weights)


def _evidence(fit: Fit, prepared: Prepared) -> float:
    if new_groups.has_several(fit.joint, prepared):
        return new_groups.score_apart(fit, prepared)
    return float(fit.ask(_scores, prepared.batch).log_mean[0])


def _scores(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    """The log-likelihood of all the data, and of each sequence."""
    terms = joint.hidden(params, batch).log_increments()
    each = jax.ops.segment_sum(terms, jnp.cumsum(batch.first) - 1, len(terms))
    return Answer(log_mean=(batch.total(terms), each))
