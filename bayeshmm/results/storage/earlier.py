"""What files of earlier formats hold, as this release would have written it."""

from dataclasses import replace
from typing import Any

from bayeshmm.data import Table
from bayeshmm.model.emissions.binding import without_priors
from bayeshmm.model.emissions.channel import columns_of, prefix_of
from bayeshmm.model.specification import Specification


def with_short_names(saved: dict[str, Any]) -> dict[str, Any]:
    """Until format 3, a parameter's name listed all the columns of its channel, however many."""
    keys = saved["model"].families
    prefixes = {"".join(f"{c}_" for c in columns_of(key)): prefix_of(key) for key in keys}

    def renamed(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        names = {name: name for name in node}
        for old, new in prefixes.items():
            names |= {n: new + n[len(old) :] for n in node if old != new and str(n).startswith(old)}
        return {names[name]: renamed(child) for name, child in node.items()}

    return renamed(saved)


def one_column_for_all(table: Table, channels: list) -> Table:
    """In format 1, several keyed channels may all have read one unnamed column."""
    (values,) = table.columns.values()
    return replace(table, columns=dict.fromkeys(channels, values), named=True)


def unbounded(model: Specification) -> Specification:
    """The model that ML fitted until format 3, which had none of the priors' bounds."""
    families = model.families
    if all(family.fixed.keys() == family.arguments.keys() for family in families.values()):
        return model
    own = {key: f.changed(arguments=without_priors(f, False)) for key, f in families.items()}
    return replace(model, emissions=own.get(None, own))
