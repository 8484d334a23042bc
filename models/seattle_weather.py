"""Wet and dry days in Seattle: independent days, a Markov chain, and hidden spells of weather.

Each model learns from 2012 to 2014 and is scored on 2015. The data are daily records of the US
National Oceanic and Atmospheric Administration, as shipped in vega_datasets.
"""

import numpy as np
import pandas as pd
from vega_datasets import local_data

import bayeshmm as bh

rain = local_data.seattle_weather().set_index("date")["precipitation"]
days = pd.Series(np.where(rain > 0, "wet", "dry"), rain.index, name="day")
past, future = days[:"2014"], days["2015":]

chain = bh.MarkovChain(["dry", "wet"]).fit_bayes(past)
print(chain, end="\n\n")
long_run = chain.stationary().sel(state="wet").quantile([0.05, 0.5, 0.95]).values
print("Wet days in the long run: {1:.1%} (90% interval {0:.1%} to {2:.1%})".format(*long_run))

# A hidden spell can outlast a dry day, so this model remembers more than yesterday.
spells = bh.HMM(["settled", "unsettled"], bh.Categorical(["dry", "wet"])).fit_bayes(past)
print("", spells, sep="\n", end="\n\n")

scores = pd.Series(
    {
        "independent days": np.log(future.map(past.value_counts(normalize=True))).sum(),
        "Markov chain": chain.score(future, given=past),
        "hidden spells": spells.score(future, given=past),
    }
)
print(
    "Log predictive probability of 2015 (higher is better)", scores.round(1).to_string(), sep="\n"
)
