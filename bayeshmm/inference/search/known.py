"""Data that leave no state hidden, so that there are no paths to search."""

from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.visible import Visible
from bayeshmm.model.joint import Joint


def reveals_states(joint: Joint, batch: Batch) -> bool:
    """Whether the data give the state of every step, and so leave no class open either."""
    revealed = ~batch.real | (batch.known >= 0)
    for channel, observed in joint.with_data(batch):
        if isinstance(channel, Visible):
            revealed = revealed | observed["seen"]
    return bool(revealed.all()) and not joint.has_classes


def hides_nothing(joint: Joint, batch: Batch) -> bool:
    """Whether, besides, no family hides a component, the source of a zero or part of a row."""
    channels = joint.with_data(batch)
    hides_more = any(channel.family.hides_more(observed) for channel, observed in channels)
    return reveals_states(joint, batch) and not hides_more
