"""Segmentation: a class for every pixel of an image, or every voxel of a volume."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax import Array

from capsjax.config import Settings, option
from capsjax.data import AugmentationConfig, Dataset, Examples, ragged
from capsjax.data.decoding import Decoded
from capsjax.data.examples import Batch
from capsjax.data.formats import masks
from capsjax.data.formats.deep import stretched
from capsjax.data.formats.parts import paths_of
from capsjax.data.formats.placing import SHOWN, STORED
from capsjax.data.labelled import Labelled, listed
from capsjax.data.patches import IGNORED, Patches, stitched
from capsjax.data.scans import volumes
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input
from capsjax.models import Classification
from capsjax.registry import fact
from capsjax.tasks import mask_shapes, regions
from capsjax.tasks.base import SHARE, TASKS, Predictions, TaskKind, TaskSpec
from capsjax.tasks.class_losses import class_weights_of
from capsjax.tasks.mask_reading import Masks, Reader
from capsjax.tasks.mask_values import Legend, Wishes, legend_of
from capsjax.tasks.patch_size import MULTIPLE, patch_for

_BATCH_SIZES = {2: 8, 3: 4}  # by the number of sides
_STEPS, _PATCHES_AT_ONCE = 1500, 8
_MASKS_MB = 1024
_TO_STITCH = (
    "Spread patches evenly, so that they overlap by at least half. Add their scores, weighted by a "
    "Gaussian whose deviation is an eighth of each side. Of each class in `in_one_piece`, keep "
    "only the largest piece."
)


def _are_masks(labelled: Labelled) -> bool:
    return bool(paths_of(labelled.labels[0])) or np.ndim(labelled.labels[0]) > 1


_SPEC = TaskSpec(reads=("class_weights",), overrides={"model": "caps_unet"}, recognises=_are_masks)


@TASKS.register("segmentation", _SPEC)
@dataclasses.dataclass(frozen=True)
class SegmentationTask(TaskKind):
    """The model sees patches. Class 0 is the background, and the loss is cross-entropy plus Dice.

    Attributes:
        codes, palette, void, is_blurred, has_objects, frame: as in a `Legend` of the masks.
        plain_masks: whether a mask's file is only the colours that Pillow gives, with no alpha.
        are_boolean: whether the masks were arrays of true and false.
        class_weights: of each class's pixels in the cross-entropy. Dice weighs classes alike.
        patch: the sides of a patch.
        region_names: if the masks have a channel for each region. A code then has a bit for each.
        in_one_piece: the classes whose stray islands are removed, as validation has chosen.
    """

    labels_are_classes: ClassVar[bool] = False
    is_dense: ClassVar[bool] = True
    reported: ClassVar = {"dice": SHARE}
    patch_size: tuple[int, ...] = option(
        (),
        f"SIDE, or one for each axis, in multiples of {MULTIPLE}.",
        at_least=MULTIPLE,
        at_most=4096,
    )
    background: str | None = option(None, "Its mask value. By default 0, or else the commonest.")
    mask_values: tuple[str, ...] = option(
        (), "The values that are classes, such as 0,1,255, or all. By default the masks tell."
    )
    mask_names: tuple[str, ...] = option((), "Names for its classes, such as 1=liver,2=tumour.")
    mask_threshold: int | None = option(
        None, "Read masks as 255 above this grey level and 0 elsewhere, to join their classes."
    )
    mask_frame: str | None = option(
        None,
        "Whether masks fit their photographs as EXIF turns them, or with that tag ignored.",
        choices=(SHOWN, STORED),
    )
    codes: tuple[float, ...] = fact(())
    palette: tuple[int, ...] = fact(())
    void: tuple[float, ...] = fact(())
    is_blurred: bool = fact(False)
    has_objects: bool = fact(False)
    frame: str | None = fact(None)
    plain_masks: bool = fact(False)
    are_boolean: bool = fact(False)
    class_weights: tuple[float, ...] | None = fact(None, is_traced=True)
    patch: tuple[int, ...] = fact(())
    region_names: tuple[str, ...] = fact(())
    in_one_piece: tuple[int, ...] = fact(())

    def learnt_from(self, labelled: Labelled) -> Self:
        train = labelled.only(labelled.where("train"))
        may_have_regions = not (self._how.is_plain or self.mask_values)
        names = self._masks(train).regions_among(self.class_names) if may_have_regions else ()
        task = dataclasses.replace(
            self,
            patch=patch_for(train.inputs, self.patch_size),
            region_names=names,
            are_boolean=all(getattr(x, "dtype", None) == np.bool_ for x in train.labels),
        )
        if names and self.mask_names:
            raise CapsjaxError("--mask_names is for classes, and these masks have regions.")
        if names:
            return task._with_classes(train)
        wishes = Wishes(self.mask_values, self._ignored, self.background, len(self.class_names))
        legend = legend_of(self._masks(train).at, len(train.labels), wishes)
        titles = legend.names(legend.codes)
        if self.class_names and all(x.isdigit() and int(x) < len(self.class_names) for x in titles):
            titles = [self.class_names[int(title)] for title in titles]
        titles = _renamed(titles, legend.names(legend.codes), self.mask_names)
        return dataclasses.replace(task, class_names=tuple(titles), **legend._asdict())

    def targets(self, labelled: Labelled) -> np.ndarray:
        if self.region_names:
            table = self._members
            numbered = (regions.numbered(x, y.codes, table) for x, y in self._masks(labelled))
            return ragged.gathered(numbered, _MASKS_MB)
        readers = {
            split: Reader(self._legend, self._ignored, bool(self.mask_values))
            for split in dict.fromkeys(labelled.splits)
        }
        found = zip(labelled.splits, self._masks(labelled), strict=True)
        targets = ragged.gathered((readers[x].numbered(*each) for x, each in found), _MASKS_MB)
        for reader in readers.values():
            reader.account_for_strays()
        return targets

    def patches(
        self, decoded: Decoded, places: np.ndarray, targets: np.ndarray, split: str
    ) -> Examples:
        """What the model is given of the examples at `places`, which are those of `split`."""
        cut = Patches.to_train if split == "train" else Patches.to_score
        return cut(decoded.labelled.only(places).inputs, targets[places], self.patch)  # type: ignore[arg-type]

    def described(self, train: Examples) -> str:
        counts = _pixels_of_each(train)
        shares = (counts / counts.sum()).tolist()
        classes = ", ".join(
            f"'{x}' {y:.1%}" for x, y in zip(self.class_names, shares, strict=False)
        )
        words = f"masks, whose first class is the background: {classes}"
        if self.region_names:
            words = f"masks of {len(self.region_names)} regions, which combine as {classes}"
        if counts[IGNORED]:
            values = {*self._legend.names(self.void), *self._ignored}
            words += f". Ignored: {listed(values) or 'stray values'}, {shares[IGNORED]:.1%}"
        if self.is_blurred:
            words += ". The masks are blurred, so each pixel has the nearest of these values"
        return words + " (see --mask_values)" * bool(self.void or self.is_blurred)

    def fitted(self, dataset: Dataset) -> Self:
        if not (text := self.settings.get("class_weights")):
            return self
        weights = class_weights_of(
            text, self.class_names, _pixels_of_each(dataset.train)[: self.capsules]
        )
        return dataclasses.replace(self, class_weights=weights)

    def data_settings(self) -> Settings:
        schedule = {"steps": _STEPS, "batch_size": _BATCH_SIZES[len(self.patch)]}
        # No mirrors: a left kidney and a right one may be two classes.
        moves = {"shift": min(self.patch) // 8, "rotation": 15.0, "zoom": 0.15}
        change = moves | {"brightness": 0.1, "contrast": 0.2}
        return {"patch_size": self.patch, "checkpoint_every": _STEPS // 5, **schedule, **change}

    def predictions(self, outputs: Classification) -> Predictions:
        scores = outputs.scores.astype(jnp.float32)
        # Logits rank the classes alike, and a training step is then spared their softmax.
        ranked = scores if outputs.logits is None else outputs.logits
        return {"classes": ranked.argmax(-1).astype(jnp.uint8), "scores": scores}

    @property
    def selection(self) -> tuple[str, bool]:
        return "dice", True

    def moved(
        self, input: Input, config: AugmentationConfig, keys: Array, batch: Batch
    ) -> tuple[Array, Array]:
        """The mask moves with its image. What comes in from outside counts for nothing."""
        if config.crop:
            raise CapsjaxError("--crop does not apply to segmentation. Use --patch_size.")
        moves = config.override(erase=0, brightness=0.0, contrast=0.0)
        planes = jax.nn.one_hot(batch["label"], self.capsules)  # which may be interpolated
        planes = input.changed(moves, keys, planes)
        targets = jnp.where(planes.sum(-1) > 0.5, planes.argmax(-1), IGNORED)
        return input.augmented(config, keys, batch["image"]), targets.astype(jnp.uint8)

    def losses(self, outputs: Classification, targets: Array, step: Array) -> dict[str, Array]:
        logits = outputs.scores if outputs.logits is None else outputs.logits
        logits = logits.astype(jnp.float32).reshape(len(targets), -1, self.capsules)
        # With the classes first, every sum runs over the long axis.
        logs = jax.nn.log_softmax(logits.swapaxes(1, 2), 1)
        true = self._planes(targets).astype(jnp.float32)
        counted = true.sum(1, keepdims=True)
        weights = [1.0] if self.class_weights is None else self.class_weights
        weighted = true * jnp.array(weights)[None, :, None]
        entropy = -(weighted * logs).sum((1, 2)) / jnp.maximum(weighted.sum((1, 2)), 1e-12)
        chances = jnp.exp(logs) * counted
        if self.region_names:
            chances, true = (self._in_regions(x) for x in (chances, true))
        overlap = (2 * (chances * true).sum(2) + 1) / (chances.sum(2) + true.sum(2) + 1)
        return {"loss": entropy + 1 - overlap[:, 1:].mean(1)}

    def metrics(self, predictions: Predictions, targets: Array) -> dict[str, Array]:
        """For the progress of training, a patch's Dice. A split's is that of `figures`."""
        both, predicted, true = self._counts(predictions["classes"], targets)[:, :, 1:].sum(-1).T
        return {"dice": jnp.where(predicted + true > 0, 2 * both / (predicted + true), 1)}

    def kept(self, predictions: Predictions, batch: Batch) -> Predictions:
        return {
            "counts": self._counts(predictions["classes"], batch["label"]),
            "case": batch["case"],
        }

    def figures(self, kept: Predictions) -> dict[str, Any]:
        dice = dice_of_cases(kept)[:, 1:]
        scored, by_class = np.ma.masked_invalid(dice), (x[~np.isnan(x)] for x in dice.T)
        rows = [
            {"class": name, "cases": len(x)}
            | ({"dice": x.mean().item(), "worst_dice": x.min().item()} if len(x) else {})
            for name, x in zip(self.scored_names, by_class, strict=False)
        ]
        return {"dice": float(scored.mean()) if scored.count() else 1.0, "classes": rows}

    def by_class(self, kept: Predictions) -> dict[str, np.ndarray]:
        return {"dice": dice_of_cases(kept)[:, 1:]}

    def cases(self, kept: Predictions) -> dict[str, Any]:
        dice = dice_of_cases(kept)[:, 1:]
        distances = kept["distances"][np.unique(kept["case"], return_index=True)[1]]
        each = {"dice": dice, "iou": dice / (2 - dice)}
        each |= {"surface_distance": distances[..., 0], "surface_distance_95": distances[..., 1]}
        columns = {k: np.ma.masked_invalid(x).mean(1).filled(np.nan) for k, x in each.items()}
        for index, name in enumerate(self.scored_names if len(self.scored_names) > 1 else ()):
            columns |= {f"{k}_of_{name}": x[:, index] for k, x in each.items()}
        return columns

    def distances(
        self, classes: np.ndarray, true: np.ndarray, steps: Sequence[float]
    ) -> np.ndarray:
        """`[scored names, 2]`: the `surface_distances` of one whole case."""
        classes, table = np.where(true == IGNORED, IGNORED, classes), self._scored_members
        steps = steps or (1,) * true.ndim
        return np.array(
            [mask_shapes.surface_distances(x[classes], x[true], steps) for x in table.T[1:]]
        )

    def whole(
        self, cases: Sequence[np.ndarray], score: Callable[..., np.ndarray]
    ) -> list[np.ndarray]:
        """The classes of stored examples of any size. `score` is as for `stitched`."""
        found = stitched(cases, self.patch, _PATCHES_AT_ONCE, score)
        return [mask_shapes.without_islands(x, self.in_one_piece) for x in found]

    def tuned_on(
        self, predicted: Sequence[np.ndarray], true: Sequence, learnt: Sequence
    ) -> Settings:
        """Any fields that held-out masks choose. `learnt` are some of the training masks."""
        numbers = () if self.region_names else range(1, self.capsules)
        chosen = [x for x in numbers if mask_shapes.has_stray_islands(x, predicted, true, learnt)]
        return {"in_one_piece": chosen} if chosen else {}

    @property
    def scored_names(self) -> tuple[str, ...]:
        """What has a Dice of its own: the regions, or else the classes but the background."""
        return self.region_names or self.class_names[1:]

    def segmented(
        self, input: Input, examples: Any, forward: Callable[[np.ndarray], Predictions]
    ) -> Predictions:
        """For each example of any size: its `classes`, its `mask`, and a scan's `grid`."""
        checked = [input.checked(np.asarray(x)[None])[0] for x in examples]
        familiarity: list[list[float]] = [[] for _ in checked]

        def score(patches: np.ndarray, owners: Sequence[int]) -> np.ndarray:
            found = forward(patches)
            for owner, value in zip(owners, found.get("familiarity", ()), strict=False):
                familiarity[owner].append(value)
            return found["scores"]

        classes = self.whole(checked, score)
        grids = [getattr(x, "grid", None) for x in examples]
        sides = [x.in_upright_order(x.sides) if x else () for x in grids]
        classes, values = list(map(stretched, classes, sides)), self._values
        found = {"classes": _stacked(classes), "mask": _stacked([values[x] for x in classes])}
        if any(familiarity):
            found["familiarity"] = np.array([np.median(x) for x in familiarity], np.float32)
        return found | {"grid": np.fromiter(grids, object)}

    def answers(self, predictions: Predictions) -> Predictions:
        """As the user's own masks are: of their type, and with the axes of a scan's file."""
        is_boolean = self.are_boolean and self._values.max() <= 1  # not a plane for each class
        found: dict[str, list] = {"classes": [], "mask": []}
        for classes, mask, grid in zip(
            *map(predictions.__getitem__, (*found, "grid")), strict=True
        ):
            mask = mask > 0 if is_boolean else mask
            found["classes"].append(grid.in_own_order(classes) if grid else classes)
            found["mask"].append(grid.in_own_order(mask) if grid else mask)
        known = {name: predictions[name] for name in predictions.keys() & {"familiarity"}}
        return {name: _stacked(each) for name, each in found.items()} | known

    def columns(self, prediction: Predictions) -> dict[str, Any]:
        counts = np.bincount(prediction["classes"].ravel(), minlength=self.capsules)
        counts = counts @ self._values if self.region_names else counts[1:]
        names = (f"pixels_of_{name}" for name in self.scored_names)
        return dict(zip(names, counts.tolist(), strict=True))

    def as_file(self, prediction: Predictions, source: epath.Path | None) -> tuple[str, bytes]:
        """The suffix and the bytes of one example's mask, given the example's file."""
        if source and len(self.patch) == 3:
            return volumes.encoded_like(prediction["mask"], source, self._how, self.region_names)
        return masks.encoded(prediction["mask"], self.palette, source, self.frame)

    def export_notes(self) -> dict[str, Any]:
        values = self._values.tolist()
        notes = {
            "mask_values": values,
            "larger_inputs": _TO_STITCH,
            "in_one_piece": self.in_one_piece,
        }
        return super().export_notes() | notes

    @property
    def _ignored(self) -> set[str]:
        return set(map(str, self.settings.get("ignore_labels") or ()))

    @property
    def _legend(self) -> Legend:
        return Legend(*(getattr(self, name) for name in Legend._fields))

    @property
    def _how(self) -> volumes.How:
        return volumes.How.of(self.settings)

    @property
    def _members(self) -> np.ndarray:
        return regions.members(self.codes, len(self.region_names))

    @property
    def _scored_members(self) -> np.ndarray:
        """`[256, 1 + scored names]`: which of those each number of a mask counts for."""
        names = self.region_names or self._legend.names(self.codes)[1:]
        table = np.eye(IGNORED + 1, 1 + len(names), dtype=bool)
        if self.region_names:
            table[:] = False
            table[: len(self._members), 1:] = self._members
        return table & np.array([True, *(name not in self._ignored for name in names)])

    @property
    def _values(self) -> np.ndarray:
        """What stands for each class in a predicted mask."""
        if self.region_names:
            return self._members[: len(self.codes)].astype(np.uint8)
        return masks.values_of(self.codes, self.palette)

    def _with_classes(self, train: Labelled) -> Self:
        codes = regions.classes_of(mask.codes for _, mask in self._masks(train))
        task = dataclasses.replace(self, codes=codes)
        titles = ("+".join(np.compress(row, self.region_names)) or "none" for row in task._values)
        return dataclasses.replace(task, class_names=tuple(titles))

    def _masks(self, labelled: Labelled) -> Masks:
        source = masks.Source(None, self._how, self.mask_frame, self.plain_masks)
        return Masks(labelled, source, self.mask_threshold, self.region_names)

    def _planes(self, classes: Array) -> Array:
        """`[N, classes, pixels]`, true where a pixel has that class."""
        return classes.reshape(len(classes), 1, -1) == jnp.arange(self.capsules)[None, :, None]

    def _in_regions(self, planes: Array) -> Array:
        """From a plane for each class to one for each region, after that of the background."""
        joined = jnp.einsum("ncp,cr->nrp", planes, self._values.astype(np.float32))
        return jnp.concatenate([planes[:, :1], joined], 1)

    def _counts(self, classes: Array, targets: Array) -> Array:
        """`[N, 3, classes]`: the pixels that are rightly predicted, predicted, and true."""
        if self.region_names:
            table = self._scored_members
            classes = jnp.where(targets == IGNORED, IGNORED, classes)
            found, real = (jnp.asarray(table)[x.reshape(len(x), -1)] for x in (classes, targets))
            return jnp.stack([x.sum(1) for x in (found & real, found, real)], 1)
        true = self._planes(targets)
        predicted = self._planes(classes) & true.any(1, keepdims=True)
        is_scored = np.array([name not in self._ignored for name in self._legend.names(self.codes)])
        counts = jnp.stack([x.sum(2) for x in (predicted & true, predicted, true)], 1)
        return counts if is_scored.all() else counts * is_scored[None, None]


def _renamed(titles: Sequence[str], values: Sequence[str], entries: Sequence[str]) -> list[str]:
    """The classes' titles, with those that `entries` of `VALUE=NAME` give."""
    named = dict(zip(values, titles, strict=True))
    for entry in entries:
        value, _, name = (part.strip() for part in entry.partition("="))
        if value not in named or not name:
            raise CapsjaxError(
                f"--mask_names takes VALUE=NAME, for the values {listed(values)}, not '{entry}'."
            )
        named[value] = name
    if entries and len(set(named.values())) < len(named):
        raise CapsjaxError("--mask_names gives two classes one name.")
    return list(named.values())


def _stacked(each: Sequence[np.ndarray]) -> np.ndarray:
    """An array of arrays, if their sizes differ."""
    return np.stack(each) if len({x.shape for x in each}) == 1 else np.fromiter(each, object)


def _pixels_of_each(examples: Examples) -> np.ndarray:
    """The number of pixels of each class, and last of those that are ignored."""
    assert isinstance(examples, Patches)
    return np.sum([np.bincount(mask.ravel(), minlength=IGNORED + 1) for mask in examples.masks], 0)


def dice_of_cases(kept: Predictions) -> np.ndarray:
    """`[cases, classes]`, and NaN where a class is neither in a case nor predicted for it."""
    totals = np.zeros((kept["case"].max() + 1, *kept["counts"].shape[1:]))
    np.add.at(totals, kept["case"], kept["counts"])
    both, predicted, true = totals.swapaxes(0, 1)
    return 2 * both / np.where(predicted + true > 0, predicted + true, np.nan)
