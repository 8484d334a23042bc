"""A regression with one state is least squares: Okun's law in the United States, 1959 to 2009.

The data are quarterly real GDP, by way of FRED, and the unemployment rate of the US Bureau of Labor
Statistics, as shipped in statsmodels.
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import macrodata

import bayeshmm as bh

macro = macrodata.load_pandas().data
data = pd.DataFrame(
    {"growth": 100 * np.log(macro["realgdp"]).diff(), "change": macro["unemp"].diff()}
).dropna()

fit = bh.HMM(1, bh.Regression(["growth"])).fit_ml(data)

design = np.column_stack([np.ones(len(data)), data["growth"]])
coef, squares, *_ = np.linalg.lstsq(design, data["change"])
estimates = pd.DataFrame(
    {
        "one state, ML": [*fit.params["coef"].values[0], fit.params["scale"].item()],
        "least squares": [*coef, np.sqrt(squares.item() / len(data))],
    },
    ["intercept", "slope", "root mean square residual"],
)
print("The change in unemployment (points) on the growth of GDP (% a quarter)")
print(estimates.round(6))
