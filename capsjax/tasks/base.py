"""The base of all tasks, and their registry."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax import Array

from capsjax.config import Settings
from capsjax.data import AugmentationConfig, Dataset, Examples
from capsjax.data.decoding import Decoded
from capsjax.data.examples import Batch
from capsjax.data.labelled import Labelled
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input
from capsjax.models import Classification, NetworkConfig, build_model
from capsjax.models.network import check_suits
from capsjax.registry import Registry
from capsjax.tables import shown, titled
from capsjax.tasks.influence import Influence

Predictions = dict[str, Any]
"""Arrays by name, each with a row for each example."""

Forward = Callable[[np.ndarray], Predictions]
Diagnose = Callable[[Sequence[Mapping[str, float]]], str | None]

TASKS: Registry[type["TaskKind"]] = Registry("task")
"""The classes that `--task` chooses from. Add one with `@TASKS.register("name")`."""


class Card(NamedTuple):
    """A headline figure at the top of a report."""

    title: str
    figure: str
    note: str


@dataclasses.dataclass(frozen=True)
class TaskKind:
    """A kind of task. Subclass it as a frozen dataclass, and register the class in `TASKS`.

    A subclass defines `targets`, `losses` and `metrics`, and usually `predictions`. Training,
    the report, `predict`, `evaluate` and `export` then all work from those. A field with a default
    becomes a flag, and a `fact` field is stored in the run.

    Attributes:
        labels_are_classes: if true, labels are read as names of classes, and each class has its
            share of every split. If false, `targets` gets them as they were found.
        is_dense: whether the task labels every pixel. Its examples then keep their own sizes, and
            `predict` writes a file for each.
        shares: the figures that lie between 0 and 1, as their confidence intervals then do.
        ranges: the lowest and the highest value that each of the other figures can have, if any.
        rankings: the figures that rank one model's scores, which another may scale differently.
            They are averaged over folds, where the others are of all the folds' examples at once.
        class_names: the classes, or else the names of the label columns.
        settings: all the options of the run.
    """

    labels_are_classes: ClassVar[bool] = True
    is_dense: ClassVar[bool] = False
    shares: ClassVar[tuple[str, ...]] = ()
    ranges: ClassVar[dict[str, tuple[float, float]]] = {}
    rankings: ClassVar[tuple[str, ...]] = ()
    class_names: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    settings: Settings = dataclasses.field(default_factory=dict, kw_only=True, hash=False)

    # From the data to the targets.

    @classmethod
    def suits(cls, batch: Batch) -> bool:
        """Whether a study's examples are for this task."""
        return False

    @classmethod
    def recognises(cls, labelled: Labelled) -> bool:
        """Whether a user's labels, as they were found, are for this task, if they name none."""
        return False

    def learnt_from(self, labelled: Labelled) -> Self:
        """This task with the `fact` fields that `targets` needs. Only training calls it."""
        return self

    def targets(self, labelled: Labelled) -> np.ndarray:
        """What the model is to learn, with a row for each example."""
        raise NotImplementedError(f"{type(self).__name__} must define `targets`.")

    def strata(self, targets: np.ndarray) -> Sequence[tuple]:
        """Without classes: labels for each example, of which every fold is to have its share."""
        return [()] * len(targets)

    def examples(
        self, decoded: Decoded, places: np.ndarray, targets: np.ndarray, split: str
    ) -> Examples:
        """What the model is given of the examples at `places`, which are those of `split`."""
        return decoded.examples(places, targets)

    def described(self, train: Examples) -> str | None:
        """The targets in words, for the summary of the data, if they are not classes."""
        return None

    def fitted(self, dataset: Dataset) -> Self:
        """This task with its `fact` fields, as learnt from the training split."""
        return self

    def data_settings(self) -> Settings:
        """Any settings that the `fitted` task wants, unless the user gives others."""
        return {}

    # The model.

    @property
    def capsules(self) -> int:
        """The number of the model's output capsules."""
        return len(self.class_names)

    def build_model(self, input: Input) -> nn.Module:
        """The module that the `settings` describe."""
        network = NetworkConfig.from_dict(self.settings)
        check_suits(network.model, input.scale.input_shape, input.noun, is_dense=self.is_dense)
        return build_model(network, input.scale.input_shape, self.capsules)

    def predictions(self, outputs: Classification) -> Predictions:
        """What `predict` and `export` give. Add the task's own answer to these scores and poses."""
        found = {"scores": outputs.scores, "poses": outputs.poses}
        return {name: x.astype(jnp.float32) for name, x in found.items() if x is not None}

    # Training. These run under `jit`, and each result has one number for each example.

    @property
    def selection(self) -> tuple[str, bool]:
        """The metric that chooses the best checkpoint, and whether higher is better."""
        return "loss", False

    @property
    def selectable(self) -> dict[str, bool]:
        """The figures that `--select_by` may name, each with whether higher is better."""
        return dict([self.selection, ("loss", False)])

    def augmented(
        self, input: Input, config: AugmentationConfig, keys: Array, batch: Batch
    ) -> tuple[Array, Array]:
        """A training batch's examples after their random changes, and then its targets."""
        return input.augmented(config, keys, batch["image"]), batch["label"]

    def losses(self, outputs: Classification, targets: Array, step: Array) -> dict[str, Array]:
        """The `loss`, and any parts of it to log. In evaluation `step` is infinite."""
        raise NotImplementedError(f"{type(self).__name__} must define `losses`.")

    def metrics(self, predictions: Predictions, targets: Array) -> dict[str, Array]:
        """How good the predictions are. Training, the test and `evaluate` all report these."""
        raise NotImplementedError(f"{type(self).__name__} must define `metrics`.")

    def weights(self, targets: Array) -> Array | None:
        """What each example's loss is multiplied by, if they do not count alike."""
        return None

    def drawn_capsules(self, targets: Array) -> Array | None:
        """The capsules that a decoder draws from in training. By default, the longest."""
        return None

    def reconstruction(
        self,
        decode: Callable[..., Array] | None,
        outputs: Classification,
        seen: Array,
        batch: Batch,
    ) -> tuple[Array, Array] | None:
        """The decoder's drawings, and what they should be. In evaluation `decode` is None."""
        return None if outputs.reconstructions is None else (outputs.reconstructions, seen)

    def diagnosis(self, dataset: Dataset) -> Diagnose | None:
        """A function that may make a warning of the latest steps' metrics."""
        return None

    # Results.

    def kept(self, predictions: Predictions, batch: Batch) -> Predictions:
        """What is kept of each example while a split is scored. It must be small.

        If the rows are pieces of examples, `case` gives the index of each one's example.
        """
        return {name: x for name, x in predictions.items() if name != "poses"}

    def figures(self, kept: Predictions) -> dict[str, float]:
        """Those of a whole split that are no means of `metrics`. `selection` may name one."""
        return {}

    def influences(self, kept: Predictions) -> dict[str, Influence]:
        """For the intervals of any `figures`. The others are computed anew, up to 450 times."""
        return {}

    @classmethod
    def headlines(cls, names: Iterable[str]) -> list[str]:
        """Of these metrics and `figures`, the ones that get intervals and lead the report."""
        return [name for name in names if not name.endswith("loss")]

    def absent(self, examples: Examples) -> list[str]:
        """The classes that none of these examples has."""
        return []

    def combined(self, stacked: Predictions) -> Predictions:
        """An ensemble's predictions from `[members, N, ...]`: means, or else votes."""

        def commonest(answers: Array) -> Array:
            votes = (answers[:, None] == answers[None]).sum(0)
            return jnp.take_along_axis(answers, votes.argmax(0)[None], 0)[0]

        return {
            name: x.mean(0) if jnp.issubdtype(x.dtype, jnp.floating) else commonest(x)
            for name, x in stacked.items()
        }

    def predict(self, input: Input, examples: Any, forward: Forward) -> Predictions:
        """The `predictions` for a user's examples. `forward` gives those of stored ones."""
        return forward(input.checked(np.asarray(examples)))

    def as_file(self, prediction: Predictions, source: epath.Path | None) -> tuple[str, bytes]:
        """For a dense task: the suffix and the bytes of one example's answer, given its file."""
        raise NotImplementedError(f"{type(self).__name__} must define `as_file`.")

    def asked(self, **options: Any) -> Self:
        """This task under options of `predict` or `evaluate`, such as `threshold`.

        Every use of a trained run starts here, so a task that cannot predict refuses here too.
        """
        if options:
            raise CapsjaxError(f"--{min(options)} does not apply to this run's task.")
        return self

    def packaged(self, predictions: Predictions) -> Any:
        """What `Run.predict` returns."""
        return predictions

    def columns(self, prediction: Predictions) -> dict[str, Any]:
        """The cells that `capsjax predict` gives one example: by default, all single numbers."""
        return {name: x.item() for name, x in prediction.items() if x.ndim == 0}

    def conclusions(self, predictions: Predictions, targets: np.ndarray) -> dict[str, Any]:
        """More results of a split, from what was `kept`. A list of rows becomes a table."""
        return {}

    def export_notes(self) -> dict[str, Any]:
        """What a user of the exported model must know to read its outputs."""
        return {"class_names": list(self.class_names)}

    @classmethod
    def summary(cls, figures: Mapping[str, Any]) -> str:
        """A split's figures in a few words, such as "accuracy: 98.50%"."""
        return ", ".join(f"{name}: {shown(x, name)}" for name, x in _metrics_in(figures).items())

    @classmethod
    def cards(cls, result: Mapping[str, Any]) -> list[Card]:
        """The report's headline figures, from `result.json`."""
        tested = (name[5:] for name in _metrics_in(result) if name.startswith("test_"))
        return [
            Card(titled(f"test_{name}"), shown(result[f"test_{name}"], name), bounds(result, name))
            for name in cls.headlines(tested)
        ]


def bounds(result: Mapping[str, Any], name: str) -> str:
    """The confidence interval of a figure of the test, in words, if `result` has one."""
    ends = result.get(f"test_{name}_interval")
    return f"95% interval {shown(ends, f'{name}_interval')}" if ends else ""


def _metrics_in(figures: Mapping[str, Any]) -> dict[str, float]:
    return {k: x for k, x in figures.items() if isinstance(x, float) and not k.endswith("loss")}
