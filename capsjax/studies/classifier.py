"""One classifier on a study's data set, which comes with its splits."""

from typing import Any

import numpy as np

from capsjax.console import counted, say
from capsjax.data import Dataset, Preprocessing
from capsjax.inputs import INPUTS, input_for
from capsjax.recipe import ClassifierConfig
from capsjax.registry import restored
from capsjax.stages import transfer
from capsjax.stages.planning import Plan, learner_for, with_its_length
from capsjax.stages.request import Request
from capsjax.stages.running import FinishedRun, carry_out
from capsjax.stages.summary import sizes_of
from capsjax.studies.data import load_requested
from capsjax.studies.published import published_for
from capsjax.tasks import TASKS, Learner


def run_classifier(request: Request[ClassifierConfig]) -> dict[str, Any]:
    """A study that is one classifier on one data set."""
    request, dataset = load_requested(request)
    return train_classifier(request, dataset).result


def train_classifier(request: Request[Any], dataset: Dataset) -> FinishedRun:
    """Trains on `dataset` in the request's directory, and says how it went."""
    request.refuse_ignored_flags()
    announce(dataset)
    return carry_out(plan_for(request, dataset))


def plan_for(request: Request[Any], dataset: Dataset) -> Plan:
    """A study's presets say all, so nothing is chosen from its data."""
    request = with_its_length(request, dataset)
    learner = build_classifier(request.config, dataset)
    task = transfer.on_backbone(learner.task(dataset), request.config)
    steps = request.config.training.total_steps(len(dataset.train))
    details = {"published": published_for(request, steps, dataset.name)}
    return Plan(request, dataset, learner, task, details)


def build_classifier(config: ClassifierConfig, dataset: Dataset) -> Learner:
    """The model that `config` describes, with the input and the task that suit `dataset`."""
    settings, change, shape = config.to_dict(), config.augmentation, dataset.image_shape
    preprocessing = Preprocessing(shape, change.crop, change.standardize)
    input = restored(INPUTS, input_for(shape), settings, preprocessing=preprocessing)
    name = "overlap" if "parts" in dataset.train.batch(np.zeros(1, int)) else "classification"
    kind = restored(TASKS, name, settings, class_names=dataset.class_names, settings=settings)
    return learner_for(config, input, kind.fitted(dataset))


def announce(dataset: Dataset) -> None:
    """Says what the run will train and test on."""
    shape = "×".join(map(str, dataset.image_shape))
    classes = counted(len(dataset.class_names), "class", "classes")
    say(f"Data set: {dataset.name} ({sizes_of(dataset)}; {shape}; {classes})")
