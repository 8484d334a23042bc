"""Hamilton's (1989) business-cycle model, on the growth of US real GDP from 1959 to 2009.

Growth less its regime's mean follows an AR(4), so the level jumps as soon as the regime changes.
The data are from the Federal Reserve Bank of St. Louis, as shipped in statsmodels.
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import macrodata

import bayeshmm as bh

gdp = macrodata.load_pandas().data["realgdp"]
gdp.index = pd.period_range("1959Q1", periods=len(gdp), freq="Q")
growth = 100 * np.log(gdp).diff().dropna()

family = bh.Gaussian(loc=bh.Lags(4, mean_adjusted=True, shared=True), scale=bh.Shared())
model = bh.HMM(["low", "high"], family, initial="stationary", order_by="loc")
fit = model.fit_map(growth)
print(fit)

low = fit.smooth()["low"]
print("low growth:", *low.index[low > 0.5])
