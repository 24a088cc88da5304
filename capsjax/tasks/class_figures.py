"""The figures of a classifier on a whole split, and each example's influence on them.

The arguments are `[N, J]`: which classes are `present`, which are `predicted`, and the `scores`.
If only some labels are `known`, the others are neither present nor predicted, and count nowhere.
"""

from typing import Any

import numpy as np

from capsjax.tasks.influence import Influence

_MOST_GUESSES = 50


def figures(
    present: np.ndarray, predicted: np.ndarray, scores: np.ndarray, known: np.ndarray | None = None
) -> dict[str, Any]:
    """Those of `_influences`, the average precision, and the accuracy of the commonest answer."""
    found: dict[str, Any] = _influences(present, predicted, scores, known)
    if "auc" in found:
        each = [average_precision(*x) for x in of_mixed_classes(present, scores, known).values()]
        found["average_precision"] = float(np.mean(each))
    return found | {"majority_accuracy": best_guess(present, known)}


def best_guess(
    present: np.ndarray, known: np.ndarray | None, weights: np.ndarray | None = None
) -> float:
    """The accuracy of giving every example the same answer: the best of the commonest ones."""
    packed = np.packbits(present, 1)
    answers, places = np.unique(packed, axis=0, return_inverse=True)
    shares = np.bincount(places.ravel(), weights)
    if known is None:
        return float(shares.max() / shares.sum())
    guesses, counts = answers[np.argsort(-shares)[:_MOST_GUESSES]], np.packbits(known, 1)
    return max(float(np.average(~((x ^ packed) & counts).any(1), weights=weights)) for x in guesses)


def _influences(
    present: np.ndarray, predicted: np.ndarray, scores: np.ndarray, known: np.ndarray | None = None
) -> dict[str, Influence]:
    """Means over the classes that some example has. A figure that has no meaning is left out.

    Balanced accuracy is the mean recall. If examples may have any number of labels, it is the mean
    of recall and specificity, as naming every class would otherwise be perfect.
    """
    absent = ~present if known is None else known & ~present
    found, held, mixed = {}, present.any(0), np.flatnonzero(present.any(0) & absent.any(0))
    right = present == predicted
    if known is None and (present.sum(1) == 1).all():
        found["balanced_accuracy"] = _of_means(right[:, held], present[:, held])
    elif len(mixed):
        sides = (present[:, mixed], absent[:, mixed])
        found["balanced_accuracy"] = Influence.mean([_of_means(right[:, mixed], x) for x in sides])
    if held.any():
        found["macro_f1"] = _of_f1(present[:, held], predicted[:, held])
    if len(mixed) and np.isfinite(scores).all():
        found["auc"] = _of_auc(present[:, mixed], absent[:, mixed], scores[:, mixed])
    return found


def of_mixed_classes(
    present: np.ndarray, scores: np.ndarray, known: np.ndarray | None = None
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The known labels and their scores, for each class that some examples have and some lack."""
    masks = np.ones_like(present, bool) if known is None else known
    each = {k: (present[mask, k], scores[mask, k]) for k, mask in enumerate(masks.T)}
    return {k: both for k, both in each.items() if both[0].any() and not both[0].all()}


def rows(names: tuple[str, ...], present: np.ndarray, predicted: np.ndarray) -> list[dict]:
    """Each class's examples, precision and recall. One that would divide by zero is None."""
    counts = (x.sum(0).tolist() for x in (present, predicted, present & predicted))
    return [
        {
            "class": name,
            "examples": examples,
            "precision": right / claimed if claimed else None,
            "recall": right / examples if examples else None,
        }
        for name, examples, claimed, right in zip(names, *counts, strict=False)
    ]


def _of_means(values: np.ndarray, members: np.ndarray) -> Influence:
    """The mean over the columns of the mean of each one's `members`."""
    counts, columns = members.sum(0), members.shape[1]
    own, weights = values * members, 1 / counts / columns
    means = own.sum(0) / counts
    # A lone member shows no spread of its own, so it is held against the other columns.
    centres = np.where(counts > 1, means, means.mean())
    unbiased = weights * np.sqrt(counts / np.maximum(counts - 1, 1))
    shifts = own @ unbiased - members @ (centres * unbiased)
    falls, rises = members @ (means * weights), members @ ((1 - means) * weights)
    return Influence(float(means.mean()), shifts, own @ weights, falls, rises)


def _of_f1(present: np.ndarray, predicted: np.ndarray) -> Influence:
    """By the delta method."""
    hits, mentions = present & predicted, present.astype(np.int8) + predicted
    counts, totals, columns = present.sum(0), mentions.sum(0), present.shape[1]
    f1 = 2 * hits.sum(0) / totals
    misses = 2 * hits - f1 * mentions
    shifts = misses @ (1 / np.maximum(totals - 1, 1)) + present @ ((counts == 1) * (f1 - f1.mean()))
    earned = -((present & ~hits) @ ((2 - f1) / totals) + (predicted & ~hits) @ (f1 / totals))
    falls, rises = present @ (f1 / counts), present @ (2 * (1 - f1) / totals)
    bias = -np.mean((misses * mentions).sum(0) / np.maximum(totals - 1, 1) ** 2)
    parts = (x / columns for x in (shifts, earned, falls, rises))
    return Influence(float(f1.mean()), *parts, float(bias))  # type: ignore[call-arg]


def _of_auc(present: np.ndarray, absent: np.ndarray, scores: np.ndarray) -> Influence:
    """DeLong's: each example is placed among those of the other side, by Mann and Whitney's U."""
    placements = np.zeros(scores.shape)
    for true, false, column, placed in zip(
        present.T, absent.T, scores.T, placements.T, strict=True
    ):
        for side, other, signed in ((true, false, column), (false, true, -column)):
            others = np.sort(signed[other])
            beaten = sum(np.searchsorted(others, signed[side], x) for x in ("left", "right"))
            placed[side] = beaten / (2 * len(others))
    positive, negative = (_of_means(placements, side) for side in (present, absent))
    value, shifts, earned, falls, rises, _ = Influence.mean([positive, negative])
    # The two sides add up. But an example that goes badly is placed by chance, and so keeps half.
    return Influence(value, 2 * shifts, 2 * earned, falls, 2 * rises)


def ranked_counts(true: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For one class, `[N]`: the true and the false positives at each distinct score, highest first.

    >>> [x.tolist() for x in ranked_counts(np.array([1, 0, 1, 0]), np.array([9, 5, 5, 1]))]
    [[1, 2, 2], [0, 1, 2]]
    """
    distinct, places = np.unique(scores, return_inverse=True)
    is_true = np.asarray(true, bool)
    hits, misses = (np.bincount(places[x], minlength=len(distinct)) for x in (is_true, ~is_true))
    return hits[::-1].cumsum(), misses[::-1].cumsum()


def average_precision(true: np.ndarray, scores: np.ndarray) -> float:
    """The mean, over the true examples, of the precision at their own scores. With none it is 0."""
    hits, misses = ranked_counts(true, scores)
    return float(np.diff(hits, prepend=0) @ (hits / (hits + misses)) / max(hits[-1], 1))
