"""Tells one task from another, where no options describe them: by what their code computes."""

import hashlib
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import jax
import numpy as np

import capsjax
from capsjax import native
from capsjax.console import warn
from capsjax.data.examples import as_examples
from capsjax.errors import CapsjaxError
from capsjax.routing import trials
from capsjax.storage.directory import RunDirectory
from capsjax.training.config import TrainingConfig
from capsjax.training.parallel import AXIS
from capsjax.training.step import State, optimizer_of, update
from capsjax.training.task import Task

Fingerprint = dict[str, str]
"""`program` is a checksum, which can be compared only with another from the same `software`."""

# A run may be extended, so the checksum is of a schedule of one fixed length.
_NOMINAL_STEPS = 10**6


def task_fingerprint(task: Task, config: TrainingConfig, shapes: State) -> Fingerprint | None:
    """A checksum of the task's initialisation, training step and measure, as JAX traces them.

    It does not depend on the devices, or on any option that may change between starts.
    """
    optimizer = optimizer_of(task.optimizer, config, config.learning_rates(_NOMINAL_STEPS))
    config = config.override(accumulate=1)

    def program(state: State, batch: Any, positions: jax.Array) -> Any:
        key = jax.random.key(0)
        stepped = update(task.objective, optimizer, config, state, batch, key, positions)
        return task.init(key), optimizer.init(state.variables["params"]), stepped

    def measure(variables: Any, batch: Any) -> Any:
        assert task.measure is not None
        return task.measure(variables, batch)[task.selected_by]

    def text_of(function: Any, *arguments: Any) -> bytes:
        on_one_device = jax.vmap(function, None, axis_name=AXIS, axis_size=1)
        with trials.untried("jax"):
            return jax.jit(on_one_device).lower(*arguments).as_text().encode()

    def batch_of(examples: Any) -> Any:
        example = as_examples(examples).batch(np.zeros(1, np.int64))
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((config.batch_size, *x.shape[1:]), x.dtype), example
        )

    checksum = hashlib.sha256(f"{task.selected_by} {task.higher_is_better}".encode())
    try:
        positions = jax.ShapeDtypeStruct((config.batch_size,), np.int32)
        checksum.update(text_of(program, shapes, batch_of(task.train), positions))
        if task.validation is not None:  # it chooses the checkpoint
            checksum.update(text_of(measure, shapes.variables, batch_of(task.validation)))
        if task.start_from:
            ones = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes.variables)
            for leaf in jax.tree.leaves(task.start_from(ones)):
                checksum.update(np.asarray(leaf).tobytes())
    except Exception:  # it may need the real devices; if it is faulty, the real step will say so
        return None
    return {"program": checksum.hexdigest()[:16], "software": _software()}


def check_same_task(
    directory: RunDirectory, then: Mapping[str, str] | None, now: Mapping[str, str] | None
) -> None:
    """Refuses to go on from another task's run, and says so if that cannot be told."""
    if not then or not now or then["software"] != now["software"]:
        warn(
            f"It cannot be checked that the run in {directory} is of this same task. If you "
            "have changed the model, the objective or the optimiser, pass another `workdir`."
        )
    elif then["program"] != now["program"]:
        raise CapsjaxError(
            f"{directory} holds a run with another model, objective, measure or optimiser.\n"
            "Pass another `workdir`. To start from its weights, give the task a `start_from`."
        )


def _software() -> str:
    """All that can change the trace of an unchanged task."""
    versions = [f"{name} {metadata.version(name)}" for name in ("jax", "flax", "optax")]
    kernels = native.status().instruction_set or "no native kernels"
    return ", ".join([f"capsjax {capsjax.__version__}", *versions, jax.default_backend(), kernels])
