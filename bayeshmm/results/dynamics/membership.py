"""The latent class of each sequence."""

from typing import Any

import pandas as pd

from bayeshmm.inference.over_draws import Answer
from bayeshmm.model.batch import Batch
from bayeshmm.model.dynamics.class_labels import CLASS
from bayeshmm.model.dynamics.classes import ClassDynamics
from bayeshmm.model.joint import Joint
from bayeshmm.results.base import Fitted
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array, Values


@double
def classify(fit: Fitted, data: Any = None) -> pd.DataFrame:
    """Under `Classes`, P(class | all its data), with a row for each sequence."""
    if not isinstance(dynamics := fit.joint.dynamics, ClassDynamics):
        raise ValueError("classify needs classes of sequences: transitions=Classes(2).")
    prepared = table, batch = fit.prepare(data)
    answer = fit.ask(_classes, batch, table.starts + table.lengths - 1)
    fit.require_possible(prepared, answer.each)
    index = pd.Index(table.names, name="sequence", tupleize_cols=False)
    classes = pd.Index(dynamics.classes, name=CLASS, tupleize_cols=False)
    return pd.DataFrame(answer.mean / answer.mean.sum(1, keepdims=True), index, classes)


def _classes(joint: Joint, batch: Batch, params: Values, key: Array, last: Array) -> Answer:
    log_increments, probs = joint.hidden(params, batch).inner_filter(last)
    return Answer(probs.reshape(len(last), -1, joint.num_states).sum(-1), each=log_increments.sum())
