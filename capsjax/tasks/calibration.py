"""From a classifier's scores to probabilities, by a map that keeps their order, and to labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_TINY = 1e-7
_STEEPEST = 50.0
_FEWEST_FOR_A_THRESHOLD, _BINS = 3, 15
USUAL_SLOPE = 3.0
"""For the lengths of capsules, where there are no held-out examples to learn it from."""


class Calibration(NamedTuple):
    """Temperature scaling, `softmax(slope · log(scores))`.

    For several labels it is Platt's, `sigmoid(slope · logit(scores) + offset)`.
    """

    slope: float = 1.0
    offset: float = 0.0

    @classmethod
    def learnt(cls, scores: np.ndarray, present: np.ndarray, has_several: bool) -> "Calibration":
        """The likeliest for held-out examples, of which the classes `present` are the true ones.

        As Platt does, it allows for one more mistake, so a few right answers give no certainty.
        """
        from scipy import optimize

        doubt = 1 / (len(scores) + 2)
        others = 1 if has_several else max(scores.shape[1] - 1, 1)
        wanted = np.where(present, 1 - doubt, doubt / others)

        def loss(values: np.ndarray) -> float:
            chances = cls(*values).probabilities(scores, has_several).clip(1e-300, 1 - 1e-15)
            against = (1 - wanted) * np.log1p(-chances) if has_several else 0
            return -np.sum(wanted * np.log(chances) + against) / len(scores)

        bounds = [(1 / _STEEPEST, _STEEPEST), (None, None)][: 1 + has_several]
        return cls(*optimize.minimize(loss, [1.0, 0.0][: len(bounds)], bounds=bounds).x.tolist())

    def probabilities(self, scores: np.ndarray, has_several: bool) -> np.ndarray:
        """`[N, J]`, in float64."""
        scores = scores.astype(np.float64)
        if has_several:
            from scipy import special

            logits = special.logit(scores.clip(_TINY, 1 - _TINY))
            return special.expit(self.slope * logits + self.offset)
        if not len(scores):
            return scores
        # Scores of a plugin's model may be logits, and not lie between 0 and 1.
        logits = np.where(
            scores.min(-1, keepdims=True) < 0, scores, np.log(np.maximum(scores, _TINY**4))
        )
        weights = np.exp(self.slope * (logits - logits.max(-1, keepdims=True)))
        return weights / weights.sum(-1, keepdims=True)

    def in_jax(self, scores: Array, has_several: bool) -> Array:
        """`probabilities` in float32, for an exported model."""
        if has_several:
            clipped = scores.clip(_TINY, 1 - _TINY)
            return jax.nn.sigmoid(self.slope * jnp.log(clipped / (1 - clipped)) + self.offset)
        logs = jnp.log(jnp.maximum(scores, _TINY**4))
        return jax.nn.softmax(
            self.slope * jnp.where(scores.min(-1, keepdims=True) < 0, scores, logs)
        )


def best_threshold(scores: np.ndarray, chances: np.ndarray, present: np.ndarray) -> float | None:
    """The score that gives one class its best F1 on held-out examples, unless they are too few.

    Each example counts half by its label and half by its probability, so that none decides alone.

    >>> scores = np.array([0.4, 0.375, 0.375, 0.125, 0.0])
    >>> best_threshold(scores, scores > 0.2, scores > 0.2)
    0.25
    """
    distinct, places, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    if min(present.sum(), 2 * (~present).sum()) < _FEWEST_FOR_A_THRESHOLD or len(distinct) < 2:
        return None
    hits = np.bincount(places, chances / 2 + present / 2).cumsum()
    last = (hits / (counts.cumsum() + hits[-1]))[:-1].argmax()
    return float(-distinct[last : last + 2].mean())


def calibration_error(probabilities: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error of the answers, in 15 bins of equal width.

    >>> calibration_error(np.array([0.75, 0.75, 0.25, 0.25]), np.array([1, 0, 0, 0]))
    0.25
    """
    bins = np.minimum(np.nan_to_num(probabilities) * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(right))
