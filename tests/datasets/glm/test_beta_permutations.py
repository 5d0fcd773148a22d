import numpy as np
import pandas as pd
import pytest

from parcelwise.model_selection.permutations import permute_within_blocks


@pytest.mark.parametrize("block_length", [1, 4])
def test_trials_are_permuted_in_random_order_and_whole_classes_in_blocks(block_length):
    rng = np.random.default_rng(0)
    orders = [rng.permutation(np.resize([0, 1], 24 // block_length)) for _ in range(4)]
    y, runs = np.concatenate(orders).repeat(block_length), np.arange(4).repeat(24)
    trials = np.tile(np.arange(24), 4)
    samples = pd.DataFrame({"run": runs, "source_file": runs, "volume": trials, "trial": trials})
    permuted = permute_within_blocks(samples.assign(source_digest="a"), y, ["run"], [], 200, 0)
    assert (permuted.reshape(200, 4, 24).sum(axis=2) == 12).all()
    assert len(np.unique(permuted, axis=0)) == (200 if block_length == 1 else 2**4)
