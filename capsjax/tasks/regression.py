"""Regression: one number for each example or several, read from the capsules' poses."""

import dataclasses
import math
import re
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from capsjax.config import Settings
from capsjax.console import warn
from capsjax.data import AugmentationConfig, Dataset, Examples, labels_of, numbers
from capsjax.data.examples import Batch
from capsjax.data.labelled import Labelled
from capsjax.data.quantities import MOST_NUMBERED_CLASSES, is_quantity, names_a_quantity
from capsjax.data.ranges import in_words
from capsjax.data.tables.columns import names_labels
from capsjax.errors import CapsjaxError
from capsjax.models import Classification
from capsjax.registry import fact
from capsjax.tables import Amount
from capsjax.tasks.base import ERROR, TASKS, Metric, Predictions, TaskKind, TaskSpec

# A pose is shorter than 1, and moves freely only well within that.
_DEVIATIONS_IN_A_UNIT, _LONGEST_READING = 5, 0.7
_SMALLEST_SPREAD = 1 / numbers.LARGEST
_MOVING = ("shift", "crop", "flip", "rotation", "zoom", "resized_crop", "elastic")


def are_amounts(labelled: Labelled) -> bool:
    """Whether the labels are numbers with fractions, or whole ones that are a quantity."""
    if np.ndim(labelled.labels[0]) > 1:
        return False
    cells = [str(cell) for row in labelled.labels for cell in np.ravel(row).tolist()]
    kinds = set(cells) - {""}
    if kinds <= set(labelled.class_names) or not numbers.are_amounts(kinds):
        return False
    found = {cell: numbers.amount(cell) or (cell, "") for cell in kinds}
    if sum(bool(unit) for _, unit in found.values()) > len(kinds) / 2:
        # A few doses or sizes that come again and again are classes.
        is_named = any(map(names_a_quantity, labelled.class_names)) or len(cells) < 2 * len(kinds)
        is_named |= any(numbers.is_money_or_a_share(unit) for _, unit in found.values())
        return len(kinds) > (3 if is_named else MOST_NUMBERED_CLASSES)
    cells = [found[cell][0] for cell in cells if cell]
    kinds = set(cells)
    if fractions := [cell for cell in kinds if numbers.has_decimals(cell)]:
        return any("," not in cell for cell in fractions) or not _are_lists(kinds)
    if any(re.match(r"0\d", cell) for cell in kinds):
        return False  # codes, such as 007
    whole = {cell: numbers.whole(cell) for cell in kinds if numbers.is_number(cell)}
    width, titles = np.size(labelled.labels[0]), labelled.class_names
    if not isinstance(labelled.labels[0], tuple):  # an array, which may name its classes
        if width > 1:
            return not {*whole.values()} <= {-1, 0, 1}
        if titles:
            return False
    elif width > 1:
        if any(map(names_labels, titles)):
            return False
        return len(kinds) > MOST_NUMBERED_CLASSES or (len(kinds) > 3 and "x" in titles)
    title = titles[0] if len(titles) == 1 else ""
    return is_quantity([whole[cell] for cell in cells if cell in whole], title)


@TASKS.register("regression", TaskSpec(reads=("reconstruction_weight",), recognises=are_amounts))
@dataclasses.dataclass(frozen=True)
class RegressionTask(TaskKind):
    """Each column has a capsule, whose first dimension is read as its value.

    One more capsule takes the parts that say nothing. A baseline's logits are read in their place.

    Attributes:
        offsets: are subtracted from the targets in float64, so that float32 keeps their variation.
        means, deviations: of the training targets after that.
        units: how much of each column a pose of length 1 stands for.
    """

    labels_are_classes: ClassVar[bool] = False
    reported: ClassVar = {"r2": Metric(True, (-math.inf, 1)), "mae": ERROR, "rmse": ERROR}
    offsets: tuple[float, ...] = fact((), is_traced=True)
    means: tuple[float, ...] = fact((), is_traced=True)
    deviations: tuple[float, ...] = fact((), is_traced=True)
    units: tuple[float, ...] = fact((), is_traced=True)

    def learnt_from(self, labelled: Labelled) -> Self:
        values = self._values(labelled)[labelled.where("train")]
        if ((spreads := np.ptp(values, axis=0)) < _SMALLEST_SPREAD)[spreads > 0].any():
            raise CapsjaxError(
                f"The labels differ by less than {_SMALLEST_SPREAD:g}, which is the limit. Write "
                "them in a smaller unit, or take their logarithms."
            )
        names = self.class_names
        if len(names) != values.shape[1] or not isinstance(labelled.labels[0], tuple | np.ndarray):
            names = (
                tuple(f"value_{k}" for k in range(values.shape[1]))
                if values[0, 1:].size
                else ("value",)
            )
        return dataclasses.replace(
            self, class_names=names, offsets=(*np.median(values, 0).tolist(),)
        )

    def targets(self, labelled: Labelled) -> np.ndarray:
        values, titles = self._values(labelled), list(labelled.class_names)
        if values.shape[1] != len(self.offsets):
            raise CapsjaxError(
                f"This run predicts {', '.join(self.class_names)}, but the data have "
                f"{values.shape[1]} columns of labels. Name them with --label_column."
            )
        if sorted(titles) == sorted(self.class_names):
            values = values[:, [titles.index(name) for name in self.class_names]]
        return (values - self.offsets).astype(np.float32)

    def fitted(self, dataset: Dataset) -> Self:
        asked, usual = AugmentationConfig.from_dict(self.settings), AugmentationConfig()
        if moving := [f"--{x}" for x in _MOVING if getattr(asked, x) != getattr(usual, x)]:
            warn(
                f"{' and '.join(moving)} will move the examples, but not change their numbers. If "
                "those are positions, sizes or angles, that makes them wrong: leave it out."
            )
        targets = labels_of(dataset.train).astype(np.float64)
        means, deviations = targets.mean(0), targets.std(0)
        if not deviations.all():
            name = self.class_names[deviations.argmin()]
            raise CapsjaxError(
                f"'{name}' is the same in every training example: nothing can be learnt."
            )
        farthest = np.abs(targets - means).max(0)
        units = np.maximum(_DEVIATIONS_IN_A_UNIT * deviations, farthest / _LONGEST_READING)
        facts = {"means": means, "deviations": deviations, "units": units}
        return dataclasses.replace(self, **{k: (*x.tolist(),) for k, x in facts.items()})  # type: ignore[arg-type]

    def described(self, train: Examples) -> str:
        values = labels_of(train).astype(np.float64) + self.offsets
        ranges = (in_words((column.min(), column.max())) for column in values.T)
        return "; ".join(f"'{x}' from {y}" for x, y in zip(self.class_names, ranges, strict=True))

    def data_settings(self) -> Settings:
        return {"reconstruction": False}

    @property
    def capsules(self) -> int:
        return len(self.class_names) + 1

    def predictions(self, outputs: Classification) -> Predictions:
        if outputs.values is not None:
            read = outputs.values[:, :-1].astype(jnp.float32) * _row(self.deviations)
        elif outputs.poses is not None:
            read = outputs.poses[:, :-1, 0].astype(jnp.float32) * _row(self.units)
        else:
            logits = outputs.scores if outputs.logits is None else outputs.logits
            read = logits[:, :-1].astype(jnp.float32) * _row(self.deviations)
        relative = read + _row(self.means)
        found = super().predictions(outputs)
        return found | {"values": relative + _row(self.offsets), "less_offsets": relative}

    def losses(self, outputs: Classification, targets: Array, step: Array) -> dict[str, Array]:
        errors = (self.predictions(outputs)["less_offsets"] - targets) / _row(self.deviations)
        return {"loss": optax.huber_loss(errors).mean(-1)}

    def metrics(self, predictions: Predictions, targets: Array) -> dict[str, Array]:
        return {"mae": jnp.abs(predictions["less_offsets"] - targets).mean(-1)}

    def kept(self, predictions: Predictions, batch: Batch) -> Predictions:
        return {"less_offsets": predictions["less_offsets"], "targets": batch["label"]}

    def figures(self, kept: Predictions) -> dict[str, Any]:
        figures = _by_column(kept)
        rows = [
            {"column": name, **{key: float(x[k]) for key, x in figures.items()}}
            for k, name in enumerate(self.class_names)
        ]
        return {name: float(x.mean()) for name, x in figures.items()} | {"columns": rows}

    def cases(self, kept: Predictions) -> dict[str, Any]:
        columns = dict[str, Any]()
        for title, key in (("truth", "targets"), ("answer", "less_offsets")):
            rows = [
                self.columns({"values": x}) for x in kept[key].astype(np.float64) + self.offsets
            ]
            columns |= {f"{title}_{x}": [row[x] for row in rows] for x in self.class_names}
        return columns

    def answers(self, predictions: Predictions) -> Predictions:
        values = predictions["less_offsets"].astype(np.float64) + self.offsets
        return {"values": values} | {k: x for k, x in predictions.items() if k != "values"}

    def columns(self, prediction: Predictions) -> dict[str, Any]:
        cells = zip(self.class_names, prediction["values"].tolist(), self.deviations, strict=True)
        return {name: Amount(x, 4 - math.floor(math.log10(spread))) for name, x, spread in cells}

    def export_notes(self) -> dict[str, Any]:
        precise = "For full precision, add `target_offsets` to `less_offsets` in float64."
        return {
            "columns": list(self.class_names),
            "values": precise,
            "target_offsets": self.offsets,
        }

    def _values(self, labelled: Labelled) -> np.ndarray:
        """`[N, columns]` in float64."""
        if np.ndim(labelled.labels[0]) > 1 or not np.size(labelled.labels[0]):
            raise CapsjaxError("Regression needs a number or a row of numbers for each example.")
        cells = np.array([np.ravel(row) for row in labelled.labels])
        if cells.dtype.kind not in "biuf":
            titles = [*labelled.class_names, *[""] * cells.shape[1]]
            sources = (f"the labels{f' of the column {x}' * bool(x)}" for x in titles)
            columns = zip(cells.astype(str).T.tolist(), sources, strict=False)
            decimal = labelled.decimal
            if decimal in (None, numbers.UNSURE):
                decimal = self.settings.get("decimal") or decimal
            cells = np.array([numbers.parsed(*column, decimal) for column in columns]).T
        if len(bad := np.flatnonzero(~np.isfinite(cells).all(1))):
            raise CapsjaxError(
                f"The label of {labelled.name_of(bad[0])} is NaN or infinite. Mend it, or leave "
                "such examples out with --ignore_labels=nan,inf,-inf."
            )
        if len(huge := np.flatnonzero((np.abs(cells.astype(np.float64)) > numbers.LARGEST).any(1))):
            raise CapsjaxError(
                f"The label of {labelled.name_of(huge[0])} is beyond the limit of "
                f"±{numbers.LARGEST:g}. Write the labels in a larger unit, or their logarithms."
            )
        return cells.astype(np.float64)


def _are_lists(cells: set[str]) -> bool:
    """Whether cells such as "1,3" are more likely lists of a few numbered classes than numbers."""
    lists = [cell.split(",") for cell in cells]
    parts = {part for each in lists for part in each}
    are_plain = all(part.isdigit() and part == str(int(part)) for part in parts)
    is_tidy = all(len(set(each)) == len(each) for each in lists)
    return are_plain and is_tidy and len(parts) <= MOST_NUMBERED_CLASSES


def _row(values: tuple[float, ...]) -> Array:
    return jnp.array([values], jnp.float32)


def _by_column(kept: Predictions) -> dict[str, np.ndarray]:
    targets = kept["targets"].astype(np.float64)
    errors, variances = kept["less_offsets"] - targets, targets.var(0)
    squares = np.square(errors).mean(0)
    explained = 1 - squares / np.where(variances > 0, variances, 1)
    r2 = np.where(variances > 0, explained, squares == 0)
    return {"mae": np.abs(errors).mean(0), "rmse": np.sqrt(squares), "r2": r2}
