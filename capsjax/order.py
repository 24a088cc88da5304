"""The order of the training examples, as a pure function of the seed and the position.

Nothing is carried from step to step, so a run can resume anywhere, and each host can work out its
own share. It is plain integer arithmetic, which no upgrade of a random generator can change.
"""

import numpy as np

_ROUNDS = 6


def example_indices(seed: int, positions: np.ndarray, count: int) -> np.ndarray:
    """The example at each of `positions` in an endless run of shuffled epochs.

    >>> sorted(example_indices(0, np.arange(5), count=5).tolist())
    [0, 1, 2, 3, 4]
    """
    epochs, indices = np.divmod(positions.astype(np.uint64), np.uint64(count))
    keys = scramble(epochs, seed)
    half_bits = max(2, ((count - 1).bit_length() + 1) // 2)
    # The cipher permutes a power of four, so results beyond `count` go through it again.
    pending = np.ones(indices.shape, bool)
    while pending.any():
        indices[pending] = _feistel(indices[pending], keys[pending], half_bits)
        pending = indices >= count
    return indices.astype(np.int64)


def shuffled(indices: np.ndarray, seed: int) -> np.ndarray:
    """`indices` in an order that depends only on their number and `seed`."""
    count = len(indices)
    return indices[example_indices(seed, np.arange(count), count)] if count else indices


def scramble(values: np.ndarray, *salts: int) -> np.ndarray:
    """Hashes integers to uniform 64-bit ones, with SplitMix64's mixing function."""
    values = values.astype(np.uint64)
    for salt in (0, *salts):
        values = values + np.uint64((0x9E3779B97F4A7C15 * (salt + 1)) % 2**64)
        values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        values = values ^ (values >> np.uint64(31))
    return values


def _feistel(values: np.ndarray, keys: np.ndarray, half_bits: int) -> np.ndarray:
    shift, mask = np.uint64(half_bits), np.uint64(2**half_bits - 1)
    left, right = values >> shift, values & mask
    for index in range(_ROUNDS):
        left, right = right, left ^ (scramble(right ^ keys, index) & mask)
    return (left << shift) | right
