"""Starting from another run's weights or from pretrained ones, and keeping some of them fixed."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from capsjax.config import Settings
from capsjax.console import say, warn
from capsjax.data.own import SourceConfig
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.models import MODELS, NetworkConfig
from capsjax.recipe import ClassifierConfig, Recipe
from capsjax.training import Task
from capsjax.training.programs import Program
from capsjax.training.task import Variables


def inherited_settings(source: Run) -> Settings:
    """The options that make the network and its input those of `source`."""
    if source.preprocessing is None:
        raise CapsjaxError("--init_from must be the run of a classifier.")
    network = NetworkConfig.from_dict(source.config).to_dict()
    del network["multi_label"]
    network.pop("flip_at_test", None)  # the new classes may not survive a mirror
    change = {"crop": source.preprocessing.crop, "standardize": source.preprocessing.standardize}
    return {**network, **source.input.shape_settings(), **change, **_columns_of(source)}


def _columns_of(source: Run) -> Settings:
    """Its first layer knows a table's columns by their order, so they are found by their names."""
    names = SourceConfig.from_dict(source.config).reading().named_inputs
    if all(name.isdigit() for name in names):  # or it had no names for them
        return {}
    return {"input_columns": names, "categories": source.config.get("categories")}


def continuing(task: Task, source: Run, config: Recipe, class_names: Sequence[str]) -> Task:
    """`task`, started from each module of `source` that fits."""
    spec, freeze = MODELS.spec(config.network.model), config.fitting.freeze_stem
    afresh = () if list(class_names) == source.class_names else spec.head
    shapes = flatten_dict(dict(jax.eval_shape(task.init, jax.random.key(0))))
    wanted = {path: x.shape for path, x in shapes.items() if path[1] not in afresh}
    trained = flatten_dict(dict(source.variables))
    misfits = sorted(
        {path[1] for path in wanted if path not in trained or trained[path].shape != wanted[path]}
    )
    arrays = {path: trained[path] for path in wanted if path[1] not in misfits}
    if not arrays or (freeze and any(name.startswith(spec.backbone) for name in misfits)):
        raise CapsjaxError(
            f"These layers do not fit those of --init_from: {', '.join(misfits)}. "
            "Leave out the flags that change the network or its input."
        )
    kept = sorted({path[1] for path in arrays})
    if freeze and not any(name.startswith(spec.backbone) for name in kept):
        raise CapsjaxError(
            f"--freeze_stem finds nothing to keep fixed among {', '.join(kept)}. "
            "Name those modules in the `backbone` of the model's ModelSpec."
        )
    say(f"Starting from these layers of the earlier run: {', '.join(kept)}")
    if misfits:
        warn(f"These layers do not fit that run's, and start afresh: {', '.join(misfits)}.")
    checksum = zlib.crc32(b"".join(arrays[path].tobytes() for path in sorted(arrays)))
    return dataclasses.replace(
        task,
        start_from=lambda fresh: unflatten_dict(flatten_dict(dict(fresh)) | arrays),
        optimizer=_slowing(config, 0) if freeze else None,
        data_fingerprint=f"{task.data_fingerprint}-{checksum:08x}",
    )


def continued(task: Task, fingerprint: str, config: Recipe, start: Callable[[], Task]) -> Task:
    """`continuing`, for a stored run. It needs its source only if it has no checkpoint yet."""
    return dataclasses.replace(
        task,
        start_from=lambda fresh: start().start_from(fresh),  # type: ignore[misc]
        optimizer=_slowing(config, 0) if config.fitting.freeze_stem else None,
        data_fingerprint=f"{task.data_fingerprint}-{fingerprint.rpartition('-')[2]}",
    )


def on_backbone(task: Task, config: ClassifierConfig) -> Task:
    """`task`, with any backbone at its own rate, and pretrained unless another run supplies it."""
    if not (weights := config.weights) or weights.is_outside:
        return task
    (module,) = MODELS.spec(config.network.model).backbone

    def start_from(fresh: Variables) -> Variables:
        read = flatten_dict(dict(weights.read(config.data.is_offline)))
        read = {(collection, module, *path): x for (collection, *path), x in read.items()}
        arrays = flatten_dict(dict(fresh))
        wanted = {path: x.shape for path, x in arrays.items() if path[1] == module}
        if wanted != {path: x.shape for path, x in read.items()}:
            raise CapsjaxError(f"These weights are of another network: {weights.name}.")
        return unflatten_dict(arrays | read)

    optimizer = _slowing(config, weights.rate)
    return dataclasses.replace(task, start_from=task.start_from or start_from, optimizer=optimizer)


def _slowing(config: ClassifierConfig, rate: float) -> Program:
    """The optimiser, with the backbone at this share of the rate. At 0 it needs no gradient."""
    backbone = MODELS.spec(config.network.model).backbone
    optimizer_at = config.training.optimizer_at

    def optimizer(_: Any, schedule: optax.Schedule) -> Any:
        slow = optimizer_at(lambda step: rate * schedule(step))
        return optax.partition(
            {"frozen": slow if rate else optax.set_to_zero(), "trained": optimizer_at(schedule)},
            lambda params: {x: "frozen" if x.startswith(backbone) else "trained" for x in params},
        )

    return Program((backbone, rate, config.training.muon, config.training.weight_decay), optimizer)
