"""Every setting of a run."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

from capsjax.config import Config, Settings, option
from capsjax.data import AugmentationConfig, DataConfig
from capsjax.data.own import OwnDataConfig
from capsjax.inputs import INPUTS
from capsjax.models import MODELS, ModelSpec, NetworkConfig
from capsjax.models.backbones import Weights
from capsjax.registry import Choosing
from capsjax.tasks import TASKS, LossConfig
from capsjax.training import TrainingConfig

_SCHEDULE = {"batch_size": 64, "learning_rate": 2e-3, "warmup_steps": 30}
PRESETS = {"best": _SCHEDULE, "quick": _SCHEDULE | {"minutes": 1.0, "eval_examples": 500}}
"""All that depends on the data is in `capsjax.stages.rules`."""
MUON: dict[str, Any] = {
    "muon": True,
    "learning_rate": 8e-3,
    "weight_decay": 0.1,
    "warmup_steps": 200,
}

_OF_SOME_TASKS = {*LossConfig().to_dict(), "class_weights", "multi_label"}


@dataclasses.dataclass(frozen=True)
class OutputConfig(Config):
    """What a person looks at."""

    figures: bool = option(True, "Draw the figures for the report.", identity=False)


@dataclasses.dataclass(frozen=True)
class BudgetConfig(Config):
    """The time that a run may take."""

    minutes: float | None = option(
        None, "Choose the steps so that all before the test takes this long.", above=0, at_most=1e6
    )


@dataclasses.dataclass(frozen=True)
class FittingConfig(Config):
    """Unequal classes, and starting from another run."""

    class_weights: str | None = option(
        None, "equal, softened, balanced, or a weight for some classes, such as cat=3,dog=0.5."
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
        *("steps", "minutes", "batch_size", "learning_rate", "seed", "seeds", "baseline"),
    )
    network: NetworkConfig = dataclasses.field(default_factory=NetworkConfig)
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    budget: BudgetConfig = dataclasses.field(default_factory=BudgetConfig)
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
        if spec.weights and 1 in spec.axes:
            ignored["vocabulary"] = "a backbone, which has its own tokens"
        if spec.has_logits or not spec.has_capsules:
            of_capsules = LossConfig().to_dict().keys() - {
                "reconstruction_weight",
                "label_smoothing",
            }
            ignored |= dict.fromkeys(of_capsules, f"--model={network.model}")
        else:
            ignored["label_smoothing"] = f"--model={network.model}"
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
        *("image_size", "steps", "minutes", "learning_rate", "folds", "baseline"),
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
