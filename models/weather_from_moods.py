"""The weather, inferred from the mood of a friend who lives elsewhere.

A sunny day is followed by another with probability 0.8, and a rainy one with 0.6. The friend is
happy on 80% of sunny days and 40% of rainy ones. The diary at the end is simulated.
"""

import numpy as np

import bayeshmm as bh

model = bh.HMM(["sunny", "rainy"], bh.Categorical(["happy", "grumpy"]), initial="stationary")
known = model.with_params(transition=[[0.8, 0.2], [0.4, 0.6]], probs=[[0.8, 0.2], [0.4, 0.6]])

start = known.params["initial"].to_pandas()
print(f"With no news, P(sunny) = {start['sunny']:.4f} and P(rainy) = {start['rainy']:.4f}")

sunny_given = {mood: known.filter([mood])["sunny"].item() for mood in ("happy", "grumpy")}
for mood, probability in sunny_given.items():
    print(f"P(sunny | {mood}) = {probability:.4f}")

joint = np.exp(known.score(bh.Data(["happy", "grumpy"], known_states=["sunny", "rainy"])))
print(f"P(sunny and happy, then rainy and grumpy) = {joint:.4f}")

# Taken alone, the grumpy day would be rainy. Its neighbours outweigh that.
path = known.decode(["happy", "grumpy", "happy"]).tolist()
print("Happy, grumpy, happy is most probably", ", ".join(path))

# With every day's weather written down and a free start, maximum likelihood is counting.
diary = known.simulate(5000)
learned = bh.HMM(model.states, model.emissions).fit_ml(bh.Data(diary, known_states="state"))
print(f"\nLearned from {len(diary):,} labelled days:")
print(learned.params["transition"].to_pandas().round(3))
print(learned.params["probs"].to_pandas().round(3))
