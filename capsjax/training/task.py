"""Everything that the loop needs to know about a model and its data."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import optax
from jax import Array

from capsjax.data.examples import Batch, Examples

Variables = Mapping[str, Any]
"""Flax variables: `params`, which are trained, and any other collections."""

Measure = Callable[[Variables, Batch], Mapping[str, Array]]
"""Evaluates a batch. Each value has one row an example; those of one number are averaged."""


class Objective(Protocol):
    """The function that training minimises."""

    def __call__(
        self, variables: Variables, batch: Batch, keys: Array, step: Array, axis_name: str, /
    ) -> tuple[Array, Mapping[str, Array], Variables]:
        """Scores one device's share of a batch.

        Args:
            variables: the model's.
            batch: `N` examples.
            keys: `[N]`, a random key for each example, whichever device it is on.
            step: the number of updates done.
            axis_name: names the devices, for collectives such as batch statistics.

        Returns:
            The losses `[N]`, named metrics `[N]`, and new values for any collections besides
            `params`.
        """


@dataclasses.dataclass(frozen=True)
class Task:
    """A model, its objective and its data. Data are pytrees of arrays, or `Examples`.

    Attributes:
        init: makes the variables from a random key.
        objective: what training minimises.
        train: the training examples.
        measure: evaluates the validation and test examples.
        validation: if given, these alone choose the best checkpoint.
        test: if given, these are measured once, when training has ended. If they are the
            very `validation` examples, their figures are named so.
        selected_by: the result of `measure` that chooses the best checkpoint.
        higher_is_better: the direction of that result.
        optimizer: makes an optimiser from the learning-rate schedule, in place of Adam. If it
            takes Optax's extra arguments, it gets the batch's `value`, `grad` and `value_fn`.
        diagnose: given the latest steps' metrics, may return a warning, which is shown once.
        shrink_advice: how to make the model smaller, should it not fit in memory.
        start_from: changes the initial variables on the host, such as to load trained weights.
        data_fingerprint: names the training data in place of a checksum of some examples. A run
            resumes only on the data that it began with.
        shown: the objective's metrics that the progress bar shows after the loss. By default it
            shows `selected_by` if that is among them, or else the first two.
        summarize: figures of a whole split that are no means, such as an AUC, from the results of
            `measure`. They join the means, and `selected_by` may name one.
    """

    init: Callable[[Array], Variables]
    objective: Objective
    train: Examples | Batch
    measure: Measure | None = None
    validation: Examples | Batch | None = None
    test: Examples | Batch | None = None
    selected_by: str = "loss"
    higher_is_better: bool = False
    optimizer: Callable[[optax.Schedule], optax.GradientTransformation] | None = None
    diagnose: Callable[[Sequence[Mapping[str, float]]], str | None] | None = None
    shrink_advice: str = "use a smaller model"
    start_from: Callable[[Variables], Variables] | None = None
    data_fingerprint: str | None = None
    shown: Sequence[str] | None = None
    summarize: Callable[[Mapping[str, np.ndarray]], Mapping[str, float]] | None = None

    def __post_init__(self) -> None:
        if self.measure is None and not (self.validation is None and self.test is None):
            raise ValueError("A task with validation or test examples needs a `measure`.")

    @property
    def prefix(self) -> str:
        """Of the final figures' names. Examples that chose the checkpoint are no test."""
        return "validation_" if self.test is self.validation else "test_"
