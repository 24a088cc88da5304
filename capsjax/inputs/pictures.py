"""One reading of a collection of image files: their scale, their framing, and what was noticed."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from capsjax.console import counted, warn
from capsjax.data import bands, decoding, gaps
from capsjax.data.formats import deep, images
from capsjax.data.formats.deep import Bands, DeepPicture
from capsjax.data.formats.images import Picture, UnreadableImage
from capsjax.data.labelled import SPLITS, Files
from capsjax.data.levels import BYTES, Levels, Survey, chosen_levels, extended_levels, own_range
from capsjax.data.ranges import MANY_IN_A_SPLIT
from capsjax.errors import CapsjaxError

Framing = Callable[[Image.Image], Image.Image]
_SAMPLED = 9
_PAGES = "Only the first page or frame is read of {}, such as {}."
_TRUNCATED = "Only the top 8 bits are read of {}, such as {}. PNG files keep all 16."
_DROPPED = "Only the colours are read of {} with further bands, such as {}."
_FLAT = "On the scale of the training data, hardly any contrast is left in {}, such as {}."


class Reading:
    """Opens files as 8-bit pictures.

    The first deep one makes it survey them all, so ordinary files are read only once.

    Args:
        files: they open as Pillow's images or as deep pictures.
        framing: applied last.
        levels: those of the training data. Without any, each file's whole range is used.
        faintest: the share of those that the faintest training images span.
        splits: each file's. Given these, the levels are chosen from the training files.
        markers: whether values such as -9999 mean no data.
        is_strict: whether a file with further bands is refused, and not read as its colours.

    Attributes:
        found: the depths and ranges of the training files, in words, if any are deep.
    """

    def __init__(
        self,
        files: Files,
        framing: Framing | None,
        levels: Levels | None,
        faintest: float = 0,
        splits: Sequence[str] = (),
        *,
        markers: bool = True,
        is_strict: bool = False,
    ) -> None:
        self.levels = {BYTES: (0, 255)} if splits else levels
        self.faintest, self.found = faintest, ""
        self.sizes: set[tuple[int, int]] = set()
        self.files = Files(files.items, self._open)
        self._source, self._framing, self._splits = files, framing, splits
        self._markers, self._is_strict = markers, is_strict
        self._noticed: dict[str, set[str]] = collections.defaultdict(set)
        self._lock = threading.Lock()
        self._is_surveyed = False
        self._refusal: CapsjaxError | None = None

    @property
    def facts(self) -> dict[str, Any]:
        """What was learnt of the scale, for the input to store."""
        return {"levels": self.levels, "faintest": self.faintest, "found": self.found}

    def say_what_was_noticed(self) -> None:
        """One warning for each way in which the files opened so far lost something."""
        for message, items in sorted(self._noticed.items()):
            warn(message.format(counted(len(items), "image file"), min(items)))

    def as_they_are(self, item: Any) -> Picture:
        """One file with its own values, on no scale."""
        picture = self._source.open(item)
        if isinstance(picture, Image.Image) and deep.is_deep(picture):  # from a plugin's `open`
            picture = deep.deep_greys(picture)
        if picture.info.get(images.PAGES, 1) > 1:
            self._noticed[_PAGES].add(str(item))
        if picture.info.get(images.TRUNCATED):
            self._noticed[_TRUNCATED].add(str(item))
        self.sizes.add(picture.size[::-1])
        return self._in_its_channels(picture, item)

    def without_gaps(self, item: Any) -> Picture:
        """`as_they_are`, with values where there are no data, so that it can be resized."""
        if not isinstance(picture := self.as_they_are(item), DeepPicture):
            return picture
        values = gaps.filled(images.values_of(picture)[None], self._markers, picture.no_data)
        return dataclasses.replace(picture, values=values.reshape(picture.values.shape))

    def _in_its_channels(self, picture: Picture, item: Any) -> Picture:
        if isinstance(picture, Bands) and not picture.has_alpha:
            count = picture.values.shape[2]
            is_padding = count == 4 and (picture.values[..., 3] == 255).all()
            if count != 3 and not is_padding:
                if self._is_strict:
                    raise CapsjaxError(_unlike(item, count, "most images are grey or in colour"))
                self._noticed[_DROPPED].add(str(item))
        return images.in_colours(picture)

    def _open(self, item: Any) -> Picture:
        picture = self.as_they_are(item)
        if self.levels and (isinstance(picture, DeepPicture) or own_range(self.levels)):
            self._settle()
        try:
            image = self._in_8_bits(picture, item) if isinstance(picture, DeepPicture) else picture
            return self._framing(image) if self._framing else image
        except ValueError as error:
            raise UnreadableImage(f"Cannot use the image {item}: {error}.") from error

    def _in_8_bits(self, picture: DeepPicture, item: Any) -> Image.Image:
        levels = self.levels and self.levels[deep.depth_of(picture.values.dtype)]
        image = images.on_white(picture.between(*levels) if levels else picture.over_whole_range())
        if np.ptp(np.asarray(image)) < 3 and picture.values.min() < picture.values.max():
            self._noticed[_FLAT].add(str(item))
        return image

    def _settle(self) -> None:
        with self._lock:  # several threads may meet a deep file at once
            if not self._is_surveyed:
                try:
                    self._survey()
                except CapsjaxError as error:
                    self._refusal = error
                self._is_surveyed = True
        if self._refusal:
            raise self._refusal

    def _survey(self) -> None:
        assert self.levels
        measured = self._measured(lambda item, x: Survey.of(item, x, self._markers))
        train, *others = map(Survey.by_depth, measured)
        if not self._splits:
            self.levels = extended_levels(self.levels, self.faintest, train)
            return
        if not train:
            raise CapsjaxError("None of the training images holds any data that can be read.")
        levels, self.faintest = chosen_levels(train)
        for other in others:
            levels = extended_levels(levels, self.faintest, other, MANY_IN_A_SPLIT)
        self.levels, self.found = levels, " and ".join(x.words for x in train)

    def _measured(self, measure: Callable[[Any, Picture], Any]) -> list[list[Any]]:
        """For each split, or else for all the files, what `measure` gives for each."""
        files = Files(self._source.items, self.as_they_are)
        found = decoding.each_readable(files, measure, "Measuring images")
        if not self._splits:
            return [list(found.values())]
        return [[x for k, x in found.items() if self._splits[k] == split] for split in SPLITS]


class BandReading(Reading):
    """Opens files as 8-bit bands, each on its own scale.

    Args:
        levels: those of each band. With `splits`, only their number counts.
    """

    def __init__(
        self, files: Files, levels: bands.BandLevels, faintest: float, splits: Sequence[str] = ()
    ) -> None:
        super().__init__(files, None, None, faintest, splits)
        self.bands = levels

    @property
    def facts(self) -> dict[str, Any]:
        return super().facts | {"bands": self.bands}

    def _in_its_channels(self, picture: Picture, item: Any) -> Picture:
        values = images.values_of(picture)
        if (count := values.shape[2]) == len(self.bands):
            return picture if isinstance(picture, Bands) else Bands(values)
        if self._splits:
            raise UnreadableImage(_unlike(item, count, f"the data set has {len(self.bands)}"))
        raise UnreadableImage(
            f"This model takes {len(self.bands)} channels, but {item} has {count}."
        )

    def _open(self, item: Any) -> Picture:
        values = images.values_of(self.as_they_are(item))
        if self._splits or values.dtype != np.uint8 or not bands.are_bytes(self.bands):
            self._settle()
        return Bands(bands.in_bytes(values, self.bands))

    def _survey(self) -> None:
        train, *others = (
            [Survey.by_depth(file[k] for file in files) for k in range(len(self.bands))]
            for files in self._measured(bands.surveys_of)
        )
        if not self._splits:
            return bands.check(self.bands, self.faintest, train)
        self.bands, self.faintest = bands.chosen(train)
        for other in others:
            bands.check(self.bands, self.faintest, other, MANY_IN_A_SPLIT)
        depths = dict.fromkeys(x.depth for band in train for x in band)
        self.found = " and ".join(depths)


def count_of_bands(files: Files, channels: int | None) -> int:
    """How many bands these files have, or 0 if they are read as greys or colours."""
    if channels and channels != 3:
        return 0 if channels == 1 else channels
    sample = Files(files.items[:: len(files) // _SAMPLED + 1], files.open)
    counts = decoding.each_readable(sample, lambda _, x: bands.count_in(x), "Looking at images")
    count = max(found := sorted(counts.values()), key=found.count, default=0)
    return count if channels in (None, count) else 0


def _unlike(item: Any, count: int, others: str) -> str:
    return (
        f"{item} has {counted(count, 'band')}, but {others}.\nSave them all alike, or pass "
        "--channels=3 to read only the first three bands of each."
    )
