"""The options of `capsjax train`, and how they and the data become the plan of one run."""

import dataclasses
import math
import os
from typing import Any, ClassVar, NamedTuple

import numpy as np

from capsjax.config import Config, Settings, as_flags, option
from capsjax.console import say
from capsjax.data import labels_of
from capsjax.data.own import OWN, OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inference import Run, load
from capsjax.inference.loading import rebuild
from capsjax.inputs import INPUTS
from capsjax.models import MODELS, NetworkConfig
from capsjax.models.network import check_suits
from capsjax.registry import Choosing
from capsjax.storage.directory import RunDirectory
from capsjax.studies import best, transfer
from capsjax.studies.classifier import (
    ClassifierConfig,
    FinishedRun,
    build_learner,
    train_learner,
    with_its_length,
)
from capsjax.studies.study import Request
from capsjax.studies.summary import summary_of
from capsjax.tasks import TASKS, Learner, LossConfig
from capsjax.tasks.preparing import Earlier, OwnData, load_own
from capsjax.training import Task

_EPOCHS, _FEWEST_STEPS = 10, 400
_FEWEST_STEPS_BETWEEN_VALIDATIONS, _MOST = 50, 2000
_NO_TEST_SPLIT = (
    "There is no test split, and so no test figure. The validation split chose the checkpoint, so "
    "its figures are a little optimistic."
)
_OF_SOME_TASKS = {*LossConfig().to_dict(), "class_weights", "multi_label"}


@dataclasses.dataclass(frozen=True)
class FittingConfig(Config):
    """Unequal classes, and starting from another run."""

    class_weights: str | None = option(
        None, "'balanced', or a weight for some classes, such as cat=3,dog=0.5."
    )
    init_from: str | None = option(
        None,
        "A run whose network and weights to start from. Classes may be new.",
        identity=False,
        is_path=True,
    )
    freeze_stem: bool = option(
        False, "Keep the layers before the primary capsules fixed: that run's, or the --backbone."
    )


@dataclasses.dataclass(frozen=True)
class EvidenceConfig(Config):
    """The evidence. Adding seeds or the baseline to a study later keeps its finished runs."""

    seeds: int = option(
        1, "Train this many times, with successive seeds.", at_least=1, at_most=100, identity=False
    )
    baseline: bool = option(
        False, "Train a twin without capsules on the same splits, and compare.", identity=False
    )
    select_by: str | None = option(
        None, "The validation figure that chooses the checkpoint, such as auc, macro_f1 or loss."
    )


@dataclasses.dataclass(frozen=True)
class KindsConfig(Choosing):
    """What the examples are, and what is to be learnt."""

    REGISTRIES: ClassVar = {"input": INPUTS, "task": TASKS}  # the later one's settings win

    task: str | None = option(None, "By default it is told from the data.")
    input: str | None = option(None, "By default it is told from the data.")


@dataclasses.dataclass(frozen=True)
class OwnConfig(ClassifierConfig):
    """All the options of `capsjax train`."""

    data: OwnDataConfig = dataclasses.field(default_factory=OwnDataConfig)
    fitting: FittingConfig = dataclasses.field(default_factory=FittingConfig)
    kinds: KindsConfig = dataclasses.field(default_factory=KindsConfig)
    evidence: EvidenceConfig = dataclasses.field(default_factory=EvidenceConfig)

    @property
    def has_several_runs(self) -> bool:
        """Whether these options ask for a study, and not for one model."""
        all_folds = bool(self.data.folds and not self.data.fold)
        return all_folds or self.evidence.seeds > 1 or self.evidence.baseline

    def ignored(self) -> dict[str, str]:
        model, task = self.network.model, self.kinds.task
        twins = (
            [{"model": MODELS.spec(model).twin}]
            if self.evidence.baseline and model in MODELS
            else []
        )
        reads = TASKS.spec(task).reads if task and task in TASKS else None
        unread = () if reads is None else _OF_SOME_TASKS - {*reads}
        sizes = ("image_size", "channels") if self.kinds.input == "text" else ()
        ignored = self.ignored_by_all([{}, *twins]) | dict.fromkeys(sizes, "--input=text")
        if task and task in TASKS and TASKS[task].is_dense:
            ignored["resize"] = f"--task={task}"
        return ignored | dict.fromkeys(unread, f"--task={task}")


class Plan(NamedTuple):
    """All that is decided before training.

    Attributes:
        request: with the options that were inherited or chosen, and its directory.
        data: with their input and task fitted.
        learner: the model between those two.
        task: what the loop is to do.
        summary: what was found and chosen, in words.
    """

    request: Request[Any]
    data: OwnData
    learner: Learner
    task: Task
    summary: dict[str, str]

    @property
    def title(self) -> str:
        """What the user calls their data."""
        data = self.request.config.data
        if data.dataset != OWN:
            return data.dataset
        return os.path.basename(os.path.abspath(data.data_dir or data.labels))


def train_plan(plan: Plan) -> FinishedRun:
    """Trains or resumes the run."""
    request, data, learner, task, summary = plan
    notes = [_NO_TEST_SPLIT] if task.test is task.validation else []

    def conclude(_: Any, tested: dict[str, np.ndarray]) -> dict[str, Any]:
        kept, targets = learner.predictions_in(tested), labels_of(data.dataset.test)
        return data.kind.conclusions(kept, targets) | {"notes": notes}

    details: Any = {"summary": summary, "title": plan.title, "splits": data.splits}
    finished = train_learner(
        request, data.dataset, learner, task, conclude, test_groups=data.test_groups, **details
    )
    for note in notes:
        say(note)
    return finished


def make_plan(request: Request[Any], sibling: RunDirectory | None = None) -> Plan:
    """Reads the data, and decides all that neither the flags nor a stored run have.

    A new run of a stored study reads and splits the data as its `sibling` there does.
    """
    if request.stored:
        return _stored_plan(request)
    fitting = request.config.fitting
    if fitting.freeze_stem and not (fitting.init_from or transfer.weights_of(request.config)):
        raise CapsjaxError(
            "--freeze_stem keeps trained layers, so it needs --init_from or --backbone."
        )
    if fitting.freeze_stem:
        request = request.supplying({"backbone_rate": 0.0})
    source = load(fitting.init_from) if fitting.init_from else None
    if source:
        request = request.supplying(transfer.inherited_settings(source))
    if sibling:
        request = request.supplying(_of_the_data(sibling.require_config()["config"]))
    data = _read(request.config, source, sibling)
    request, chosen = _chosen_for(request, data)
    flags = f"{' '.join(as_flags(chosen))} (pass any flag to override it)"
    summary = summary_of(data, "task" in request.given) | {"Chosen": flags}

    def plan_with(data: OwnData) -> Plan:
        learner = build_learner(request.config, data.input, data.kind)
        task = transfer.on_backbone(_started(learner, data, request.config, source), request.config)
        # Paths are no part of a run's identity, so the data themselves tell two default runs apart.
        workdir = request.directory_for(task.data_fingerprint)
        return Plan(dataclasses.replace(request, workdir=workdir), data, learner, task, summary)

    plan = plan_with(data)
    if not request.workdir and (stored := request.study.run_in(plan.request.workdir)):
        run = rebuild(stored, {})
        return plan_with(data._replace(input=run.input, kind=run.task))
    unread = sorted({x for x in data.account.unread if request.given.get(x) is not None})
    if unread and not sibling:
        raise CapsjaxError(
            f"--{', --'.join(unread)} would have no effect on these data ({data.account.layout}). "
            "Leave that out."
        )
    return plan


def _stored_plan(request: Request[Any]) -> Plan:
    """Everything is as the run has it. Only the examples themselves are read again."""
    assert request.stored
    config, stored = request.config, request.stored
    if "runs" in stored:
        raise CapsjaxError(f"{request.workdir} holds a study of several runs, and this is one run.")
    data = _read(config, None, RunDirectory(request.directory))
    learner = build_learner(config, data.input, data.kind)
    task = learner.task(data.dataset)
    if source := config.fitting.init_from:
        if not stored["config"]["init_from"] or not _is_at(stored["config"]["init_from"], source):
            raise CapsjaxError(
                f"The run in {request.workdir} did not start from --init_from={source}. Leave it "
                "out, or pass another --workdir."
            )
        task = transfer.continued(
            task,
            stored["data_fingerprint"],
            config,
            lambda: _started(learner, data, config, load(source)),
        )
    summary = stored.get("summary", {}) | summary_of(data, task_is_given=True)
    return Plan(request, data, learner, transfer.on_backbone(task, config), summary)


def _is_at(stored: str, given: str) -> bool:
    """Whether `given` is the run that was at `stored`, or that one has moved."""
    return stored == given or not RunDirectory(stored).read_config()


def _of_the_data(settings: Settings) -> Settings:
    names = [
        x.name for each in (OwnDataConfig(), KindsConfig()) for x, _ in each.options(unchosen=True)
    ]
    return {name: settings[name] for name in names if name in settings}


def _read(config: OwnConfig, source: Run | None, like: RunDirectory | None) -> OwnData:
    """The data, with their input and task fitted to them, or else as the run `like` has those."""
    settings = {**config.to_dict(), **config.kinds.entry_options}
    theirs, splits = (source.input, source.splits_of_its_data()) if source else (None, None)
    earlier = None
    if like:
        run = rebuild(like.require_config(), {})
        earlier = Earlier(like, run.input, run.task, run.config["fold"] == config.data.fold)
    data = load_own(config.data, settings, source=theirs, source_splits=splits, earlier=earlier)
    if earlier and earlier.has_same_splits:
        return data
    input = data.input.fitted(data.dataset.train, config.augmentation, theirs)
    return data._replace(input=input, kind=data.kind.fitted(data.dataset))


def _started(learner: Learner, data: OwnData, config: OwnConfig, source: Run | None) -> Task:
    task, names = learner.task(data.dataset), data.dataset.class_names
    freeze = config.fitting.freeze_stem
    return transfer.continuing(task, source, config, names, freeze) if source else task


def _chosen_for(request: Request[Any], data: OwnData) -> tuple[Request[Any], Settings]:
    """The request with the settings that suit the data, and those of them that are news."""
    kinds = {"task": TASKS.name_of(type(data.kind)), "input": INPUTS.name_of(type(data.input))}
    request = request.supplying({**kinds, "layout": data.layout, **data.account.settings})
    given = {**request.supplied, **request.shared, **request.given}
    recipe = _recipe(request, given, data)
    request = request.supplying(recipe)
    model = request.config.network.model
    check_suits(model, data.input.scale.input_shape, data.input.noun, is_dense=data.kind.is_dense)
    chosen = {**_fitting_settings(request.config, given, data), **recipe}
    request = with_its_length(request.supplying(chosen), data.dataset)
    # The line is for copying, so it has no flag that would be refused.
    unsaid = given.keys() | request.config.ignored().keys()
    return request, {name: x for name, x in chosen.items() if name not in unsaid}


def _recipe(request: Request[Any], given: Settings, data: OwnData) -> Settings:
    """What `--preset=best` adds."""
    if request.preset != "best":
        return {}
    model = request.config.network.model
    model = best.MODELS[0] if model == NetworkConfig.model and "model" not in given else model
    if not (best.suits(data) and model in best.MODELS):
        raise CapsjaxError(best.UNSUITED)
    recipe = best.recipe(data.input.scale.input_shape, len(data.dataset.train), given)
    return {"model": model, **_without_overruled_steps(recipe, given)}


def _fitting_settings(config: OwnConfig, given: Settings, data: OwnData) -> Settings:
    """The network and the schedule that suit the data."""
    fit = MODELS.spec(config.network.model).fit
    chosen = dict(fit(data.input.scale.input_shape, data.kind.capsules, given))
    epoch = math.ceil(len(data.dataset.train) / config.training.batch_size)
    chosen["steps"] = max(chosen.pop("epochs", _EPOCHS) * epoch, _FEWEST_STEPS)
    chosen["checkpoint_every"] = min(max(epoch, _FEWEST_STEPS_BETWEEN_VALIDATIONS), _MOST)
    chosen |= {**data.kind.data_settings(), **data.input.shape_settings()}
    return _without_overruled_steps(chosen, given)


def _without_overruled_steps(chosen: Settings, given: Settings) -> Settings:
    return {name: x for name, x in chosen.items() if name != "steps" or "epochs" not in given}
