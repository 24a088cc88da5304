"""Every setting of a run, and the choice of them for given data."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from capsjax.config import Config, Settings, option
from capsjax.data import AugmentationConfig, DataConfig
from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inputs import INPUTS, ImageInput
from capsjax.models import MODELS, ModelSpec, NetworkConfig
from capsjax.models.network import Weights
from capsjax.registry import Choosing
from capsjax.tasks import TASKS, ClassificationTask, LossConfig
from capsjax.tasks.preparing import OwnData
from capsjax.training import TrainingConfig

_SCHEDULE = {"batch_size": 64, "learning_rate": 2e-3, "warmup_steps": 30}
PRESETS = {"quick": _SCHEDULE, "best": _SCHEDULE}
"""What sets `best` apart depends on the data, so `best_for` adds it."""
MUON: dict[str, Any] = {
    "muon": True,
    "learning_rate": 8e-3,
    "weight_decay": 0.1,
    "warmup_steps": 200,
}

_EPOCHS, _FEWEST_STEPS = 10, 400
_FEWEST_STEPS_BETWEEN_VALIDATIONS, _MOST = 50, 2000
_BEST_EPOCHS, _FEWEST_BEST_STEPS, _FEWEST_EXAMPLES_FOR_WIDE = 30, 2000, 10_000
_OF_SOME_TASKS = {*LossConfig().to_dict(), "class_weights", "multi_label"}


@dataclasses.dataclass(frozen=True)
class OutputConfig(Config):
    """What a person looks at."""

    figures: bool = option(True, "Draw the figures for the report.", identity=False)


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
class ClassifierConfig(Config):
    """The part of a `Recipe` that a study has, as its data come split and its task is known."""

    COMMON: ClassVar[tuple[str, ...]] = (
        *("dataset", "data_dir", "model", "routing", "routing_iters", "reconstruction"),
        *("steps", "epochs", "batch_size", "learning_rate", "seed", "seeds", "baseline"),
    )
    network: NetworkConfig = dataclasses.field(default_factory=NetworkConfig)
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    augmentation: AugmentationConfig = dataclasses.field(default_factory=AugmentationConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    output: OutputConfig = dataclasses.field(default_factory=OutputConfig)

    @property
    def weights(self) -> Weights | None:
        """The pretrained weights that the model starts from, if any."""
        find = MODELS.spec(self.network.model).weights
        return find(self.to_dict()) if find else None

    def ignored(self) -> dict[str, str]:
        ignored, network = super().ignored(), self.network
        if "decoder_sizes" in ignored:
            ignored["reconstruction_weight"] = ignored["decoder_sizes"]
        spec = MODELS.spec(network.model) if network.model in MODELS else ModelSpec()
        if spec.weights and spec.weights(self.to_dict()).normalises:
            ignored["standardize"] = "a backbone, which has its own normalisation"
        if spec.weights and spec.weights(self.to_dict()).is_outside:
            frozen = f"--model={network.model}, which looks at each image once"
            ignored |= dict.fromkeys(AugmentationConfig().to_dict(), frozen)
        if spec.has_logits or not spec.has_capsules:
            of_capsules = LossConfig().to_dict().keys() - {"reconstruction_weight"}
            ignored |= dict.fromkeys(of_capsules, f"--model={network.model}")
        return ignored

    def ignored_by_all(self, variants: Iterable[Settings]) -> dict[str, str]:
        """For a study of several runs: the options that have an effect on none of them."""
        first, *others = (ClassifierConfig.ignored(self.override(**x)) for x in variants)
        return {name: why for name, why in first.items() if all(name in x for x in others)}


@dataclasses.dataclass(frozen=True)
class Recipe(ClassifierConfig):
    """Every setting of `capsjax.fit` and of `capsjax train`. Each has one flat name.

    >>> Recipe().override(model="deep", steps=500).training.steps
    500
    """

    COMMON: ClassVar[tuple[str, ...]] = (
        *("data_dir", "labels", "label_column", "group_column", "task", "model", "backbone"),
        *("image_size", "steps", "epochs", "learning_rate", "folds", "baseline"),
    )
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


def sized_for(recipe: Recipe, data: OwnData, given: Settings) -> dict[str, Any]:
    """The network's sizes and the schedule that suit the data, beside the settings `given`."""
    fit = MODELS.spec(recipe.network.model).fit
    chosen = dict(
        fit(
            data.input.scale.input_shape, data.kind.capsules, {**data.kind.data_settings(), **given}
        )
    )
    epoch = math.ceil(len(data.dataset.train) / recipe.training.batch_size)
    chosen["steps"] = max(chosen.pop("epochs", _EPOCHS) * epoch, chosen.get("steps", _FEWEST_STEPS))
    between = chosen.get("checkpoint_every", _FEWEST_STEPS_BETWEEN_VALIDATIONS)
    chosen["checkpoint_every"] = min(max(epoch, between), _MOST)
    return chosen | {**data.kind.data_settings(), **data.input.shape_settings()}


def best_for(recipe: Recipe, data: OwnData, given: Settings) -> dict[str, Any]:
    """What `--preset=best` adds. Its shifts and erasing could falsify targets besides classes."""
    model = recipe.network.model
    model = "deep" if model == NetworkConfig.model and "model" not in given else model
    is_suited = isinstance(data.input, ImageInput) and isinstance(data.kind, ClassificationTask)
    if not is_suited or model not in ("deep", "deep_cnn"):
        raise CapsjaxError(
            "--preset=best is a recipe for classifying images with --model=deep. Leave it out here."
        )
    shape, examples = data.input.scale.input_shape, len(data.dataset.train)
    batch_size = given.get("batch_size", _SCHEDULE["batch_size"])
    return {"model": model, **_best_for_images(shape, examples, batch_size)}


def _best_for_images(shape: Sequence[int], examples: int, batch_size: int) -> dict[str, Any]:
    """It never mirrors, as that changes a letter.

    >>> chosen = _best_for_images((32, 32, 3), 45_000, 64)
    >>> chosen["width"], chosen["shift"], chosen["steps"]
    (48, 4, 21120)
    """
    side = min(shape[:2])
    return MUON | {
        "width": 48 if examples >= _FEWEST_EXAMPLES_FOR_WIDE else 24,
        "shift": side // 8,
        "erase": side // 4,
        "batch_size": batch_size,
        "steps": max(_BEST_EPOCHS * math.ceil(examples / batch_size), _FEWEST_BEST_STEPS),
    }
