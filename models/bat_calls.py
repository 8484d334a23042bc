"""Terms on a parameter: a count that follows the hour, and a curve in the temperature.

The counts are simulated, so the answer is known. Bats call most at midnight and at 18 degrees,
and ten times as often on hours when they hunt as on hours when they pass by.
"""

import numpy as np
import pandas as pd

import bayeshmm as bh

rng = np.random.default_rng(0)
site = pd.DataFrame({"hour": np.arange(600) % 24, "temp": rng.uniform(5, 28, 600)})
is_hunting = rng.random(600).round().astype(bool)[np.arange(600) // 8]
shape = np.cos(2 * np.pi * site["hour"] / 24) / 2 - ((site["temp"] - 18) / 10) ** 2
site["calls"] = rng.poisson(np.where(is_hunting, 30, 3) * np.exp(shape))

rate = bh.Cyclic("hour", 24, shared=True) + bh.Smooth("temp", shared=True)
fit = bh.HMM(["passing", "hunting"], {"calls": bh.Poisson(rate)}).fit_ml(site)

temps = np.arange(5, 29)
curve = fit.parameter("calls_rate", at={"temp": temps, "hour": 0}).to_pandas().set_axis(temps)
print("Simulated calls an hour at midnight, by temperature", curve[::4].round(1), sep="\n")
print(f"Most calls at {curve['hunting'].idxmax()} degrees")
print("Effective degrees of freedom of the curve", fit.edf, sep="\n")
