"""Trains a classifier on your own images or signals, with a network sized to fit them."""

import dataclasses
import hashlib
import math
import zlib
from typing import Any

import jax
import numpy as np

from capsjax.config import Config, as_flags, option
from capsjax.console import say, warn
from capsjax.data import Dataset, Preprocessing
from capsjax.data.examples import labels_of
from capsjax.data.own import OwnDataConfig, load_own
from capsjax.data.own.labelled import listed
from capsjax.data.preprocessing import measured
from capsjax.errors import CapsjaxError
from capsjax.inference import Run, load
from capsjax.inference.scoring import THRESHOLD, class_table
from capsjax.models import NetworkConfig, build_model
from capsjax.models.sizing import fitting_options
from capsjax.studies.classifier import ClassifierConfig, train_classifier
from capsjax.studies.study import Request, Study
from capsjax.training import Task, transfer
from capsjax.training.classification import Classifier

_EPOCHS, _FEWEST_STEPS = 10, 400
_FEWEST_STEPS_BETWEEN_VALIDATIONS, _MOST = 50, 2000
_PATIENCE = 5
_NO_TEST_SPLIT = (
    "The data have no test split. These figures are of the validation split, which also chose the "
    "checkpoint, so they are a little optimistic."
)


@dataclasses.dataclass(frozen=True)
class FittingConfig(Config):
    """Unequal classes, and starting from another run."""

    class_weights: str | None = option(
        None, "'balanced', or a weight for some classes, such as cat=3,dog=0.5."
    )
    init_from: str | None = option(
        None, "A run whose network and weights to start from. Classes may be new.", identity=False
    )
    freeze_stem: bool = option(False, "Keep that run's layers before the primary capsules fixed.")


@dataclasses.dataclass(frozen=True)
class OwnConfig(ClassifierConfig):
    """All the options of `capsjax train`."""

    data: OwnDataConfig = dataclasses.field(default_factory=OwnDataConfig)
    fitting: FittingConfig = dataclasses.field(default_factory=FittingConfig)


def run_own(request: Request[OwnConfig]) -> dict[str, Any]:
    """Reads the data, fills in what the flags leave open, and trains."""
    fitting = request.config.fitting
    if fitting.freeze_stem and not fitting.init_from:
        raise CapsjaxError("--freeze_stem keeps trained layers, so it needs --init_from.")
    source = load(fitting.init_from) if fitting.init_from else None
    if source:
        request = _with_defaults(request, _inherited(source))
    dataset, layout = load_own(request.config.data)
    labels = labels_of(dataset.train)
    say(f"Classes: {listed(dataset.class_names, 12)}")
    request = _with_defaults(request, _chosen(request, dataset, labels) | {"layout": layout})
    config = request.config
    if layout:
        say(f"The arrays are read as {layout}. If that is wrong, pass --layout.")
    preprocessing = _preprocessing(config, dataset, source)
    classifier = Classifier(
        build_model(config.network, preprocessing.input_shape, len(dataset.class_names)),
        preprocessing,
        config.augmentation,
        config.loss,
        class_weights(fitting.class_weights, dataset.class_names, labels),
        THRESHOLD if labels.ndim > 1 else None,
    )
    task = classifier.task(dataset)
    if source:
        task = _continuing(task, source, config, dataset)
    # Paths are no part of a run's identity, so the data themselves tell two default runs apart.
    digest = hashlib.sha256(f"{request.directory} {task.data_fingerprint}".encode()).hexdigest()
    request = request.variant(request.workdir or f"runs/train-{digest[:8]}")
    notes = [_NO_TEST_SPLIT] if dataset.test is dataset.validation else []

    def conclude(_: Any, tested: dict[str, np.ndarray]) -> dict[str, Any]:
        rows = class_table(labels_of(dataset.test), tested["scores"], dataset.class_names)
        return {"classes": rows, "notes": notes}

    result = train_classifier(request, dataset, classifier, task, conclude).result
    for note in notes:
        say(note)
    return result


def class_weights(
    text: str | None, names: tuple[str, ...], labels: np.ndarray
) -> tuple[float, ...] | None:
    """Each class's weight, scaled so that the mean over the training labels is 1.

    >>> class_weights("balanced", ("a", "b"), np.array([0, 1, 1, 1, 1]))
    (2.5, 0.625)
    """
    if text is None:
        return None
    counts = labels.sum(0) if labels.ndim > 1 else np.bincount(labels, minlength=len(names))
    weights = 1 / np.maximum(counts, 1) if text == "balanced" else np.ones(len(names))
    for entry in text.split(",") if text != "balanced" else ():
        name, _, number = (part.strip() for part in entry.rpartition("="))
        try:
            weights[names.index(name)] = weight = float(number)
        except ValueError:
            weight = math.nan
        if not 0 < weight < math.inf:
            raise CapsjaxError(
                f"--class_weights takes 'balanced' or CLASS=WEIGHT,... with positive weights and "
                f"classes such as {names[0]}, not '{entry}'."
            )
    return tuple((weights * counts.sum() / (weights @ counts)).tolist())


def _with_defaults(request: Request[OwnConfig], options: dict[str, Any]) -> Request[OwnConfig]:
    return request.variant(request.workdir, **options | dict(request.given))


def _chosen(request: Request[OwnConfig], dataset: Dataset, labels: np.ndarray) -> dict[str, Any]:
    """The network and the schedule that suit the data. It says what it chose."""
    config, given = request.config, dict(request.given)
    shape = Preprocessing(dataset.image_shape, config.augmentation.crop).input_shape
    chosen = fitting_options(config.network.model, shape, len(dataset.class_names), given)
    epoch = math.ceil(len(labels) / config.training.batch_size)
    if not {"steps", "epochs"} & given.keys():
        chosen["steps"] = max(_EPOCHS * epoch, _FEWEST_STEPS)
    chosen["checkpoint_every"] = min(max(epoch, _FEWEST_STEPS_BETWEEN_VALIDATIONS), _MOST)
    if dataset.validation:
        chosen["patience"] = _PATIENCE
    if labels.ndim > 1:
        chosen["multi_label"] = True
    chosen |= {"image_size": dataset.image_shape[:2], "channels": dataset.image_shape[2]}
    chosen = {name: value for name, value in chosen.items() if name not in given}
    say(f"Chosen for these data, unless you pass others: {' '.join(as_flags(chosen))}")
    return chosen


def _inherited(source: Run) -> dict[str, Any]:
    """The options that make the network and its input those of `source`."""
    if source.preprocessing is None:
        raise CapsjaxError("--init_from must be the run of a classifier.")
    *size, channels = source.preprocessing.image_shape
    network = NetworkConfig.from_dict(source.config).to_dict()
    del network["multi_label"]
    crop, standardize = source.preprocessing.crop, source.preprocessing.standardize
    return network | {
        "image_size": size,
        "channels": channels,
        "crop": crop,
        "standardize": standardize,
    }


def _preprocessing(config: OwnConfig, dataset: Dataset, source: Run | None) -> Preprocessing:
    change = config.augmentation
    if dataset.image_shape[0] == 1 and (change.rotation or change.crop):
        raise CapsjaxError("--rotation and --crop are for images, and these data are signals.")
    own = measured(dataset.train, change.crop, change.standardize)
    theirs = source and source.preprocessing
    if not theirs or theirs.image_shape[2] != own.image_shape[2]:
        return own
    # The inherited layers expect their inputs on the scale that they were trained on.
    are_bytes = (0, 255) in (own.value_range, theirs.value_range)
    value_range = own.value_range if are_bytes else theirs.value_range
    return dataclasses.replace(
        own, value_range=value_range, mean=theirs.mean, deviation=theirs.deviation
    )


def _continuing(task: Task, source: Run, config: OwnConfig, dataset: Dataset) -> Task:
    shapes = jax.eval_shape(task.init, jax.random.key(0))
    same_classes = tuple(source.class_names) == dataset.class_names
    arrays = transfer.reusable(source.variables, shapes, same_classes=same_classes)
    wanted = transfer.reusable(shapes, shapes, same_classes=same_classes)
    misfits = sorted({path[1] for path in wanted if path not in arrays})
    arrays = {path: array for path, array in arrays.items() if path[1] not in misfits}
    if not arrays or (config.fitting.freeze_stem and any(map(transfer.is_stem, misfits))):
        raise CapsjaxError(
            f"These layers do not fit those of --init_from: {', '.join(misfits)}. "
            "Leave out the flags that change the network or its input."
        )
    kept = sorted({path[1] for path in arrays})
    say(f"Starting from these layers of {config.fitting.init_from}: {', '.join(kept)}")
    if misfits:
        warn(f"These layers do not fit that run's, and start afresh: {', '.join(misfits)}.")
    checksum = zlib.crc32(b"".join(arrays[path].tobytes() for path in sorted(arrays)))
    frozen = transfer.with_frozen_stem(config.training.weight_decay)
    return dataclasses.replace(
        task,
        start_from=transfer.starting_from(arrays),
        optimizer=frozen if config.fitting.freeze_stem else None,
        data_fingerprint=f"{task.data_fingerprint}-{checksum:08x}",
    )


STUDY = Study(
    name="train",
    summary=f"{__doc__}\nThe network's sizes and the run's length are chosen from the data.",
    config=OwnConfig,
    presets={"quick": {"batch_size": 64, "learning_rate": 2e-3, "warmup_steps": 30}},
    run=run_own,
    program="capsjax train",
)
