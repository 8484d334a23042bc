"""The plot of a choice among numbers of states."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Colours from Okabe and Ito's palette, with markers that tell the lines apart without them.
_STYLES = {
    "aic": ("AIC / 2", "#999999", "v"),
    "bic": ("BIC / 2", "#000000", "^"),
    "loo": ("LOO", "#0072B2", "o"),
    "holdout": ("held out", "#D55E00", "s"),
    "elbo": ("ELBO", "#009E73", "D"),
    "evidence": ("evidence", "#CC79A7", "P"),
}
_LINEAR = 10  # The axis is linear up to here, so one poor candidate does not flatten the rest.


def plot_selection(table: pd.DataFrame, best: int, criterion: str, ax: "Axes | None") -> "Axes":
    """Each criterion as log density lost against its own best, with one standard error."""
    import matplotlib.pyplot as plt
    from matplotlib.ticker import ScalarFormatter, SymmetricalLogLocator

    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    sizes = table.index.to_numpy()
    shown = [name for name in _STYLES if name in table and np.isfinite(table[name]).any()]
    ax.set_yscale("symlog", linthresh=_LINEAR, linscale=1.5)
    ax.axvspan(best - 0.3, best + 0.3, color="0.92", label=f"recommended ({criterion})")
    ax.axhline(0, color="0.75", linewidth=0.8)
    for i, name in enumerate(shown):
        label, colour, marker = _STYLES[name]
        if name in ("aic", "bic"):
            loss, error = (table[name] - table[name].min()) / 2, None
        elif name in ("elbo", "evidence"):
            loss, error = table[name].max() - table[name], None
        else:
            loss, error = -table[f"{name}_diff"], table[f"{name}_dse"]
        x = sizes + 0.07 * (i - (len(shown) - 1) / 2)
        loss = loss.where(np.isfinite(loss))
        ax.errorbar(x, loss, error, color=colour, marker=marker, linewidth=1.2, label=label)
    low, high = ax.get_ylim()
    far = SymmetricalLogLocator(base=10, linthresh=_LINEAR, subs=(1, 3)).tick_values(_LINEAR, high)
    ticks = sorted({-10, -5, 0, 2, 5, _LINEAR, *far})
    ax.set_yticks([tick for tick in ticks if low <= tick <= high])
    ax.yaxis.set_major_formatter(ScalarFormatter())
    ax.set(xticks=sizes, xlabel="number of states", ylabel="log density lost (lower is better)")
    ax.legend(frameon=False)
    return ax
