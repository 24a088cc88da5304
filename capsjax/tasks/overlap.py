"""Naming objects that overlap, and drawing each of them on its own."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from jax import Array

from capsjax.data import AugmentationConfig, Dataset
from capsjax.errors import CapsjaxError
from capsjax.losses import multi_hot
from capsjax.registry import Spec
from capsjax.tasks.base import TASKS, Predictions
from capsjax.tasks.classification import ClassificationTask


@TASKS.register("overlap", Spec(options={}))
@dataclasses.dataclass(frozen=True)
class OverlapTask(ClassificationTask):
    """Classification of examples that have `parts` and `part_labels`, as MultiMNIST's do."""

    def fitted(self, dataset: Dataset) -> Self:
        if AugmentationConfig.from_dict(self.settings) != AugmentationConfig():
            raise CapsjaxError(
                "Overlapping digits are shifted as they are made, and take no other augmentation."
            )
        return super().fitted(dataset)

    def metrics(self, predictions: Predictions, targets: Array) -> dict[str, Array]:
        """`part_accuracy` gives credit for each object that is named, as some papers do."""
        present = multi_hot(targets, predictions["scores"].shape) > 0
        named = self.decide(predictions["scores"], targets) & present
        share = named.sum(-1) / jnp.maximum(present.sum(-1), 1)
        return super().metrics(predictions, targets) | {"part_accuracy": share}
