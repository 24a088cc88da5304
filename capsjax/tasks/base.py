"""The base of all tasks, and their registry."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.config import Settings
from capsjax.data import Dataset, Examples
from capsjax.data.examples import Batch
from capsjax.data.labelled import Labelled
from capsjax.errors import CapsjaxError
from capsjax.models import Classification
from capsjax.registry import Registry, Spec

Predictions = dict[str, Any]
"""Arrays by name, each with a row for each example."""

# Nothing calls these, so a task that has one would not do what its author meant.
_NO_HOOKS = {"shares", "ranges", "headlines", "selectable", "combined", "conclusions", "cards"}
_NO_HOOKS |= {"recognises", "weights", "augmented", "reconstruction", "build_model", "packaged"}
_NO_HOOKS |= {"predict", "summary", "strata", "examples", "drawn_capsules"}


class Metric(NamedTuple):
    """What reports, intervals and `--select_by` must know of a metric.

    Attributes:
        higher_is_better: None if it cannot choose a checkpoint.
        limits: the lowest and the highest value that it can have.
        is_headline: whether it gets an interval, and leads the report.
        is_ranking: whether it ranks one model's scores, which another may scale differently. It
            is then averaged over folds, where the others are of all the folds' examples at once.
    """

    higher_is_better: bool | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    is_headline: bool = True
    is_ranking: bool = False


SHARE = Metric(True, (0, 1))
ERROR = Metric(False, (0, math.inf))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskSpec(Spec):
    """A task's `Spec`.

    Attributes:
        recognises: whether a user's labels, as they were found, are for it, if they name no task.
    """

    recognises: Callable[[Labelled], bool] = lambda labelled: False


TASKS: Registry[type["TaskKind"]] = Registry("task", TaskSpec())
"""The classes that `--task` chooses from. Add one with `@TASKS.register("name")`."""


@dataclasses.dataclass(frozen=True)
class TaskKind:
    """What is asked of an example. Subclass it as a frozen dataclass, and register it in `TASKS`.

    A task is five methods: `targets`, `fitted`, `predictions`, `losses` and `metrics`. Training,
    the report, `predict`, `evaluate` and `export` all work from those, and the others only refine
    what is shown. A field with a default becomes a flag, and a `fact` field is stored in the run.

    Attributes:
        labels_are_classes: if true, labels are read as names of classes, and each class has its
            share of every split. If false, `targets` gets them as they were found.
        reported: its metrics, the main one first. By default all but the losses are headlines.
        class_names: the classes, or else the names of the label columns.
        settings: all the options of the run.
    """

    labels_are_classes: ClassVar[bool] = True
    is_dense: ClassVar[bool] = False
    reported: ClassVar[Mapping[str, Metric]] = {}
    class_names: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    settings: Settings = dataclasses.field(default_factory=dict, kw_only=True, hash=False)

    def __init_subclass__(cls) -> None:
        if unused := sorted(
            _NO_HOOKS & vars(cls).keys() - vars(cls).get("__annotations__", {}).keys()
        ):
            raise CapsjaxError(
                f"{cls.__name__} defines `{unused[0]}`, which is no hook of a task. CHANGELOG.md "
                "names what takes its place."
            )

    @property
    def capsules(self) -> int:
        """The number of the model's output capsules."""
        return len(self.class_names)

    @property
    def selection(self) -> tuple[str, bool]:
        """The metric that chooses the best checkpoint, and whether higher is better."""
        return "loss", False

    def targets(self, labelled: Labelled) -> np.ndarray:
        """What the model is to learn, with a row for each example."""
        raise NotImplementedError(f"{type(self).__name__} must define `targets`.")

    def fitted(self, dataset: Dataset) -> Self:
        """This task with its `fact` fields, as learnt from the training split."""
        return self

    def predictions(self, outputs: Classification) -> Predictions:
        """What `predict` and `export` give. Add the task's own answer to these scores and poses."""
        found = {"scores": outputs.scores, "poses": outputs.poses}
        return {name: x.astype(jnp.float32) for name, x in found.items() if x is not None}

    def losses(self, outputs: Classification, targets: Array, step: Array) -> dict[str, Array]:
        """Each example's `loss`, and any parts of it to log. In evaluation `step` is infinite."""
        raise NotImplementedError(f"{type(self).__name__} must define `losses`.")

    def metrics(self, predictions: Predictions, targets: Array) -> dict[str, Array]:
        """How good each prediction is. One called `weight` multiplies that example's loss."""
        raise NotImplementedError(f"{type(self).__name__} must define `metrics`.")

    # Refinements.

    def learnt_from(self, labelled: Labelled) -> Self:
        """This task with any `fact` fields that `targets` itself needs."""
        return self

    def data_settings(self) -> Settings:
        """Any settings that the `fitted` task wants, unless the user gives others."""
        return {}

    def kept(self, predictions: Predictions, batch: Batch) -> Predictions:
        """What `figures` needs of each example. It must be small.

        If the rows are pieces of examples, `case` gives the index of each one's example.
        """
        return {name: x for name, x in predictions.items() if name != "poses"}

    def figures(self, kept: Predictions) -> dict[str, Any]:
        """Results of a whole split that are no means of `metrics`.

        Each is a number, an `Influence` if its interval can be had without computing it anew
        hundreds of times, or a table as a list of rows.
        """
        return {}

    def by_class(self, kept: Predictions) -> dict[str, np.ndarray]:
        """Shares `[examples, classes]`, NaN where there is none. `classes` get their intervals."""
        return {}

    def cases(self, kept: Predictions) -> dict[str, Any]:
        """The columns of `test_cases.csv`, with a cell for each example. By default its metrics."""
        return {}

    def answers(self, predictions: Predictions) -> Any:
        """What `Run.predict` makes of the `predictions`, on the host."""
        return predictions

    def columns(self, prediction: Predictions) -> dict[str, Any]:
        """The cells that `capsjax predict` gives one example: by default, all single numbers."""
        return {name: x.item() for name, x in prediction.items() if x.ndim == 0}

    def described(self, train: Examples) -> str | None:
        """The targets in words, for the summary of the data, if they are not classes."""
        return None

    def export_notes(self) -> dict[str, Any]:
        """What a user of the exported model must know to read its outputs."""
        return {"class_names": list(self.class_names)}


def headlines(kind: TaskKind | type[TaskKind], names: Iterable[str]) -> list[str]:
    """Of these metrics, the ones that get intervals and lead the report."""
    names = list(names)
    if not kind.reported:
        return [name for name in names if not name.endswith("loss")]
    return [name for name, x in kind.reported.items() if x.is_headline and name in names]


def selectable(kind: TaskKind) -> dict[str, bool]:
    """The metrics that `--select_by` may name, each with whether higher is better."""
    directions = ((name, x.higher_is_better) for name, x in kind.reported.items())
    return dict([kind.selection, ("loss", False)]) | {k: x for k, x in directions if x is not None}
