"""One reading of a collection of image files: their scale, their framing, and what was noticed."""

import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from capsjax.console import counted, warn
from capsjax.data import decoding
from capsjax.data.formats import deep, images
from capsjax.data.formats.deep import DeepPicture
from capsjax.data.formats.images import Picture, UnreadableImage
from capsjax.data.labelled import SPLITS, Files
from capsjax.data.levels import BYTES, Levels, Survey, chosen_levels, extended_levels, own_range
from capsjax.data.ranges import MANY_IN_A_SPLIT
from capsjax.errors import CapsjaxError

Framing = Callable[[Image.Image], Image.Image]
_PAGES = "Only the first page or frame is read of {}, such as {}."
_TRUNCATED = "Only the top 8 bits are read of {}, such as {}. PNG files keep all 16."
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
    ) -> None:
        self.levels = {BYTES: (0, 255)} if splits else levels
        self.faintest, self.found = faintest, ""
        self.sizes: set[tuple[int, int]] = set()
        self.files = Files(files.items, self._open)
        self._source, self._framing, self._splits = files, framing, splits
        self._noticed: dict[str, set[str]] = collections.defaultdict(set)
        self._lock = threading.Lock()
        self._is_surveyed = False
        self._refusal: CapsjaxError | None = None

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
        return picture

    def _open(self, item: Any) -> Image.Image:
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
        files = Files(self._source.items, self.as_they_are)
        surveys = decoding.each_readable(files, Survey.of, "Measuring images")
        if not self._splits:
            given = Survey.by_depth(list(surveys.values()))
            self.levels = extended_levels(self.levels, self.faintest, given)
            return
        train, *others = (
            Survey.by_depth([x for index, x in surveys.items() if self._splits[index] == split])
            for split in SPLITS
        )
        if not train:
            raise CapsjaxError("None of the training images can be read.")
        levels, self.faintest = chosen_levels(train)
        for other in others:
            levels = extended_levels(levels, self.faintest, other, MANY_IN_A_SPLIT)
        self.levels, self.found = levels, " and ".join(x.words for x in train)
