"""A trial of a few seconds: does an image keep its class in a mirror?

A linear classifier learns from the directions of edges, and is tried on the validation images,
both as they are and mirrored. Wherever it cannot tell, the answer is no.
"""

import numpy as np
from PIL import Image

from capsjax.data import Dataset, Examples

_MOST_EXAMPLES, _FEWEST_HELD_OUT = 3000, 30
_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8
_SURE = 3  # standard errors
_LEAST_KEPT = 0.9


def may_mirror(dataset: Dataset) -> tuple[bool, str]:
    """The answer, and its reason."""
    if len(dataset.validation or ()) < _FEWEST_HELD_OUT:
        return False, "too few validation images to try mirroring"
    assert dataset.validation
    (images, labels), (held, truth) = _thumbnails(dataset.train), _thumbnails(dataset.validation)
    if np.mean(np.abs(images - np.median(images, (1, 2), keepdims=True)) < 0.02) > 0.5:
        return False, "drawings on a plain ground may be letters, so they are not mirrored"
    if labels.ndim > 1:
        return False, "mirroring is not tried with several labels"
    features = _edges(images)
    mean, classes = features.mean(0), len(dataset.class_names)
    centred = features - mean
    products = centred.T @ centred
    ridge = 2 * products.diagonal().mean() * len(mean) / len(images) + 1e-6
    weights = np.linalg.solve(
        products + ridge * np.eye(len(mean)), centred.T @ _balanced(labels, classes)
    )
    answers = [((_edges(x) - mean) @ weights).argmax(1) for x in (held, held[:, :, ::-1])]
    plain, mirrored = (x == truth for x in answers)
    chance = np.bincount(truth, minlength=classes)[answers[0]].mean() / len(truth)
    if plain.mean() <= chance + _SURE * np.sqrt(chance * (1 - chance) / len(truth)):
        return False, "a trial could not tell whether mirroring does harm"
    lost, won = (np.bincount(truth, x, classes) for x in (plain & ~mirrored, mirrored & ~plain))
    harms_a_class = (lost - won > _SURE * np.sqrt(lost + won)).any()
    if harms_a_class or mirrored.mean() - chance < _LEAST_KEPT * (plain.mean() - chance):
        return False, "mirroring did harm in a trial"
    return True, "mirroring did no harm in a trial"


def _balanced(labels: np.ndarray, classes: int) -> np.ndarray:
    """Targets under which a rare class is named as readily as a common one."""
    targets = np.eye(classes)[labels]
    return targets / np.maximum(targets.sum(0, keepdims=True), 1)


def _thumbnails(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Grey `[N, side, side]`, each from 0 to 1, and their labels."""
    images, labels = [], []
    for index in range(min(len(examples), _MOST_EXAMPLES)):
        batch = examples.batch(np.array([index]))
        grey = Image.fromarray(batch["image"][0].mean(-1, np.float32))
        small = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        images.append((small - small.min()) / (np.ptp(small) or 1))
        labels.append(batch["label"][0])
    return np.array(images), np.array(labels)


def _edges(images: np.ndarray) -> np.ndarray:
    """How much edge of each direction lies in each cell of a grid."""
    down, across = np.gradient(images, axis=(1, 2))
    cell, sums = _SIDE // _CELLS, []
    for angle in np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS:
        along = np.float32(np.cos(angle)) * across + np.float32(np.sin(angle)) * down
        strength = along**8 / (np.hypot(across, down) + 1e-3) ** 7
        sums.append(strength.reshape(-1, _CELLS, cell, _CELLS, cell).sum((2, 4)))
    features = np.stack(sums, -1).reshape(len(images), -1).astype(np.float64)
    return np.sqrt(features / (features.sum(1, keepdims=True) + 1e-9))
