"""Volumes, such as MRI and CT scans and microscope stacks, stored as `[D, H, W, C]`."""

import dataclasses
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
from capsjax.data.formats import volumes
from capsjax.data.formats.raw import spare_bytes
from capsjax.data.labelled import Files, FileType, Labelled
from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inputs.base import INPUTS, Input, InputSpec
from capsjax.registry import fact

_MOST_DEFAULT_VOXELS = 48**3
_BLACK_AND_WHITE = (0.005, 0.995)
# Scans in physical units differ far less than this in their ranges.
_MOST_SHARED_RATIO = 3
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
    """

    noun: ClassVar[str] = "volume"
    suffixes: ClassVar[tuple[str, ...]] = volumes.SUFFIXES
    volume_scale: str | None = option(
        None,
        "A scale for each volume, or one for all. By default each, if their ranges differ.",
        choices=("each", "shared"),
    )
    scales_each: bool = fact(False)

    def open(self, path: epath.Path) -> np.ndarray:
        return volumes.read(path).upright().astype(np.float32)

    @property
    def file_type(self) -> FileType:
        if self.suffixes != volumes.SUFFIXES:
            return super().file_type
        return FileType(self.noun, volumes.is_volume, self.open)

    @property
    def accepted_shape(self) -> tuple[int, ...]:
        return (0, 0, 0, self.scale.image_shape[-1])

    def read(self, files: Files, skip: bool) -> Iterator[tuple[int, np.ndarray]]:
        for index, volume in self._opened(files, skip, any_size=True):
            yield index, self._prepared(volume, self.scale.image_shape[:3])

    def conformed(self, examples: np.ndarray) -> np.ndarray:
        return super().conformed(self._all_prepared(examples))

    def checked(self, examples: np.ndarray) -> np.ndarray:
        return super().checked(self._all_prepared(examples))

    def decode(self, labelled: Labelled, config: OwnDataConfig) -> Decoded:
        if self.preprocessing:
            return super().decode(labelled, config)
        if isinstance(labelled.inputs, Files):
            read = self._opened(labelled.inputs, config.skip_unreadable, any_size=True)
            labelled = at_own_sizes(labelled, read, config.memory_mb).labelled
        found: Any = labelled.inputs
        scales_each = self._should_scale_each(found[labelled.where("train")])
        input, size = dataclasses.replace(self, scales_each=scales_each), _size(found, config)
        prepared = (input._prepared(volume, size) for volume in found)
        if self.keeps_size:
            decoded = at_own_sizes(labelled, enumerate(prepared), config.memory_mb)
        else:
            decoded = super().decode(labelled.read_as(np.stack(list(prepared))), config)
        return dataclasses.replace(decoded, facts={**decoded.facts, "scales_each": scales_each})

    def fitted(self, train: Examples, change: AugmentationConfig, source: Input | None) -> Self:
        if change.crop:
            raise CapsjaxError("--crop is for images, and these data are volumes.")
        return super().fitted(train, change, source)

    def described(self) -> str:
        *sides, channels = self.scale.image_shape
        size = "at their own sizes" if self.keeps_size else f"of {'×'.join(map(str, sides))}"
        values = f"{self._values_described()} (see --volume_scale)"
        if self.scales_each:
            values = "each scaled by its own values (see --volume_scale)"
        return f"{channels}-channel {self.noun}s {size}, {values}"

    def shape_settings(self) -> Settings:
        scale = {"volume_scale": "each" if self.scales_each else "shared"}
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
        steps = [_TO_TURN, *["Resample it linearly."] * (not self.keeps_size)]
        return super().export_notes() | {
            "volumes": " ".join(steps + [_TO_SCALE] * self.scales_each)
        }

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        return super().aspect(shape[1:])

    @classmethod
    def draw(cls, axes: Any, seen: np.ndarray) -> None:
        """Its middle slice."""
        super().draw(axes, seen[len(seen) // 2])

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
        if not self.keeps_size and volume.shape[:3] != tuple(size):
            from scipy import ndimage

            zooms = np.append(np.divide(size, volume.shape[:3]), 1)
            smooth = ndimage.gaussian_filter(
                volume.astype(np.float32), np.maximum(1 / zooms - 1, 0) / 2
            )
            volume = ndimage.zoom(smooth, zooms, order=1, mode="nearest", grid_mode=True)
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


def _size(found: Sequence[np.ndarray], config: OwnDataConfig) -> tuple[int, ...]:
    if len(config.image_size) not in (0, 1, 3):
        raise CapsjaxError("For volumes, --image_size must be SIDE or DEPTH,HEIGHT,WIDTH.")
    if size := (3 * config.image_size)[:3]:
        if 4 * len(found) * math.prod(size) * found[0].shape[-1] > spare_bytes():
            raise CapsjaxError("At that --image_size the volumes do not fit in memory. Lower it.")
        return size
    sides = ragged.usual_sides(found)
    shrink = min(1, (_MOST_DEFAULT_VOXELS / sides.prod()) ** (1 / 3))
    return tuple(np.maximum(np.round(sides * shrink), np.minimum(sides, 8)).astype(int).tolist())
