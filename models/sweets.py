"""Bayesian learning from bags of sweets, after Russell and Norvig's textbook example.

First a bag is one of five known kinds. Then the shares are unknown, and a sweet's wrapper depends
on its flavour. The handful of sweets is made up.
"""

import numpy as np
import pandas as pd

import bayeshmm as bh

bag = bh.HMM(1, bh.Categorical(["cherry", "lime"]), initial=[1])
bags = {
    f"{p:.0%} lime": bag.with_params(transition=[[1]], probs=[[1 - p, p]])
    for p in (0, 0.25, 0.5, 0.75, 1)
}
kinds = bh.Hypotheses(bags, prior=[0.1, 0.2, 0.4, 0.2, 0.1])
posterior = kinds.posterior(["lime"] * 3)
following = kinds.next_observation(["lime"] * 3)
print("The kind of bag, after three limes", posterior.round(4).to_string(), sep="\n")
print("\nThe next sweet", following.round(4), sep="\n")

handful = pd.DataFrame(
    [("cherry", "red")] * 5 + [("cherry", "green")] * 2 + [("lime", "green")] * 3,
    columns=["flavour", "wrapper"],
)
net = bh.BayesNet({"flavour": [], "wrapper": ["flavour"]})
ml, laplace, bayes = net.fit_ml(handful), net.fit_map(handful), net.fit_bayes(handful)
print("\nP(wrapper | flavour) by counting ten sweets", ml.table("wrapper").round(3), sep="\n")
print("\nWith Laplace's correction, one more a cell", laplace.table("wrapper").round(3), sep="\n")

red_lime = {"flavour": ["lime"], "wrapper": ["red"]}
chances = {"ML": np.exp(ml.score(red_lime)), "Laplace": np.exp(laplace.score(red_lime))}
print("\nNo lime has had a red wrapper yet. The chance that the next sweet is one:")
for name, chance in chances.items():
    print(f"  {name}: {chance:.4f}")

inside = bayes.interval("flavour", given={"wrapper": "green"})
print("\nWhat a green wrapper holds, with 90% intervals", inside.round(3), sep="\n")
