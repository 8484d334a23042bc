"""Semi-Markov stays: the sun's quiet and active spells have typical lengths.

A plain HMM takes one year to be the most likely length of any spell. The yearly sunspot numbers of
1700 to 2008 are from the US National Geophysical Data Center, as shipped in statsmodels.
"""

import numpy as np
from statsmodels.datasets import sunspots

import bayeshmm as bh

spots = sunspots.load_pandas().data.astype({"YEAR": int}).set_index("YEAR")["SUNACTIVITY"]
activity = np.sqrt(spots)

states = ["quiet", "active"]
plain = bh.HMM(states, bh.Gaussian()).fit_ml(activity)
timed = bh.HMM(states, bh.Gaussian(), transitions=bh.SemiMarkov(bh.Poisson())).fit_ml(activity)
print(bh.compare({"plain": plain, "semi-Markov": timed}))

lengths = timed.dwell_distribution().to_pandas()
print("The most likely spell, in years", lengths.idxmax(axis=1), sep="\n")
cycle = timed.dwell_time().sum().item()
print(f"A whole cycle takes {cycle:.1f} years on average")
