"""How like the training data an input is, by the Mahalanobis distance of the model's features."""

import io
from typing import NamedTuple, Self

import numpy as np

from capsjax.console import counted, warn

_COMPONENTS = 64
# As a share of the mean variance, so that a feature which never varied cannot decide alone.
_SHRINKAGE = 0.01
_UNFAMILIAR, _MANY, _BY_CHANCE = 0.05, 0.25, 1e-3


class Reference(NamedTuple):
    """A Gaussian on the features of training examples, and how far held-out ones are from it.

    Attributes:
        mean, deviation: `[D]`, which standardise the features.
        axes: `[K, D]`, their principal directions.
        variances: `[K + 1]`, along each of those, and then along every other.
        held_out: the distances of the held-out examples, in rising order.
    """

    mean: np.ndarray
    deviation: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, train: np.ndarray, held_out: np.ndarray) -> Self:
        """From the features `[N, D]` of both."""
        train = train.astype(np.float64)
        mean, deviation = train.mean(0), train.std(0)
        deviation += _SHRINKAGE * deviation.mean() + 1e-12
        _, roots, axes = np.linalg.svd((train - mean) / deviation, full_matrices=False)
        variances, kept = roots**2 / len(train), min(_COMPONENTS, len(train) // 4, len(roots))
        rest = variances[kept:].sum() / max(len(mean) - kept, 1)
        parts = mean, deviation, axes[:kept], np.append(variances[:kept], rest) + _SHRINKAGE
        gaussian = cls(*(x.astype(np.float32) for x in parts), np.zeros(0))  # type: ignore[call-arg]
        return gaussian._replace(held_out=np.sort(gaussian.distances(held_out)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `as_bytes`."""
        with np.load(io.BytesIO(data)) as arrays:
            return cls(*(arrays[name] for name in cls._fields))

    def as_bytes(self) -> bytes:
        """As a `.npz` file."""
        np.savez(buffer := io.BytesIO(), **self._asdict())
        return buffer.getvalue()

    def distances(self, features: np.ndarray) -> np.ndarray:
        """`[N]`, squared."""
        standard = (features.astype(np.float64) - self.mean) / self.deviation
        along = np.square(standard @ self.axes.T)
        rest = np.square(standard).sum(-1) - along.sum(-1)
        return along @ (1 / self.variances[:-1]) + rest / self.variances[-1]

    def familiarity(self, features: np.ndarray) -> np.ndarray:
        """`[N]`: the share of the held-out examples that are at least as far."""
        # Another size of batch rounds differently, and a held-out example is as far as itself.
        nearer = np.searchsorted(self.held_out, self.distances(features) * (1 - 1e-4))
        return (1 - nearer / len(self.held_out)).astype(np.float32)

    def warn_if_unlike(self, familiarity: np.ndarray) -> None:
        """Warns if many are unfamiliar, and more than chance would explain."""
        count, total = int((familiarity < _UNFAMILIAR).sum()), len(familiarity)
        if count <= _MANY * total:
            return
        from scipy import stats

        ranks = int(np.ceil(_UNFAMILIAR * len(self.held_out)))
        if stats.betabinom.sf(count - 1, total, ranks, len(self.held_out) + 1 - ranks) < _BY_CHANCE:
            warn(
                f"{count:,} of the {counted(total, 'input')} are unlike the training data: their "
                f"familiarity is below {_UNFAMILIAR}. Their answers may be wrong, however sure "
                "they look."
            )
