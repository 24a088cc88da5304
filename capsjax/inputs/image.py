"""Images: files of any size and colours, or arrays `[H, W, C]`."""

import dataclasses
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from etils import epath
from PIL import Image

from capsjax.config import Settings, option
from capsjax.console import say
from capsjax.data import AugmentationConfig, Examples, bands, decoding
from capsjax.data.bands import BandLevels
from capsjax.data.formats.deep import Bands, as_bytes, depth_of
from capsjax.data.formats.images import Picture, open_image, padded
from capsjax.data.formats.parts import Channels
from capsjax.data.labelled import IMAGES, Files, FileType, Labelled
from capsjax.data.levels import BYTES, Levels, Survey, described_levels, own_range
from capsjax.data.own import LONGEST_DEFAULT_SIDE, OwnDataConfig
from capsjax.data.ranges import Extremes, Scale, in_words
from capsjax.errors import CapsjaxError
from capsjax.inputs.base import INPUTS, Input, InputSpec
from capsjax.inputs.pictures import BandReading, Framing, Reading, count_of_bands
from capsjax.registry import fact

LONGEST_SIDE = 4096
"""Of a square `--image_size`. Other shapes may have as many pixels."""
_FROM_A_FILE = "Turn upright by EXIF, put on white, convert to L or RGB, and {}."
_RESIZING = {
    "pad": "resize bicubically to fit inside the input's size, keeping the proportions. Centre "
    "that, and pad each channel with the median of its outermost pixels",
    "stretch": "resize bicubically",
}
_FROM_A_DEEP_FILE = (
    "First make 8-bit pixels, with the [black, white] that `levels` gives for the file's depth: "
    "clip(round(255 * (value - black) / (white - black)), 0, 255)."
)
_FROM_BANDS = (
    "Make each band 8-bit, with its [black, white] in `bands`: clip(round(255 * (value - black) / "
    "(white - black)), 0, 255), and 0 for NaN. Then {}."
)


@INPUTS.register("image", InputSpec(suits=lambda shape: len(shape) == 3))
@dataclasses.dataclass(frozen=True)
class ImageInput(Input):
    """Images, which are brought to one size.

    Attributes:
        resize: whether one of other proportions is padded or stretched.
        plain_tiff: whether TIFF files are read by Pillow alone.
        framing: prepares each file's picture before it is resized. Arrays are taken as they are.
        levels: the values that become 0 and 255, for each depth of file. Without them, each file
            is scaled over the whole range of its type.
        bands: those values for each band, if the channels are no colours.
        found: the depths and ranges of the training files in words, if any had more than 8 bits.
        resized_from: the sizes of the examples in words, if any were resized.
    """

    noun: ClassVar[str] = "image"
    _: dataclasses.KW_ONLY
    resize: str = option(
        "pad", "How an image of other proportions fills the size.", choices=(*_RESIZING,)
    )
    plain_tiff: bool = option(
        False, "Read TIFF files as a photo viewer does: only the first page, and only its colours."
    )
    framing: Framing | None = None
    levels: Levels | None = fact(None)
    bands: BandLevels = fact(())
    found: str = fact("")
    resized_from: str = fact("")

    def open(self, path: epath.Path | Channels) -> Picture:
        return open_image(path, self.plain_tiff)

    @property
    def file_type(self) -> FileType:
        return super().file_type if self.suffixes else dataclasses.replace(IMAGES, open=self.open)

    def read(self, files: Files, skip: bool) -> Iterator[tuple[int, np.ndarray]]:
        reading = self._reading(files)
        # A run that was trained on arrays of other values takes those of a file as they are.
        files = (
            reading.files if self.scale.takes_bytes else Files(files.items, reading.without_gaps)
        )
        shape = self.accepted_shape
        yield from decoding.readable(self._in_proportion(files, shape), shape, skip=skip)
        reading.say_what_was_noticed()

    def conformed(self, examples: np.ndarray) -> np.ndarray:
        if self.preprocessing is None:
            return super().conformed(examples)
        examples = self._as_its_files(examples, aloud=True)
        if not self.keeps_size:
            examples = self._resized(examples, self.scale.image_shape)
        return super().conformed(examples)

    def checked(self, examples: np.ndarray) -> np.ndarray:
        if examples.dtype != np.uint8 and len(examples):
            examples = self._as_its_files(examples, aloud=False)
        return super().checked(examples)

    def decode(self, labelled: Labelled, config: OwnDataConfig) -> decoding.Decoded:
        if len(config.image_size) > 2:
            raise CapsjaxError("--image_size must be SIDE or HEIGHT,WIDTH.")
        size, channels = (2 * config.image_size)[:2], config.channels
        inputs = labelled.inputs
        if self.keeps_size:
            if isinstance(inputs, np.ndarray) or self.preprocessing:
                return super().decode(labelled, config)
        elif self.preprocessing:
            size, channels = self.scale.image_shape[:2], self.scale.image_shape[2]
            if not self.framing and (usual := decoding.usual_size(labelled, 10**9)) != size:
                say(f"Resizing from {usual[0]}×{usual[1]} to the run's {size[0]}×{size[1]}.")
            if isinstance(inputs, np.ndarray) or not self.scale.takes_bytes:
                return super().decode(labelled, config)
        elif math.prod(size) > LONGEST_SIDE**2 and size != getattr(inputs, "shape", ())[1:3]:
            raise CapsjaxError(
                f"--image_size asks for {size[0]:,}×{size[1]:,} pixels, and the limit is "
                f"{LONGEST_SIDE:,}×{LONGEST_SIDE:,} or as many. Pass a smaller one, or none."
            )
        if not isinstance(inputs, np.ndarray):
            return self._decode_files(labelled, size, channels, config)
        height, width = size or inputs.shape[1:3]
        shape = (height, width, channels or inputs.shape[3])
        resized = self._resized(inputs, shape)
        decoded = super().decode(dataclasses.replace(labelled, inputs=resized), config)
        resized_from = _sizes_in_words({inputs.shape[1:3]}, (height, width))
        return dataclasses.replace(decoded, facts={**decoded.facts, "resized_from": resized_from})

    def fitted(self, train: Examples, change: AugmentationConfig, source: Input | None) -> Self:
        fitted = super().fitted(train, change, source)
        if fitted.scale.takes_bytes and not self.levels:
            return dataclasses.replace(fitted, levels={BYTES: (0, 255)})
        return fitted

    def unresized(self, positions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Points `(x, y)` of stored examples, in the pixels of their original `sizes`."""
        stored, own = np.array(self.scale.image_shape[1::-1]), sizes[:, ::-1]
        zoom = (own / stored).max(-1, keepdims=True) if self.resize == "pad" else own / stored
        return ((positions - (stored - 1) / 2) * zoom + (own - 1) / 2).astype(np.float32)

    def described(self) -> str:
        height, width, channels = self.scale.image_shape
        colours = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
        resized = f" (resized from {self.resized_from})" if self.resized_from else ""
        values = self._values_described()
        if self.bands:
            colours = f"{channels}-band"
            values = self.found + ", each band on its own scale" * (not bands.are_bytes(self.bands))
        elif self.levels and self.found:
            ranges = " or ".join(dict.fromkeys(in_words(x) for x in self.levels.values()))
            values = f"{self.found}, with {ranges} as black to white"
        elif self.levels and not self.faintest:
            values = BYTES
        size = "at their own sizes" if self.keeps_size else f"of {height}×{width}{resized}"
        return f"{colours} {self.noun}s {size}, {values}"

    def shape_settings(self) -> Settings:
        """A run that resized nothing has learnt neither padded images nor stretched ones."""
        return {
            **super().shape_settings(),
            **({"resize": self.resize} if self.resized_from else {}),
        }

    def export_notes(self) -> dict[str, Any]:
        sizing = "cut patches" if self.keeps_size else _RESIZING[self.resize]
        how = _FROM_A_FILE.format(sizing)
        if self.bands:
            return {"image_files": _FROM_BANDS.format(sizing), "bands": self.bands}
        if self.framing:
            name = f"{self.framing.__module__}.{self.framing.__name__}"
            return {"image_files": f"Prepare as {name} does."}
        if self.found:
            return {"image_files": f"{_FROM_A_DEEP_FILE} {how}", "levels": self.levels}
        notes = super().export_notes()
        return notes | {"image_files": how} if self.scale.takes_bytes else notes

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        return super().aspect(shape) * (2 if shape[-1] == 2 else 1)

    @classmethod
    def draw(cls, axes: Any, seen: np.ndarray) -> None:
        """Three channels are colours, and two are a stereo pair, side by side."""
        if seen.shape[-1] == 3:
            axes.imshow(np.clip(seen, 0, 1), interpolation="nearest")
        else:
            super().draw(axes, np.hstack(np.split(seen, 2, -1)) if seen.shape[-1] == 2 else seen)

    @classmethod
    def as_file(cls, seen: np.ndarray) -> tuple[str, bytes]:
        if seen.shape[-1] not in (1, 3):
            return super().as_file(seen)
        pixels, buffer = np.round(255 * seen).astype(np.uint8), io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(buffer, "PNG")
        return ".png", buffer.getvalue()

    def _usual_range(self, extremes: Extremes) -> tuple[float, float]:
        """Hot pixels are clipped too."""
        return extremes.usual_range(slack=10)

    def _decode_files(
        self, labelled: Labelled, size: Sequence[int], channels: int | None, config: OwnDataConfig
    ) -> decoding.Decoded:
        assert isinstance(labelled.inputs, Files)
        if self.preprocessing:
            reading = self._reading(labelled.inputs)
        elif count := count_of_bands(labelled.inputs, channels):
            reading = BandReading(labelled.inputs, [(0, 255)] * count, 0, labelled.splits)
            channels = count
        else:
            reading = Reading(
                labelled.inputs, self.framing, None, 0, labelled.splits, is_strict=not channels
            )
        labelled = dataclasses.replace(labelled, inputs=reading.files)
        skip, memory_mb, resized_from = config.skip_unreadable, config.memory_mb, ""
        if self.keeps_size:
            read = decoding.readable(reading.files, (0, 0, channels or 3), skip=skip)
            decoded = decoding.at_own_sizes(labelled, read, memory_mb)
            decoded = decoded if channels else _in_one_channel_if_grey(decoded)
        else:
            size = size or decoding.usual_size(labelled, LONGEST_DEFAULT_SIDE)
            files = self._in_proportion(reading.files, (size[0], size[1], channels or 3))
            labelled = dataclasses.replace(labelled, inputs=files)
            decoded = decoding.decode(labelled, size, channels, skip=skip, memory_mb=memory_mb)
            resized_from = _sizes_in_words(reading.sizes, (size[0], size[1]))
        reading.say_what_was_noticed()
        return dataclasses.replace(decoded, facts=reading.facts | {"resized_from": resized_from})

    def _reading(self, files: Files) -> Reading:
        """On the scale of the training data."""
        if self.bands or (count := self.scale.image_shape[2]) not in (1, 3):
            return BandReading(files, self.bands or [(0, 255)] * count, self.faintest)
        return Reading(files, self.framing, self.levels, self.faintest, markers=self.finds_markers)

    def _resized(self, examples: np.ndarray, shape: decoding.ImageShape) -> np.ndarray:
        """Gaps are filled first, as a marker would spread to the pixels beside it."""
        if examples.shape[1:] == shape:
            return examples
        return decoding.resized(self._filled(examples), shape, pads=self.resize == "pad")

    def _in_proportion(self, files: Files, shape: decoding.ImageShape) -> Files:
        """They are padded as they are opened, so it holds for those that are streamed too."""
        if self.resize == "stretch":
            return files
        return Files(files.items, lambda item: padded(files.open(item), shape))

    def _as_its_files(self, examples: np.ndarray, aloud: bool) -> np.ndarray:
        """Arrays with the values of the deep training files, in 8 bits as those were."""
        if self.bands:
            return self._as_its_bands(examples)
        depth = depth_of(examples.dtype)
        known = self.levels and (self.levels.get(depth) or own_range(self.levels))
        if not self.levels or not self.found or not known or tuple(known) == (0, 255):
            return examples
        given = Extremes.of(self._filled(examples.reshape(*examples.shape[:3], -1)))
        words = f"these are {depth}, valued {in_words(given.whole_range)}"
        trained = Scale(known, self.faintest, described_levels(self.levels))
        trained.check(given, words, depth, aloud=aloud)
        return as_bytes(examples, known)

    def _as_its_bands(self, examples: np.ndarray) -> np.ndarray:
        if examples.ndim != 4 or examples.shape[3] != len(self.bands):
            return examples  # their shape is refused later
        each = [bands.surveys_of(f"example {k}", Bands(x)) for k, x in enumerate(examples)]
        surveys = [Survey.by_depth(band) for band in zip(*each, strict=True)]
        bands.check(self.bands, self.faintest, surveys)
        return bands.in_bytes(examples, self.bands)


def _in_one_channel_if_grey(decoded: decoding.Decoded) -> decoding.Decoded:
    images: Any = decoded.labelled.inputs
    if any((image != image[..., :1]).any() for image in images):
        return decoded
    greys = np.fromiter((image[..., :1] for image in images), object)
    return dataclasses.replace(decoded, labelled=decoded.labelled.read_as(greys))


def _sizes_in_words(sizes: set[tuple[int, int]], size: tuple[int, int]) -> str:
    if sizes == {size}:
        return ""
    ends = (choose(sorted(sizes), key=math.prod) for choose in (min, max))
    return " to ".join(dict.fromkeys(f"{height}×{width}" for height, width in ends))
