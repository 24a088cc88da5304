"""Volumes, such as MRI and CT scans and microscope stacks, stored as `[D, H, W, C]`."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax import Array

from capsjax.config import Settings, option
from capsjax.data import AugmentationConfig, Examples, augment, ragged
from capsjax.data.decoding import Decoded, at_own_sizes
from capsjax.data.formats.parts import Channels, paths_of
from capsjax.data.formats.raw import spare_bytes
from capsjax.data.labelled import Files, FileType, Labelled
from capsjax.data.own import OwnDataConfig
from capsjax.data.patches import IGNORED, Patches
from capsjax.data.scans import alignment, grids, volumes
from capsjax.data.scans.spacing import Scan, Spacing, in_words
from capsjax.errors import CapsjaxError
from capsjax.inputs.base import INPUTS, Input, InputSpec
from capsjax.registry import fact

_MOST_DEFAULT_VOXELS, _LONGEST_SIDE = 48**3, 256
_MEASURED = 64
_BLACK_AND_WHITE = (0.005, 0.995)
# Scans in physical units differ far less than this in their ranges.
_MOST_SHARED_RATIO = 3
# In Hounsfield units. Scanners pad their field with values below that of air.
_AIR, _NARROWEST_WINDOW = (-4096, -900), 40
_TO_SCALE = (
    "Scale each channel of each volume so that its quantiles 0.005 and 0.995 become 0 and 1, and "
    "clip it to those."
)
_TO_TURN = "Turn a scan to RAS+, and order its axes superior, anterior, right."

_SPEC = InputSpec(
    overrides={"model": "deep", "batch_size": 16},
    suits=lambda shape: len(shape) == 4,
    claims=volumes.is_volume,
)


@INPUTS.register("volume", _SPEC)
@dataclasses.dataclass(frozen=True)
class VolumeInput(Input):
    """Volumes, which are resampled to one size unless the task keeps theirs.

    Attributes:
        scales_each: whether each volume is brought to 0 to 1 by its own values, as suits MRI.
        steps, field: how scans are resampled, as in a `Spacing`.
        spacings: those of the training scans in words, if they differ.
        channel_ranges: the part of a shared scale that each channel is stretched from, if any is.
        is_windowed: whether values beyond those parts are clipped, as for CT with masks.
    """

    noun: ClassVar[str] = "volume"
    suffixes: ClassVar[tuple[str, ...]] = volumes.SUFFIXES
    volume_scale: str | None = option(
        None,
        "A scale for each volume, or one for all. By default each, if their ranges differ.",
        choices=("each", "shared"),
    )
    spacing: tuple[float, ...] = option(
        (),
        "Resample scans to these millimetres: STEP or DEPTH,HEIGHT,WIDTH, or 0 not to. By default "
        "the median.",
        at_least=0,
    )
    geometry: str | None = option(
        None,
        "Match masks and modalities to a scan in space, or by index. By default in space, if both "
        "files have a place. If it is ignored, volumes are only turned upright.",
        choices=alignment.GEOMETRIES,
    )
    series: str | None = option(
        None, "The number or some of the description of the DICOM series, where there are several."
    )
    scales_each: bool = fact(False)
    steps: tuple[float, ...] = fact(())
    field: tuple[int, ...] = fact(())
    spacings: str = fact("")
    channel_ranges: tuple[tuple[float, ...], ...] = fact((), is_traced=True)
    is_windowed: bool = fact(False)

    def open(self, path: epath.Path | Channels) -> np.ndarray:
        return volumes.read_scan(path, self._how)[0]

    @property
    def file_type(self) -> FileType:
        if self.suffixes != volumes.SUFFIXES:
            return super().file_type
        return FileType(self.noun, functools.partial(volumes.is_volume, how=self._how), self.open)

    @property
    def accepted_shape(self) -> tuple[int, ...]:
        return (0, 0, 0, self.scale.image_shape[-1])

    def read(self, files: Files, skip: bool) -> Iterator[tuple[int, np.ndarray]]:
        for index, volume in self._respaced(files, skip):
            prepared = self._prepared(volume, self.scale.image_shape[:3])
            if self.keeps_size and self._has_a_grid(item := files.items[index]):
                prepared = Scan.of(prepared, volumes.read(paths_of(item)[0], self._how))
            yield index, prepared

    def conformed(self, examples: np.ndarray) -> np.ndarray:
        return super().conformed(self._all_prepared(examples))

    def checked(self, examples: np.ndarray) -> np.ndarray:
        return super().checked(self._all_prepared(examples))

    def decode(self, labelled: Labelled, config: OwnDataConfig) -> Decoded:
        if self.preprocessing:
            return super().decode(labelled, config)
        _check_size(config.image_size)
        facts = self._spacing_facts(labelled)
        if isinstance(labelled.inputs, Files):
            spaced = dataclasses.replace(self, **facts)
            read = spaced._respaced(labelled.inputs, config.skip_unreadable)
            labelled = at_own_sizes(labelled, read, config.memory_mb).labelled
        found: Any = labelled.inputs
        scales_each = self._should_scale_each(found[labelled.where("train")])
        input, size = dataclasses.replace(self, scales_each=scales_each), _size(found, config)
        prepared = (input._prepared(volume, size) for volume in found)
        if self.keeps_size:
            decoded = at_own_sizes(labelled, enumerate(prepared), config.memory_mb)
        else:
            decoded = super().decode(labelled.read_as(np.stack(list(prepared))), config)
        facts |= {**decoded.facts, "scales_each": scales_each}
        return dataclasses.replace(decoded, facts=facts)

    def fitted(self, train: Examples, change: AugmentationConfig, source: Input | None) -> Self:
        if change.crop:
            raise CapsjaxError("--crop is for images, and these data are volumes.")
        fitted = super().fitted(train, change, source)
        scale = fitted.scale
        if isinstance(source, VolumeInput) and source.scale.mean == scale.mean:
            return dataclasses.replace(
                fitted, channel_ranges=source.channel_ranges, is_windowed=source.is_windowed
            )
        if (
            isinstance(train, Patches)
            and not self.scales_each
            and (inside := fitted._ct_foreground(train)) is not None
        ):
            return fitted._windowed(inside)
        if scale.image_shape[-1] == 1 or self.scales_each or self._how.is_plain:
            return fitted
        spread = np.linspace(0, len(train) - 1, min(len(train), _MEASURED)).astype(int)
        each = np.array([_extremes(train.batch(k[None])["image"]) for k in spread])
        ends: Any = np.array([each[:, 0].min(0), each[:, 1].max(0)])
        black, white = np.asarray(scale.scaled(ends))
        spans = np.where(white > black, white - black, 1)
        if spans.max() < _MOST_SHARED_RATIO * spans.min():
            return fitted
        mean, deviation = (
            tuple(x.tolist()) for x in ((scale.mean - black) / spans, scale.deviation / spans)
        )
        return dataclasses.replace(
            fitted,
            preprocessing=dataclasses.replace(scale, mean=mean, deviation=deviation),
            channel_ranges=(tuple(black.tolist()), tuple((black + spans).tolist())),
        )

    def seen(self, stored: Array) -> Array:
        return self._balanced(super().seen(stored))

    def augmented(self, config: AugmentationConfig, keys: Array, stored: Array) -> Array:
        seen = self.seen(stored)
        return self.changed(config, keys, seen) if config.changes() else seen

    def described(self) -> str:
        *sides, channels = self.scale.image_shape
        size = "at their own sizes" if self.keeps_size else f"of {'×'.join(map(str, sides))}"
        values = f"{self._values_described()} (see --volume_scale)"
        if self.scales_each:
            values = "each scaled by its own values (see --volume_scale)"
        elif self.is_windowed:
            values += ", and clipped to those of the foreground, as suits CT"
        elif self.channel_ranges:
            values += ", and each channel on its own scale"
        if self.spacings:
            size += f", with voxels of {self.spacings}, all resampled to {in_words(self.steps)}"
            size += " (see --spacing)"
        return f"{channels}-channel {self.noun}s {size}, {values}"

    def shape_settings(self) -> Settings:
        scale: dict[str, Any] = {"volume_scale": "each" if self.scales_each else "shared"}
        if self.spacings:
            scale["spacing"] = self.steps
        return scale if self.keeps_size else scale | {"image_size": self.scale.image_shape[:3]}

    def changed(self, config: AugmentationConfig, keys: Array, scaled: Array) -> Array:
        """A shift is along all three axes. The other changes are the same in every slice."""
        count, depth, height, width, channels = scaled.shape
        planes = jnp.moveaxis(scaled, 1, 3).reshape(count, height, width, depth * channels)
        planes = augment(config, keys, planes).reshape(count, height, width, depth, channels)
        changed, most = jnp.moveaxis(planes, 3, 1), min(config.shift, depth // 4)

        def deeper(key: Array, volume: Array) -> Array:
            start = jax.random.randint(jax.random.fold_in(key, 13), (), 0, 2 * most + 1)
            padded = jnp.pad(volume, [(most, most), (0, 0), (0, 0), (0, 0)])
            return jax.lax.dynamic_slice_in_dim(padded, start, depth)

        return jax.vmap(deeper)(keys, changed) if most else changed

    def export_notes(self) -> dict[str, Any]:
        steps = [_TO_TURN]
        if self.steps:
            steps.append(f"Resample it linearly to voxels of {in_words(self.steps)}.")
        if self.field:
            steps.append(f"Centre it in at least {self.field} voxels of its least value.")
        steps += ["Resample it linearly."] * (not self.keeps_size)
        return super().export_notes() | {
            "volumes": " ".join(steps + [_TO_SCALE] * self.scales_each),
            "scales_each": self.scales_each,
        }

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        return super().aspect(shape[1:])

    @classmethod
    def draw(cls, axes: Any, seen: np.ndarray) -> None:
        """Its middle slice."""
        super().draw(axes, seen[len(seen) // 2])

    @property
    def _how(self) -> volumes.How:
        return volumes.How(self.geometry, self.series)

    def _has_a_grid(self, item: object) -> bool:
        """A subclass's `open` gives values alone."""
        is_ours = type(self).open is VolumeInput.open
        return is_ours and bool(paths_of(item)) and not self._how.is_plain

    def _spacing_facts(self, labelled: Labelled) -> dict[str, Any]:
        if len(self.spacing) not in (0, 1, 3):
            raise CapsjaxError("--spacing must be STEP or DEPTH,HEIGHT,WIDTH.")
        if not all(self.spacing):
            return {}
        items = getattr(labelled.only(labelled.where("train")).inputs, "items", ())
        paths = [paths_of(x)[0] for x in items if self._has_a_grid(x)]
        spacing, words = Spacing.chosen(paths, self._how, (3 * self.spacing)[:3], self.keeps_size)
        return {**spacing._asdict(), "spacings": words}

    def _respaced(self, files: Files, skip: bool) -> Iterator[tuple[int, np.ndarray]]:
        """Each file's index, and its values at the run's spacing."""

        def opened(item: Any) -> np.ndarray:
            if not self._has_a_grid(item):
                return files.open(item)
            return Spacing(self.steps, self.field).applied(*volumes.read_scan(item, self._how))

        return self._opened(Files(files.items, opened), skip, any_size=True)

    def _balanced(self, scaled: Array) -> Array:
        """Or else one change of brightness would be slight in CT, and swamp the PET beside it."""
        if not len(self.channel_ranges):
            return scaled
        black, white = (jnp.broadcast_to(jnp.array(x), scaled.shape) for x in self.channel_ranges)
        balanced = (scaled - black) / (white - black)
        return jnp.clip(balanced, 0, 1) if self.is_windowed else balanced

    def _ct_foreground(self, train: Patches) -> np.ndarray | None:
        """Scaled values from within the masks, if these are CT scans, as their air tells."""
        cases, masks = train.cases[:_MEASURED], train.masks[:_MEASURED]
        lowest = np.median([x.min() for x in cases]) + sum(self.offsets[:1])
        if self.scale.image_shape[-1] > 1 or not _AIR[0] <= lowest <= _AIR[1]:
            return None
        each = (x[(y > 0) & (y != IGNORED)] for x, y in zip(cases, masks, strict=True))
        values = np.concatenate([x[:: len(x) // 10_000 + 1] for x in each])
        varies = len(values) and np.ptp(np.quantile(values, _BLACK_AND_WHITE)) >= _NARROWEST_WINDOW
        return np.asarray(self.scale.scaled(values)) if varies else None

    def _windowed(self, inside: np.ndarray) -> Self:
        """nnU-Net's rule for CT: the foreground sets the range, the mean and the deviation."""
        black, white = np.quantile(inside, _BLACK_AND_WHITE).tolist()
        seen = np.clip((inside - black) / (white - black), 0, 1)
        scale = dataclasses.replace(
            self.scale, mean=(seen.mean().item(),), deviation=(seen.std().item(),)
        )
        ranges = (black,), (white,)
        return dataclasses.replace(
            self, preprocessing=scale, channel_ranges=ranges, is_windowed=True
        )

    def _should_scale_each(self, train: Sequence[np.ndarray]) -> bool:
        if self.volume_scale:
            return self.volume_scale == "each"
        spans = [span for x in train if (span := np.ptp(_extremes(x), axis=0).max())]
        return bool(spans and max(spans) > _MOST_SHARED_RATIO * min(spans))

    def _all_prepared(self, examples: np.ndarray) -> np.ndarray:
        if self.preprocessing is None or not len(examples):
            return examples
        size = self.scale.image_shape[:3]
        return np.stack([self._prepared(volume, size) for volume in self._shaped(examples)])

    def _prepared(self, volume: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """Doing this twice changes nothing."""
        if not self.keeps_size:
            volume = grids.resized(volume, size)
        if not self.scales_each:
            return volume
        black, white = _extremes(volume).astype(np.float32)
        return np.clip(
            (volume - black) / np.where(white > black, white - black, 1), 0, 1, dtype="f4"
        )


def _extremes(volume: np.ndarray) -> np.ndarray:
    """`[2, C]`: each channel's black and white, without specks unless the volume is sparse."""
    values = volume.reshape(-1, volume.shape[-1])
    usual = np.quantile(values, _BLACK_AND_WHITE, axis=0, method="nearest").astype(np.float64)
    return np.where(usual[0] < usual[1], usual, [values.min(0), values.max(0)])


def _check_size(size: tuple[int, ...]) -> None:
    if len(size) not in (0, 1, 3):
        raise CapsjaxError("For volumes, --image_size must be SIDE or DEPTH,HEIGHT,WIDTH.")
    if math.prod((3 * size)[:3]) > _LONGEST_SIDE**3:
        raise CapsjaxError(
            f"--image_size asks for {'×'.join(map(str, (3 * size)[:3]))} voxels, and the limit is "
            f"{'×'.join([str(_LONGEST_SIDE)] * 3)} or as many. Pass a smaller one, or none."
        )


def _size(found: Sequence[np.ndarray], config: OwnDataConfig) -> tuple[int, ...]:
    if size := (3 * config.image_size)[:3]:
        if 4 * len(found) * math.prod(size) * found[0].shape[-1] > spare_bytes():
            raise CapsjaxError("At that --image_size the volumes do not fit in memory. Lower it.")
        return size
    sides = ragged.usual_sides(found)
    shrink = min(1, (_MOST_DEFAULT_VOXELS / sides.prod()) ** (1 / 3))
    return tuple(np.maximum(np.round(sides * shrink), np.minimum(sides, 8)).astype(int).tolist())
