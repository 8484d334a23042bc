"""What persistence is worth: an HMM beside a Gaussian mixture, on simulated data.

Both series have 500 steps and two regimes, each of which stays with probability 0.99.
"""

import numpy as np
import pandas as pd

import bayeshmm as bh

STEPS = 500
CHAIN = {"initial": [0.5, 0.5], "transition": [[0.99, 0.01], [0.01, 0.99]]}
hmm, mixture = bh.HMM(2, bh.Gaussian()), bh.Mixture(2, bh.Gaussian())

# The means are 0.6 sd apart, so one value says little. The HMM also hears its neighbours.
faint = {"loc": [0, 0.3], "scale": np.sqrt(0.25)}
known = {
    "HMM": hmm.with_params(**CHAIN, **faint),
    "mixture": mixture.with_params(weights=[0.5, 0.5], **faint),
}
series = known["HMM"].simulate(STEPS)
accuracy = {name: (k.decode(series["y"]) == series["state"]).mean() for name, k in known.items()}
print("Known means 0 and 0.3, variance 0.25. Steps decoded correctly:")
for name, share in accuracy.items():
    print(f"  {name}: {share:.1%}")

truth = hmm.with_params(**CHAIN, loc=[0, 1.25], scale=np.sqrt([0.25, 0.5]))
y = truth.simulate(STEPS)["y"]
fits = {
    "truth": truth,
    "ML": hmm.fit_ml(y),
    "MAP": hmm.fit_map(y),
    "Bayes": hmm.fit_bayes(y),
    "GMM": mixture.fit_ml(y),
}


def describe(fit):
    draws = {"mean": fit.draws["loc"], "variance": fit.draws["scale"] ** 2}
    values = {name: x.mean(["chain", "draw"]).to_pandas() for name, x in draws.items()}
    if "transition" in fit.params:
        values["stay"] = pd.Series(np.diag(fit.params["transition"]))
    return pd.concat(values, names=["parameter", "state"])


estimates = pd.concat({name: describe(fit) for name, fit in fits.items()}, axis=1)
print("\nUnknown means 0 and 1.25, variances 0.25 and 0.5:")
print(estimates.round(3).to_string(na_rep=""))
