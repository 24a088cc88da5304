"""Writes the training state to a checkpoint, and reads it back."""

import functools
import os
from typing import Any

import jax
import numpy as np

from capsjax.errors import CapsjaxError
from capsjax.storage.checkpoints import Checkpoints, Progress
from capsjax.training.step import State
from capsjax.training.task import Variables

# With averaged weights, the `optimizer` item holds the trained variables under this path.
_UNAVERAGED = "unaveraged"


def save_state(checkpoints: Checkpoints, progress: Progress, state: State) -> None:
    """Writes `state`. The optimiser's arrays are stored by path, not by Optax's classes."""
    optimizer = {"step": state.step, **_by_path(state.optimizer)}
    if state.average is not None:
        optimizer |= _by_path({_UNAVERAGED: state.variables})
    checkpoints.save(progress, {"variables": state.evaluated, "optimizer": optimizer})


def load_state(checkpoints: Checkpoints, step: int, shapes: State) -> State:
    """The state of a checkpoint, which must have these shapes."""
    stored = checkpoints.load(step, ["variables", "optimizer"])
    fitted = functools.partial(_fitted, checkpoints.directory / str(step))
    optimizer = fitted(stored["optimizer"], shapes.optimizer)
    variables = fitted(stored["variables"], shapes.variables)
    if shapes.average is None:
        return State(stored["optimizer"]["step"], variables, optimizer)
    trained = fitted(stored["optimizer"], {_UNAVERAGED: shapes.variables})[_UNAVERAGED]
    return State(stored["optimizer"]["step"], trained, optimizer, average=variables)


def load_variables(checkpoints: Checkpoints, step: int, shapes: Variables) -> Variables:
    """The model's variables in a checkpoint, which must have these shapes."""
    stored = checkpoints.load(step, ["variables"])["variables"]
    return _fitted(checkpoints.directory / str(step), stored, shapes)


def is_finite(state: State) -> bool:
    """Whether the state is free of the NaNs and infinities that divergence leaves."""
    # An optimiser may start a number at infinity, such as the best loss so far.
    optimizer = [x for x in jax.tree.leaves(state.optimizer) if np.ndim(x) or not np.isinf(x)]
    leaves = jax.tree.leaves((state.variables, state.average, optimizer))
    return all(np.isfinite(leaf).all() for leaf in leaves)


def _by_path(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _fitted(folder: os.PathLike, tree: Any, shapes: Any) -> Any:
    """The stored arrays as a tree like `shapes`. Orbax itself does not check their shapes."""
    stored, wanted = _by_path(tree), _by_path(shapes)
    for path, shape in wanted.items():
        found = np.shape(stored[path]) if path in stored else "missing"
        if found != shape.shape:
            raise CapsjaxError(
                f"The checkpoint {folder} does not fit this model: "
                f"{path} is {found} there, but {shape.shape} here."
            )
    return jax.tree.unflatten(jax.tree.structure(shapes), [stored[path] for path in wanted])
