"""The xarray type of implied quantities. It is imported when first needed, as xarray is."""

import numpy as np
import pandas as pd
import xarray as xr

from bayeshmm.results.labels import interval_names


class Implied(xr.DataArray):
    """A DataArray, with any draws on chain and draw, that can also summarise itself."""

    __slots__ = ()

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each entry's median and central interval. Unlike a mean, these always exist."""
        levels, names = interval_names(prob)
        over = [dim for dim in ("chain", "draw") if dim in self.dims]
        draws = self.transpose(*over, ...).values.reshape(-1, *self.shape[len(over) :])
        # Picking among the draws keeps an infinite time as it is.
        ends = np.quantile(draws, [0.5, *levels], axis=0, method="inverted_cdf")
        own = self.isel(dict.fromkeys(over, 0), drop=True).to_dataframe(name="")
        values = dict(zip(["median", *names], ends.reshape(3, -1), strict=True))
        varied = [c for c in own if c != "" and self[c].dims == ("at",)]
        return own[varied].assign(**values)
