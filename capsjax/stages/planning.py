"""Chooses the settings that the user left open, and builds the model and its task."""

import dataclasses
import os
from typing import Any, NamedTuple

import jax

from capsjax.config import as_flags
from capsjax.data import Dataset
from capsjax.data.own import OWN
from capsjax.errors import CapsjaxError
from capsjax.inference import Run, load
from capsjax.inference.loading import rebuild
from capsjax.inputs import Input
from capsjax.models import MODELS
from capsjax.models.network import check_suits
from capsjax.recipe import ClassifierConfig, Recipe
from capsjax.stages import rules, transfer
from capsjax.stages.pacing import is_timed
from capsjax.stages.reading import Read
from capsjax.stages.request import Request
from capsjax.stages.summary import summary_of
from capsjax.storage.directory import RunDirectory
from capsjax.tasks import Learner, TaskKind
from capsjax.tasks.learner import model_for
from capsjax.tasks.preparing import OwnData
from capsjax.training import Task
from capsjax.training.muon import has_kernels


class Plan(NamedTuple):
    """All that is decided before training.

    Attributes:
        request: with every setting, and the run's directory.
        dataset: the three splits.
        learner: the model, between its input and its task.
        task: what the loop is to do.
        details: more for `config.json`, such as the `summary` of what was found and chosen.
        data: all that is known of them, if they are a user's own.
    """

    request: Request[Any]
    dataset: Dataset
    learner: Learner
    task: Task
    details: dict[str, Any]
    data: OwnData | None = None


def choose(read: Read) -> Plan:
    """Decides all that neither the user nor a stored run has."""
    request, data, source, has_sibling, start = read
    if request.stored:
        return _as_stored(request, data)
    request, chosen = _chosen_for(request, data, start)
    if (weights := request.config.fitting.class_weights) != data.kind.settings["class_weights"]:
        settings = {**data.kind.settings, "class_weights": weights}
        data = data._replace(
            kind=dataclasses.replace(data.kind, settings=settings).fitted(data.dataset)
        )
    summary = summary_of(data, "task" in request.given) | chosen
    plan = _new_plan(request, data, source, summary)
    if not request.workdir and (stored := request.study.run_in(plan.request.workdir)):
        run = rebuild(stored, {})  # the same command has begun this run in its default directory
        return _new_plan(request, data._replace(input=run.input, kind=run.task), source, summary)
    unread = sorted({x for x in data.account.unread if request.given.get(x) is not None})
    if unread and not has_sibling:
        raise CapsjaxError(
            f"--{', --'.join(unread)} would have no effect on these data ({data.account.layout}). "
            "Leave that out."
        )
    return plan


def learner_for(config: ClassifierConfig, input: Input, kind: TaskKind) -> Learner:
    """The model that `config` describes, between this input and this task."""
    kind = dataclasses.replace(kind, settings=config.to_dict())
    if config.weights and config.weights.normalises:
        unscaled = dataclasses.replace(input.scale, mean=(), deviation=(), standardize=False)
        input = dataclasses.replace(input, preprocessing=unscaled)
    weight = config.loss.reconstruction_weight
    return Learner(model_for(input, kind), input, kind, config.augmentation, weight)


def with_its_length(request: Request[Any], dataset: Dataset) -> Request[Any]:
    """The request with the options that follow from the number of its steps."""
    steps = request.config.training.total_steps(len(dataset.train))
    return request.supplying(request.config.loss.for_a_run_of(steps))


def check_muon_has_kernels(plan: Plan) -> None:
    """Refuses a `--muon` that the user gave, if it would have nothing to update."""
    request, config = plan.request, plan.request.config
    if not config.training.muon or "muon" not in request.given or request.stored:
        return
    params = jax.eval_shape(plan.learner.init, jax.random.key(0))["params"]
    is_frozen = config.weights and not config.weights.rate
    fixed = MODELS.spec(config.network.model).backbone if is_frozen else ()
    if not has_kernels({name: x for name, x in params.items() if not name.startswith(fixed)}):
        raise CapsjaxError(
            "--muon has no effect, as this model trains no convolution. Leave it out."
        )


def _chosen_for(
    request: Request[Recipe], data: OwnData, start: rules.Choice
) -> tuple[Request[Recipe], dict[str, str]]:
    """The request with the settings that suit the data, and the summary's lines on them."""
    settled, input = request.settled, data.input
    start = start if start.settings else rules.start_for_arrays(request, data)
    request = request.supplying(start.settings)
    model = request.config.network.model
    check_suits(model, input.scale.input_shape, input.noun, is_dense=data.kind.is_dense)
    choices = [start, *rules.for_the_model(request, data)]
    chosen = {name: x for choice in choices for name, x in choice.settings.items()}
    if "epochs" in settled:
        del chosen["steps"]
    request = with_its_length(request.supplying(chosen), data.dataset)
    # The line is for copying, so it has no flag that would be refused.
    unsaid = settled.keys() | request.config.ignored().keys()
    unsaid |= {"steps", "checkpoint_every"} if is_timed(request) else set()
    flags = as_flags({name: x for name, x in chosen.items() if name not in unsaid})
    lines = {"Chosen": f"{' '.join(flags)} (pass any of these to override it)"}
    reasons = [x.reason for x in choices if x.reason and x.settings.keys() - unsaid]
    return request, lines | ({"Why": "; ".join(reasons)} if reasons else {})


def _new_plan(
    request: Request[Recipe], data: OwnData, source: Run | None, summary: dict[str, str]
) -> Plan:
    learner = learner_for(request.config, data.input, data.kind)
    task = learner.task(data.dataset)
    if source:
        task = transfer.continuing(task, source, request.config, data.dataset.class_names)
    # Paths are no part of a run's identity, so the data themselves tell two default runs apart.
    request = dataclasses.replace(request, workdir=request.directory_for(task.data_fingerprint))
    return _plan(request, data, learner, task, summary)


def _as_stored(request: Request[Recipe], data: OwnData) -> Plan:
    assert request.stored
    recipe, stored = request.config, request.stored
    learner = learner_for(recipe, data.input, data.kind)
    task = fresh = learner.task(data.dataset)
    if source := recipe.fitting.init_from:
        then = stored["config"]["init_from"]
        if not then or (then != source and RunDirectory(then).read_config()):  # else it has moved
            raise CapsjaxError(
                f"The run in {request.workdir} did not start from --init_from={source}. Leave it "
                "out, or pass another --workdir."
            )
        task = transfer.continued(
            task,
            stored["data_fingerprint"],
            recipe,
            lambda: transfer.continuing(fresh, load(source), recipe, data.dataset.class_names),
        )
    summary = stored.get("summary", {}) | summary_of(data, task_is_given=True)
    return _plan(request, data, learner, task, summary)


def _plan(
    request: Request[Recipe], data: OwnData, learner: Learner, task: Task, summary: dict[str, str]
) -> Plan:
    where = request.config.data
    place = where.data_dir or where.labels
    title = os.path.basename(place) if place else "your data"
    details = {"summary": summary, "title": title if where.dataset == OWN else where.dataset}
    task = transfer.on_backbone(task, request.config)
    return Plan(request, data.dataset, learner, task, details, data)
