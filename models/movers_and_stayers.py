"""Classes of sequences: some customers never change brands, and the rest do so freely.

The purchases are simulated, so the answer is known. One Markov chain for all customers fits the
moves from one purchase to the next, and then forgets too soon which brand a customer began with.
"""

import numpy as np
import pandas as pd

import bayeshmm as bh

brands = ["own", "rival"]
classes = bh.Classes(["movers", "stayers"], allowed=[np.ones((2, 2)), np.eye(2)])
model = bh.MarkovChain(brands, transitions=classes)
truth = model.with_params(
    class_probs=[0.6, 0.4], initial=[0.5, 0.5], transition=[[[0.6, 0.4], [0.4, 0.6]], np.eye(2)]
)
purchases = truth.simulate([6] * 500)[["sequence", "y"]]
data = bh.Data(purchases, sequence="sequence")

fit = model.fit_ml(data)
print("Simulated customers", fit.params["class_probs"].to_pandas().round(2), sep="\n")

one_chain = bh.MarkovChain(brands).fit_ml(data)
ends = purchases.groupby("sequence")["y"].agg(["first", "last"])
loyal = pd.Series(
    {
        "observed": (ends.loc[ends["first"] == "own", "last"] == "own").mean(),
        "one chain": one_chain.transition_matrix(steps=5).loc["own", "own"].item(),
    }
)
start = (fit.params["class_probs"] * fit.params["initial"]).sel(state="own")
by_class = fit.transition_matrix(steps=5).sel(from_state="own", to_state="own")
loyal["two classes"] = by_class.weighted(start).mean().item()
print("Of those who first buy our brand, the share who do so five purchases later")
print(loyal.round(2))
