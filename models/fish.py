"""Salmon or bass? Three classifiers from length and weight, and where counting runs out.

Each is a mixture whose states are known in training, fitted by maximum likelihood. The catch is
made up, in whole decimetres and kilograms.
"""

import numpy as np
import pandas as pd

import bayeshmm as bh

SPECIES = ["bass", "salmon"]
LENGTHS, WEIGHTS = range(3, 11), range(1, 8)
PAIRS = [f"{length} dm, {weight} kg" for length in LENGTHS for weight in WEIGHTS]


def measured(lengths, weights):
    pairs = [f"{length} dm, {weight} kg" for length, weight in zip(lengths, weights, strict=True)]
    return pd.DataFrame({"length": lengths, "weight": weights, "pair": pairs})


bass = measured([3, 4, 4, 5, 5, 5, 6, 6], [1, 1, 2, 2, 2, 3, 3, 3])
salmon = measured([5, 6, 6, 7, 7, 8, 8, 9], [3, 3, 4, 4, 5, 5, 5, 6])
catch = pd.concat([bass.assign(species="bass"), salmon.assign(species="salmon")], ignore_index=True)

channels = {
    "full Bayes": {"pair": bh.Categorical(PAIRS)},
    "naive Bayes": {"length": bh.Categorical(LENGTHS), "weight": bh.Categorical(WEIGHTS)},
    "Gaussian naive Bayes": {"length": bh.Gaussian(), "weight": bh.Gaussian()},
}
classifiers = {
    name: bh.Mixture(SPECIES, emissions).fit_ml(bh.Data(catch, known_states="species"))
    for name, emissions in channels.items()
}


def chance_of_salmon(classifier, fish):
    """NaN where the classifier holds that no such fish exists."""
    if classifier.score(fish) == -np.inf:
        return np.nan
    return classifier.smooth(fish)["salmon"].item()


new = {
    "6 dm, 3 kg: seen before": measured([6], [3]),
    "8 dm, 4 kg: a new pair": measured([8], [4]),
    "10 dm, 6 kg: a new length": measured([10], [6]),
}
answers = pd.DataFrame(
    {
        name: {case: chance_of_salmon(classifier, fish) for case, fish in new.items()}
        for name, classifier in classifiers.items()
    }
)
print("P(salmon | length, weight)")
print(answers.round(3).to_string(na_rep="no answer"))
