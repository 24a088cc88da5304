"""Trains and tests one model on labelled data, and draws its figures."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from capsjax.analysis import Gallery, probes, words
from capsjax.analysis.gallery import figures_of_task
from capsjax.analysis.layers import layer_table
from capsjax.config import Config, Settings
from capsjax.console import counted, say
from capsjax.data import AugmentationConfig, DataConfig, Dataset, Examples, Preprocessing
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.inference.loading import rebuild
from capsjax.inputs import INPUTS, Input, input_for
from capsjax.models import MODELS, ModelSpec, NetworkConfig
from capsjax.registry import restored
from capsjax.storage.directory import RunDirectory
from capsjax.storage.splits import StoredSplits
from capsjax.studies import transfer
from capsjax.studies.data import announce, load_requested
from capsjax.studies.finishing import OutputConfig, finish, kept_warnings
from capsjax.studies.study import Request
from capsjax.tasks import TASKS, Learner, LossConfig, TaskKind
from capsjax.tasks.uncertainty import headline_table, intervals
from capsjax.training import Conclude, Evaluator, Task, Trained, TrainingConfig, train
from capsjax.training.muon import has_kernels
from capsjax.training.task import Variables

# A run keeps these as they were at its first start.
_KEPT = {"input_facts", "pretrained"}
_PRETRAINED = "This model was pretrained ({}). Compare it only with others that were."


@dataclasses.dataclass(frozen=True)
class ClassifierConfig(Config):
    """All the options of a classifier's run."""

    network: NetworkConfig = dataclasses.field(default_factory=NetworkConfig)
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    augmentation: AugmentationConfig = dataclasses.field(default_factory=AugmentationConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    output: OutputConfig = dataclasses.field(default_factory=OutputConfig)

    def ignored(self) -> dict[str, str]:
        ignored, network = super().ignored(), self.network
        if "decoder_sizes" in ignored:
            ignored["reconstruction_weight"] = ignored["decoder_sizes"]
        spec = MODELS.spec(network.model) if network.model in MODELS else ModelSpec()
        if spec.weights and spec.weights(self.to_dict()).normalises:
            ignored["standardize"] = "a backbone, which has its own normalisation"
        if spec.has_logits or not spec.has_capsules:
            of_capsules = LossConfig().to_dict().keys() - {"reconstruction_weight"}
            ignored |= dict.fromkeys(of_capsules, f"--model={network.model}")
        return ignored

    def ignored_by_all(self, variants: Iterable[Settings]) -> dict[str, str]:
        """For a study of several runs: the options that have an effect on none of them."""
        first, *others = (ClassifierConfig.ignored(self.override(**x)) for x in variants)
        return {name: why for name, why in first.items() if all(name in x for x in others)}


class FinishedRun(NamedTuple):
    """A model that a study has trained.

    Attributes:
        run: ready to predict.
        classifier: the model as it was trained, with its input and its task.
        result: the contents of its `result.json`.
        directory: where it is.
    """

    run: Run
    classifier: Learner
    result: dict[str, Any]
    directory: RunDirectory

    def measure(self, examples: Examples) -> dict[str, np.ndarray]:
        """Each example's metrics, losses and scores, computed on all devices."""
        batch_size = self.run.config["batch_size"] // self.run.config["accumulate"]
        return Evaluator(self.classifier.measure, batch_size)(self.run.variables, examples)


def run_classifier(request: Request[ClassifierConfig]) -> dict[str, Any]:
    """A study that is one classifier on one data set."""
    request, dataset = load_requested(request)
    return train_classifier(request, dataset).result


def build_classifier(config: ClassifierConfig, dataset: Dataset) -> Learner:
    """The model that `config` describes, with the input and the task that suit `dataset`."""
    settings, change, shape = config.to_dict(), config.augmentation, dataset.image_shape
    preprocessing = Preprocessing(shape, change.crop, change.standardize)
    input = restored(INPUTS, input_for(shape), settings, preprocessing=preprocessing)
    example = dataset.train.batch(np.zeros(1, int))
    name = next(x for x in reversed(TASKS.names()) if TASKS[x].suits(example))
    kind = restored(TASKS, name, settings, class_names=dataset.class_names, settings=settings)
    return build_learner(config, input, kind.fitted(dataset))


def build_learner(config: ClassifierConfig, input: Input, kind: TaskKind) -> Learner:
    """The model that `config` describes, between this input and this task."""
    kind = dataclasses.replace(kind, settings=config.to_dict())
    if (weights := transfer.weights_of(config)) and weights.normalises:
        unscaled = dataclasses.replace(input.scale, mean=(), deviation=(), standardize=False)
        input = dataclasses.replace(input, preprocessing=unscaled)
    weight = config.loss.reconstruction_weight
    return Learner(kind.build_model(input), input, kind, config.augmentation, weight)


def train_classifier(
    request: Request[Any],
    dataset: Dataset,
    classifier: Learner | None = None,
    task: Task | None = None,
    conclude: Conclude | None = None,
) -> FinishedRun:
    """Trains on `dataset` in the request's directory, and says how it went.

    By default the classifier and its task are those that the request describes.
    """
    request.refuse_ignored_flags()
    return train_on(request, dataset, classifier, task, conclude)


def train_on(
    request: Request[Any],
    dataset: Dataset,
    classifier: Learner | None = None,
    task: Task | None = None,
    conclude: Conclude | None = None,
) -> FinishedRun:
    """`train_classifier`, for one of several runs that share their flags."""
    announce(dataset)
    request, is_complete = with_its_length(request, dataset), not (classifier or task)
    learner = classifier or build_classifier(request.config, dataset)
    task = task or transfer.on_backbone(learner.task(dataset), request.config)
    return train_learner(request, dataset, learner, task, conclude, is_complete=is_complete)


def with_its_length(request: Request[Any], dataset: Dataset) -> Request[Any]:
    """The request with the options that follow from the number of its steps."""
    steps = request.config.training.total_steps(len(dataset.train))
    return request.supplying(request.config.loss.for_a_run_of(steps))


def train_learner(
    request: Request[Any],
    dataset: Dataset,
    learner: Learner,
    task: Task,
    conclude: Conclude | None = None,
    *,
    test_groups: np.ndarray | None = None,
    splits: StoredSplits | None = None,
    is_complete: bool = True,
    **details: Any,
) -> FinishedRun:
    """`train_classifier`, without its words on the flags and the data.

    `test_groups` numbers each test example's group, for the intervals. The other arguments are
    those of a `Description`.
    """
    config: ClassifierConfig = request.config
    if config.training.muon and "muon" in request.given and not request.stored:
        _check_has_kernels(learner, config)
    details = learner.details() | details
    if weights := transfer.weights_of(config):
        details["pretrained"] = weights.name
    details |= {x: (request.stored or {})[x] for x in _KEPT & (request.stored or {}).keys()}
    description = request.description(
        dataset=dataset.name,
        class_names=dataset.class_names,
        **details,
        plugins=TASKS.plugin(details["task"]) | INPUTS.plugin(details["input"]),
        layers=layer_table(learner.init),
        published=request.published(config.training.total_steps(len(dataset.train)), dataset.name),
    )

    def as_run(variables: Variables) -> Run:
        return rebuild(
            {"config": config.to_dict(), **description.details}, variables, learner.model
        )

    def conclude_all(variables: Variables, tested: dict[str, np.ndarray]) -> dict[str, Any]:
        figures, run = dict(conclude(variables, tested)) if conclude else {}, as_run(variables)
        if tested:
            figures |= intervals(learner.kind, learner.scored(tested, test_groups), task.prefix)
        if config.output.figures and probes.has_routing(run):
            figures["routing_diagnostics"] = [probes.routing_diagnostics(run, dataset.test)]
        if config.output.figures and words.apply_to(run):
            figures["words_of_each_class"] = words.words_of_each_class(run, dataset.test)
        if weights:
            notes = [*figures.get("notes", ()), _PRETRAINED.format(details["pretrained"])]
            figures |= {"notes": notes, "pretrained": details["pretrained"]}
        return figures | kept_warnings()

    def present(trained: Trained, tested: dict[str, np.ndarray]) -> None:
        def draw(gallery: Gallery) -> None:
            if draw_task := figures_of_task(description.details["task"]):
                run, predictions = as_run(trained.variables), learner.predictions_in(tested)
                draw_task(gallery, run, dataset.test, predictions)

        finish(trained.directory, trained.result, draw if config.output.figures else None)

    trained = train(
        task,
        config.training,
        request.directory,
        description=dataclasses.replace(description, splits=splits, is_complete=is_complete),
        conclude=conclude_all,
        present=present,
        is_presented=config.output.is_presented,
    )
    result = trained.result
    prefix = task.prefix
    figures = {
        name.removeprefix(prefix): x for name, x in result.items() if name.startswith(prefix)
    }
    tested = f"{counted(figures['examples'], 'example')} of {details.get('title', dataset.name)}"
    say(f"{prefix[:-1].title()} {learner.kind.summary(figures)} on {tested}")
    if "title" in details:
        say(headline_table(learner.kind, figures))
    say(f"Run directory: {trained.directory} (see report.html)")
    return FinishedRun(as_run(trained.variables), learner, result, trained.directory)


def _check_has_kernels(learner: Learner, config: ClassifierConfig) -> None:
    params = jax.eval_shape(learner.init, jax.random.key(0))["params"]
    weights = transfer.weights_of(config)
    fixed = MODELS.spec(config.network.model).backbone if weights and not weights.rate else ()
    if not has_kernels({name: x for name, x in params.items() if not name.startswith(fixed)}):
        raise CapsjaxError(
            "--muon has no effect, as this model trains no convolution. Leave it out."
        )
