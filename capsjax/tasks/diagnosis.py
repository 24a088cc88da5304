"""Notices a classifier that does no better than guessing."""

import math
from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp
import numpy as np

from capsjax.data import Dataset
from capsjax.tasks.class_figures import best_guess
from capsjax.tasks.classification import ClassificationTask, LossConfig, known_in, sampled_labels

_FEWEST_STEPS = 30
# Where guessing is right this often, a model that has learnt much may be right no more often.
_LOPSIDED = 0.75


def diagnosis(
    kind: ClassificationTask, dataset: Dataset
) -> Callable[[Sequence[Mapping[str, float]]], str | None]:
    """A function that gives a warning if the later half of the recent steps were at chance."""
    labels = sampled_labels(dataset)
    weights = kind.example_weights(jnp.asarray(labels)) if kind.class_weights else None
    answers = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    shares = np.bincount(answers, None if weights is None else np.asarray(weights))
    chance, classes = shares.max() / shares.sum(), len(dataset.class_names)
    if (known := known_in(labels)) is not None:
        chance = best_guess(labels > 0, known, None if weights is None else np.asarray(weights))

    def diagnose(recent: Sequence[Mapping[str, float]]) -> str | None:
        later = recent[len(recent) // 2 :]

        def mean(name: str) -> float:
            return float(np.mean([metrics[name] for metrics in later]))

        accuracy = (
            mean("weighted_accuracy") / mean("weight") if kind.class_weights else mean("accuracy")
        )
        tolerance = 0.1 * math.sqrt(chance * (1 - chance))
        if len(recent) < _FEWEST_STEPS or accuracy > chance + tolerance:
            return None
        if chance > _LOPSIDED and "margin_loss" not in later[0]:
            return None
        warning = (
            f"The model is stuck at chance: {accuracy:.1%} right, where guessing gets {chance:.1%}."
        )
        if "margin_loss" in later[0]:
            plateau = LossConfig.from_dict(kind.settings).plateau(classes)
            warning += (
                f" Its margin loss is {mean('margin_loss'):.4f}; one that ignores its input "
                f"settles at {plateau:.4f} on balanced classes."
            )
        return f"{warning} Try a lower --learning_rate, and check that the labels fit the images."

    return diagnose
