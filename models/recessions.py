"""Recessions, dated from the growth of US real GDP alone.

The two regimes share one scale. With a scale each, they would split the quarters into calm and
volatile ones instead, as in gdp_volatility.py. The data run from 1959 to 2009, from the US Bureau
of Economic Analysis by way of FRED, as shipped in statsmodels.
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import macrodata

import bayeshmm as bh

gdp = macrodata.load_pandas().data["realgdp"]
gdp.index = pd.period_range("1959Q1", periods=len(gdp), freq="Q")
growth = (400 * np.log(gdp).diff()).dropna().rename("growth")

model = bh.HMM(["recession", "expansion"], bh.Gaussian(scale=bh.Shared()))
posterior = model.fit_bayes(growth)
print(posterior)

quarters = posterior.dwell_time().quantile([0.05, 0.5, 0.95], ["chain", "draw"]).to_pandas()
print("\nThe mean length of a spell, in quarters", quarters.round(1), sep="\n")

spells = posterior.segments().query("state == 'recession'")
print("\nRecessions on the most probable path")
print(spells[["start", "end", "length"]].to_string(index=False))
