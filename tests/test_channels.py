"""Which columns a channel reads."""

import numpy as np
import pytest

import bayeshmm as bh
from bayeshmm.data import as_table


@pytest.mark.parametrize("keys", [("a", "b"), (0, 1)])
def test_one_unnamed_column_cannot_serve_two_channels(keys):
    model = bh.HMM(2, dict.fromkeys(keys, bh.Gaussian()))
    with pytest.raises(ValueError, match="The data have no column"):
        model.fit_ml(np.arange(9.0))


def test_a_lone_channel_takes_an_unnamed_column():
    known = bh.HMM(1, {"a": bh.Gaussian(0, 1)}).with_params(initial=[1], transition=[[1]])
    assert known.joint.columns_used(as_table(np.arange(9.0))) == [0]
