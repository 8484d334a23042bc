"""Salmon or bass? Three classifiers from length and weight, and where counting runs out.

Each is a mixture whose states are known in training, fitted by maximum likelihood. The catch is
made up, in whole decimetres and kilograms.
"""

from itertools import product

import numpy as np
import pandas as pd

import bayeshmm as bh

LENGTHS, WEIGHTS = range(3, 11), range(1, 8)

catch = pd.DataFrame(
    {
        "species": ["bass"] * 8 + ["salmon"] * 8,
        "length": [3, 4, 4, 5, 5, 5, 6, 6, 5, 6, 6, 7, 7, 8, 8, 9],
        "weight": [1, 1, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 5, 5, 5, 6],
    }
)

channels = {
    "full Bayes": {("length", "weight"): bh.Categorical(product(LENGTHS, WEIGHTS))},
    "naive Bayes": {"length": bh.Categorical(LENGTHS), "weight": bh.Categorical(WEIGHTS)},
    "Gaussian naive Bayes": {"length": bh.Gaussian(), "weight": bh.Gaussian()},
}
labelled = bh.Data(catch, known_states="species")
classifiers = {
    name: bh.Mixture(["bass", "salmon"], emissions).fit_ml(labelled)
    for name, emissions in channels.items()
}


def chance_of_salmon(classifier, fish):
    """NaN where the classifier holds that no such fish exists."""
    if classifier.score(fish) == -np.inf:
        return np.nan
    return classifier.smooth(fish)["salmon"].item()


new = {
    "6 dm, 3 kg: seen before": {"length": [6], "weight": [3]},
    "8 dm, 4 kg: a new pair": {"length": [8], "weight": [4]},
    "10 dm, 6 kg: a new length": {"length": [10], "weight": [6]},
}
answers = pd.DataFrame(
    {
        name: {case: chance_of_salmon(classifier, fish) for case, fish in new.items()}
        for name, classifier in classifiers.items()
    }
)
print("P(salmon | length, weight)")
print(answers.round(3).to_string(na_rep="no answer"))
