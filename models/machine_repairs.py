"""Continuous time: machines that wear, break and are repaired, and are inspected at uneven times.

The inspections are simulated, so the answer is known. A machine can only break once it is worn,
yet many go from sound to broken between two inspections.
"""

import numpy as np
import pandas as pd

import bayeshmm as bh

true_rates = np.array([[0, 0.2, 0], [0, 0, 0.5], [1, 0, 0]])  # a month
states = ["sound", "worn", "broken"]
model = bh.MarkovChain(states, transitions=bh.Rates(allowed=true_rates > 0), initial=[1, 0, 0])

months = np.random.default_rng(0).uniform(0.2, 3, (100, 10)).cumsum(1).ravel()
log = model.with_params(transition_rate=true_rates).simulate([10] * 100, times=months)
moves = pd.crosstab(log["y"], log.groupby("sequence")["y"].shift(-1).rename("next inspection"))
print("Simulated inspections", moves.loc[states, states], sep="\n")

fit = model.fit_ml(bh.Data(log[["sequence", "time", "y"]], sequence="sequence", time="time"))
print(fit.summary().round(3))
to_failure = fit.first_passage_time().sel(from_state="sound", to_state="broken").item()
print(f"A sound machine breaks after {to_failure:.1f} months on average; the truth is 7")
