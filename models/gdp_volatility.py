"""Calm and volatile regimes in US economic growth, by ML, MAP and Bayes.

    python models/gdp_volatility.py [figure.png]

The data are quarterly real GDP from 1959 to 2009, from the US Bureau of Economic Analysis by way
of FRED, as shipped in statsmodels.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from statsmodels.datasets import macrodata

import bayeshmm as bh

path = sys.argv[1] if len(sys.argv) > 1 else "gdp_volatility.png"

gdp = macrodata.load_pandas().data["realgdp"]
gdp.index = pd.period_range("1959Q1", periods=len(gdp), freq="Q")
growth = (400 * np.log(gdp).diff()).dropna().rename("GDP growth (% a year)")

model = bh.HMM(["calm", "volatile"], bh.Gaussian(), order_by="scale")
print(model, end="\n\n")

comparison = model.compare_estimators(growth, holdout=0.2)
print("Fitted to 1959-1999, and scored on the ten years after", comparison, sep="\n", end="\n\n")

everything = model.compare_estimators(growth, holdout=None)
posterior = everything.fits["bayes"]
print("Fitted to all 50 years", posterior, sep="\n", end="\n\n")
print(posterior.diagnostics())

figure = plt.figure(figsize=(10, 7), layout="constrained")
axes = figure.subplot_mosaic([["states", "states"], ["transitions", "emissions"]])
figure.suptitle("US GDP growth: a calm and a volatile regime")
posterior.plot_states(ax=axes["states"])
everything.plot_transitions(ax=axes["transitions"])
posterior.plot_emissions(ax=axes["emissions"])
figure.savefig(path, dpi=130)
print(f"\nSaved {path}")
