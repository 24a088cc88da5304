import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from capsjax.order import example_indices


@given(st.integers(0, 2**31 - 1), st.integers(1, 3000), st.integers(0, 10**6))
def test_every_epoch_has_every_example_once(seed, count, epoch):
    indices = example_indices(seed, epoch * count + np.arange(count), count)
    assert sorted(indices) == list(range(count))


def test_epochs_and_seeds_are_shuffled_independently():
    first, second = example_indices(0, np.arange(20_000), 10_000).reshape(2, -1)
    other_seed = example_indices(1, np.arange(10_000), 10_000)
    correlations = np.corrcoef([np.arange(10_000), first, np.roll(first, 1), second, other_seed])
    assert np.abs(correlations - np.eye(5)).max() < 0.05


def test_the_order_never_changes():
    """Old runs resume only if it does not."""
    assert example_indices(3, np.array([0, 1, 59_999, 10**9]), 60_000).tolist() == [
        9248,
        53969,
        34545,
        26820,
    ]
