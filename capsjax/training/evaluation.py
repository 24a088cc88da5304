"""Runs a function over every example of a collection, exactly once, on all devices."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from capsjax.console import Bar
from capsjax.data.examples import Batch, Examples, as_examples
from capsjax.training import parallel
from capsjax.training.programs import Program, shared
from capsjax.training.task import Measure, Task, Variables

FEATURES = "[features]"
"""A result of `measure` that is too large to keep for a whole split, unless it is asked for."""


class Evaluator:
    """Applies `measure` to examples. On a cluster every process calls it and gets the result."""

    def __init__(self, measure: Measure, batch_size: int) -> None:
        self._batch_size = batch_size + -batch_size % jax.device_count()
        self._program = Program.of(measure)
        self._measure = shared(_on_every_device, self._program)

    def __call__(
        self, variables: Variables, examples: Examples | Batch, *, with_features: bool = False
    ) -> dict[str, np.ndarray]:
        """Each of the measure's results, with one row for each example, in order."""
        examples = as_examples(examples)
        positions = parallel.local_positions(self._batch_size)
        fixed = parallel.replicate((self._program.numbers, variables))
        starts = range(0, len(examples), self._batch_size)
        parts = []
        for start in Bar(starts, "Evaluating", unit="batch", leave=False, delay=1):
            # The last batch is filled up with the last example, and cut back below.
            batch = examples.batch(np.minimum(start + positions.ravel(), len(examples) - 1))
            batch = jax.tree.map(lambda x: x.reshape(*positions.shape, *x.shape[1:]), batch)
            results, order = parallel.to_host(self._measure(*fixed, batch, positions))
            names = [name for name in results if with_features or name != FEATURES]
            parts.append({name: results[name][np.argsort(order)] for name in names})
        return jax.tree.map(lambda *rows: np.concatenate(rows)[: len(examples)], *parts)


def _on_every_device(measure: Program) -> Any:
    def gathered(numbers: Any, variables: Variables, batch: Batch, positions: Array) -> Any:
        results = dict(measure.function(numbers, variables, batch))
        for name, values in results.items():
            if values.shape[:1] != positions.shape:
                raise ValueError(
                    f"`measure` must return a row for each of {len(positions)} examples, "
                    f"but '{name}' has the shape {values.shape}."
                )
        return lax.all_gather((results, positions), parallel.AXIS, tiled=True)

    return parallel.on_every_device(gathered)


def means(results: Mapping[str, np.ndarray], prefix: str = "") -> dict[str, float]:
    """The mean of each result that is one number an example.

    If there is a `weight`, results called `weighted_NAME` have been multiplied by it, and are
    divided by its mean.
    """
    found = {name: float(x.astype(np.float64).mean()) for name, x in results.items() if x.ndim == 1}
    weight = found.get("weight") or 1
    return {prefix + k: x / weight if k.startswith("weighted_") else x for k, x in found.items()}


def figures_of(task: Task, results: Mapping[str, np.ndarray], prefix: str = "") -> dict[str, float]:
    """The `means` of a split's results, and whatever else the task makes of them."""
    others = task.summarize(results) if task.summarize else {}
    return means(results, prefix) | {prefix + name: x for name, x in others.items()}
