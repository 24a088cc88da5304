"""Parts a model, an input and a task into what shapes their compiled code, and mere numbers."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from capsjax.inputs import Input
from capsjax.layers import ROUTERS
from capsjax.models import MODELS
from capsjax.tasks.base import TaskKind
from capsjax.tasks.classification import LossConfig

# All that the built-in tasks read of their settings under `jit`, and the fields that they do not.
_COMPILED_SETTINGS = (*LossConfig().to_dict(), "multi_label", "ignore_labels")
_NOT_COMPILED = ("class_names", "settings", "label_values", "calibration", "in_one_piece")


def signature(model: nn.Module, input: Input, kind: TaskKind) -> tuple | None:
    """All but `numbers_of` that their code depends on. None if any of it is a user's own code."""
    is_built_in = all(type(x).__module__.startswith("capsjax.") for x in (model, input, kind))
    is_built_in &= not ROUTERS.plugin(getattr(model, "routing", ""))
    is_built_in &= not MODELS.plugin(kind.settings.get("model", ""))
    if not is_built_in or not input.preprocessing:
        return None
    try:
        hash(model)
    except TypeError:  # it was built by hand, with a list or the like
        return None
    numbers = numbers_of(input, kind)
    scale, task = (
        {name: x for name, x in vars(each).items() if name not in (*traced, *_NOT_COMPILED)}
        for each, traced in ((input.scale, numbers["scale"]), (kind, numbers["kind"]))
    )
    settings = [kind.settings.get(name) for name in _COMPILED_SETTINGS]
    shapes = jax.tree.map(np.shape, numbers)
    described = repr((scale, _options(input), task, kind.capsules, settings, shapes))
    return model, type(input), type(kind), described


def numbers_of(input: Input, kind: TaskKind) -> dict[str, dict[str, np.ndarray]]:
    """The values that were learnt from the data."""
    of_scale = ("mean", "deviation", *(() if input.scale.takes_bytes else ("value_range",)))
    names = {"scale": of_scale, "input": _traced(input), "kind": _traced(kind)}
    owners = {"scale": input.scale, "input": input, "kind": kind}
    return {
        part: {x: np.array(getattr(owner, x), np.float32) for x in names[part] if getattr(owner, x)}
        for part, owner in owners.items()
    }


def with_numbers(input: Input, kind: TaskKind, numbers: Any) -> tuple[Input, TaskKind]:
    """The inverse of `numbers_of`."""
    scale = dataclasses.replace(input.scale, **numbers["scale"])
    input = dataclasses.replace(input, preprocessing=scale, **numbers["input"])
    return input, dataclasses.replace(kind, **numbers["kind"])


def _options(instance: Any) -> dict[str, Any]:
    """Its fields, without what was learnt from the data, but for any switches."""
    fields = (x for x in dataclasses.fields(instance) if "fact" not in x.metadata or x.type is bool)
    return {x.name: getattr(instance, x.name) for x in fields if x.name != "preprocessing"}


def _traced(instance: Any) -> list[str]:
    return [x.name for x in dataclasses.fields(instance) if x.metadata.get("is_traced")]
