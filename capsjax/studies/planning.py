"""The options of `capsjax train`, and how they and the data become the plan of one run."""

import dataclasses
import math
import os
from typing import Any, ClassVar, NamedTuple

import numpy as np

from capsjax.config import Config, Settings, as_flags, option
from capsjax.console import say, warn
from capsjax.data import labels_of
from capsjax.data.own import OWN, OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inference import Run, load
from capsjax.inputs import INPUTS
from capsjax.models import MODELS
from capsjax.models.network import Weights, check_suits
from capsjax.registry import Choosing
from capsjax.studies import best, transfer
from capsjax.studies.classifier import ClassifierConfig, FinishedRun, build_learner, train_learner
from capsjax.studies.study import Request
from capsjax.studies.summary import summary_of
from capsjax.tasks import TASKS, Learner
from capsjax.tasks.preparing import OwnData, load_own
from capsjax.training import Task

_EPOCHS, _FEWEST_STEPS = 10, 400
_FEWEST_STEPS_BETWEEN_VALIDATIONS, _MOST = 50, 2000
_PATIENCE = 5
_NO_TEST_SPLIT = (
    "The data have no test split. These figures are of the validation split, which also chose the "
    "checkpoint, so they are a little optimistic."
)
_PRETRAINED = "This model was pretrained ({}). Compare it only with others that were."


@dataclasses.dataclass(frozen=True)
class FittingConfig(Config):
    """Unequal classes, and starting from another run."""

    class_weights: str | None = option(
        None, "'balanced', or a weight for some classes, such as cat=3,dog=0.5."
    )
    init_from: str | None = option(
        None, "A run whose network and weights to start from. Classes may be new.", identity=False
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

    # A run records both on their own, however they were chosen.
    task: str | None = option(None, "By default it is told from the data.", identity=False)
    input: str | None = option(None, "By default it is told from the data.", identity=False)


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
        if not self.evidence.baseline or self.network.model not in MODELS:
            return super().ignored()
        return self.ignored_by_all([{}, {"model": MODELS.spec(self.network.model).twin}])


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

    @property
    def caveats(self) -> dict[str, Any]:
        """The entries of `result.json` that a reader must know beside the figures."""
        dataset, weights = self.data.dataset, _weights_of(self.request.config)
        notes = [_NO_TEST_SPLIT] if dataset.test is dataset.validation else []
        if not weights:
            return {"notes": notes}
        return {"notes": [*notes, _PRETRAINED.format(weights.name)], "pretrained": weights.name}


def train_plan(plan: Plan, **details: Any) -> FinishedRun:
    """Trains or resumes the run. `details` are stored in its `config.json`."""
    request, data, learner, task, summary = plan

    def conclude(_: Any, tested: dict[str, np.ndarray]) -> dict[str, Any]:
        kept, targets = learner.predictions_in(tested), labels_of(data.dataset.test)
        return data.kind.conclusions(kept, targets) | plan.caveats

    details |= {"summary": summary, "title": plan.title}
    groups = data.test_groups
    finished = train_learner(request, data.dataset, learner, task, conclude, groups, **details)
    if data.dataset.test is data.dataset.validation:
        say(_NO_TEST_SPLIT)
    return finished


def make_plan(request: Request[Any]) -> Plan:
    """Reads the data and decides everything."""
    fitting = request.config.fitting
    if "backbone" in request.given:
        request = request.supplying({"model": "resnet"})
    if fitting.freeze_stem and not (fitting.init_from or _weights_of(request.config)):
        raise CapsjaxError(
            "--freeze_stem keeps trained layers, so it needs --init_from or --backbone."
        )
    if fitting.freeze_stem:
        request = request.supplying({"backbone_rate": 0.0})
    source = load(fitting.init_from) if fitting.init_from else None
    if source:
        request = request.supplying(transfer.inherited_settings(source))
    data = _fitted_data(request.config, source)
    kinds = {"task": TASKS.name_of(type(data.kind)), "input": INPUTS.name_of(type(data.input))}
    request = request.supplying({**kinds, "layout": data.layout, **data.account.settings})
    given = {**request.supplied, **request.given}
    recipe = _recipe(request, given, data)
    request = request.supplying(recipe)
    model = request.config.network.model
    check_suits(model, data.input.scale.input_shape, data.input.noun, is_dense=data.kind.is_dense)
    chosen = {**_fitting_settings(request.config, given, data), **recipe}
    request = request.supplying(chosen)

    learner = build_learner(request.config, data.input, data.kind)
    task, class_names = learner.task(data.dataset), data.dataset.class_names
    if source:
        task = transfer.continuing(task, source, request.config, class_names, fitting.freeze_stem)
    if weights := _weights_of(request.config):
        task = transfer.on_backbone(task, weights, request.config)
    # Paths are no part of a run's identity, so the data themselves tell two default runs apart.
    request = dataclasses.replace(request, workdir=request.directory_for(task.data_fingerprint))
    flags = " ".join(as_flags({name: x for name, x in chosen.items() if name not in given}))
    summary = summary_of(data, "task" in request.given) | {
        "Chosen": f"{flags} (pass any flag to override it)"
    }
    return Plan(request, data, learner, task, summary)


def _weights_of(config: OwnConfig) -> Weights | None:
    find = MODELS.spec(config.network.model).weights
    return find(config.to_dict()) if find else None


def _fitted_data(config: OwnConfig, source: Run | None) -> OwnData:
    settings = {**config.to_dict(), **config.kinds.entry_options}
    theirs = source.input if source else None
    data = load_own(config.data, settings, source=theirs)
    input = data.input.fitted(data.dataset.train, config.augmentation, theirs)
    return data._replace(input=input, kind=data.kind.fitted(data.dataset))


def _recipe(request: Request[Any], given: Settings, data: OwnData) -> Settings:
    """What `--preset=best` adds."""
    if request.preset != "best":
        return {}
    model = given.get("model", best.MODELS[0])
    if not (best.suits(data) and model in best.MODELS):
        warn(best.UNSUITED)
        return {}
    recipe = best.recipe(data.input.scale.input_shape, len(data.dataset.train), given)
    return {"model": model, **_without_overruled_steps(recipe, given)}


def _fitting_settings(config: OwnConfig, given: Settings, data: OwnData) -> Settings:
    """The network and the schedule that suit the data."""
    fit = MODELS.spec(config.network.model).fit
    chosen = dict(fit(data.input.scale.input_shape, data.kind.capsules, given))
    epoch = math.ceil(len(data.dataset.train) / config.training.batch_size)
    chosen["steps"] = max(chosen.pop("epochs", _EPOCHS) * epoch, _FEWEST_STEPS)
    chosen["checkpoint_every"] = min(max(epoch, _FEWEST_STEPS_BETWEEN_VALIDATIONS), _MOST)
    if data.dataset.validation:
        chosen.setdefault("patience", _PATIENCE)
    chosen |= {**data.kind.data_settings(), **data.input.shape_settings()}
    return _without_overruled_steps(chosen, given)


def _without_overruled_steps(chosen: Settings, given: Settings) -> Settings:
    return {name: x for name, x in chosen.items() if name != "steps" or "epochs" not in given}
