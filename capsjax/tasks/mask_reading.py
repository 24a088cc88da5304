"""Reads the masks of some examples, and numbers their classes by a run's legend."""

import collections
import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from capsjax.console import counted, warn
from capsjax.data.formats import masks
from capsjax.data.formats.parts import Drawn, paths_of
from capsjax.data.formats.placing import frame_of
from capsjax.data.labelled import Labelled, listed
from capsjax.data.patches import IGNORED
from capsjax.data.scans import volumes
from capsjax.errors import CapsjaxError
from capsjax.tasks import blur, regions
from capsjax.tasks.mask_values import FEWEST_GREYS, Legend, looks_blurred, void_among

# An unknown value with this share of the foreground is a class, and no figure would be fair.
_WHOLE_CLASS = 0.1


@dataclasses.dataclass(frozen=True)
class Masks:
    """Those of some decoded examples.

    Attributes:
        source: how the run reads masks. Each example gives it a path.
        threshold: the grey level above which a pixel is 255, and else 0.
        region_names: if the masks have a channel for each region. A code then has a bit for each.
    """

    labelled: Labelled
    source: masks.Source
    threshold: int | None
    region_names: Sequence[str]

    def __iter__(self) -> Iterator[tuple[str, masks.Mask]]:
        return self.at(range(len(self.labelled.labels)))

    def at(self, places: Iterable[int]) -> Iterator[tuple[str, masks.Mask]]:
        """Each mask after its name. It must fit its example."""
        for index in places:
            name, label, pixels, source = self._parts(index)
            if self.region_names:
                codes = regions.codes_of(name, self._layers(index), self.region_names)
                mask = masks.Mask(codes)
            else:
                mask = masks.read(label, pixels, source)
            if mask.codes.shape != pixels.shape[:-1] and not mask.placing:
                own, other = ("×".join(map(str, x)) for x in (mask.codes.shape, pixels.shape[:-1]))
                raise CapsjaxError(
                    f"{name} has the size {own}, but {self.labelled.name_of(index)} has {other}."
                )
            if self.threshold is not None and not (self.region_names or mask.is_boolean):
                is_above = masks.channels(mask.codes).max(-1) > self.threshold
                mask = masks.Mask(255 * is_above, placing=mask.placing)
            yield name, mask

    def regions_among(self, names: Sequence[str]) -> tuple[str, ...]:
        """The regions that these masks have a channel each for, given the data's own `names`."""
        labels, pixels = self.labelled.labels, self._parts(0)[2]
        if pixels.ndim != 4 or any(isinstance(label, Drawn) for label in labels):
            return ()
        return regions.regions_of(map(self._layers, range(len(labels))), names)

    def _layers(self, index: int) -> volumes.Layers:
        name, label, pixels, source = self._parts(index)
        if isinstance(label, Drawn):
            raise CapsjaxError(f"{name} must be one file, with a channel for each region.")
        return volumes.read_mask(label, pixels.shape[:3], source.path, source.how)

    def _parts(self, index: int) -> tuple[str, Any, np.ndarray, masks.Source]:
        """A mask's name and its label, and its example's pixels and source."""
        labelled: Any = self.labelled
        label = labelled.labels[index]
        if not isinstance(label, epath.Path | np.ndarray | Drawn):
            raise CapsjaxError("Segmentation needs masks, such as a folder masks/ beside images/.")
        sides = np.shape(pixels := labelled.inputs[index])[:-1]
        has_its_size = sides and getattr(label, "shape", ())[: len(sides)] == sides
        if sum(side > 1 for side in sides) < 2 and not has_its_size:
            raise CapsjaxError(
                "The labels are pictures or masks, but the examples are no images or volumes. If "
                "the two are swapped, pass the examples first."
            )
        name = str(label) if paths_of(label) else f"the mask of example {index}"
        paths = paths_of(labelled.sources[index]) if labelled.sources else ()
        source = self.source._replace(path=paths[0] if paths else None)
        return name, label, pixels, source


class Reader:
    """Numbers the masks of one split, each by itself, and accounts for values that are no class.

    Args:
        legend: the run's.
        ignored: the names of the values whose pixels count for nothing.
        is_given: whether the user listed the classes, so that no other value can be one.
    """

    def __init__(self, legend: Legend, ignored: Collection[str], is_given: bool) -> None:
        self._legend, self._is_given = legend, is_given
        given = (masks.code_of(name, legend.palette) for name in sorted(ignored))
        left_out = [*legend.void, *(code for code in given if code is not None)]
        self._numbers = {code: k for k, code in enumerate(legend.codes)}
        self._numbers |= dict.fromkeys(left_out, IGNORED)
        self._contrast = blur.contrast_of(legend.codes)
        gaps = blur.distances(legend.codes, legend.codes)
        self._near = blur.NEAR * gaps[gaps > 0].min()
        apart = (x for x in left_out if blur.distances([x], legend.codes).min() > self._near)
        self._real = [*legend.codes, *apart]  # what blur may be a blur of
        self._foreground, self._first_holders = 0, dict[float, str]()
        self._moved, self._dropped = collections.Counter[float](), collections.Counter[float]()
        self._joined, self._settled = collections.Counter[float](), collections.Counter[float]()
        self._blurred, self._resized = collections.Counter[float](), list[str]()

    def numbered(self, name: str, mask: masks.Mask) -> np.ndarray:
        """The class of each pixel of its example, or `IGNORED`."""
        classes, frame = self._classes(name, mask), self._legend.frame
        if not (placing := mask.placing):
            return classes
        if placing.evidence is not None:
            frame = frame or frame_of([(name, placing.evidence)])
        if classes.size != math.prod(placing.sides):
            self._resized.append(name)
        return placing.applied(classes, frame)

    def _classes(self, name: str, mask: masks.Mask) -> np.ndarray:
        if mask.is_boolean and len(self._legend.codes) == 2:  # false and true, whatever they were
            numbers = np.array([self._numbers[x] for x in sorted(self._legend.codes)], np.uint8)
            return numbers[mask.codes]
        found, counts = np.unique(mask.codes, return_counts=True)
        pixels = dict(zip(found.tolist(), counts.tolist(), strict=True))
        places, legend = np.searchsorted(found, mask.codes), self._legend
        numbers = np.array([self._numbers.get(code, IGNORED) for code in pixels], np.uint8)
        if legend.has_objects:
            return np.array([self._numbers.get(code, 1) for code in pixels], np.uint8)[places]
        unknown = {code: n for code, n in pixels.items() if code not in self._numbers}
        self._first_holders |= dict.fromkeys(unknown.keys() - self._first_holders.keys(), name)
        if unknown and (legend.is_blurred or self._is_blurred(mask, pixels)):
            real = np.array([self._numbers[code] for code in self._real], np.uint8)
            classes = real[blur.nearest(mask.codes, self._real)]
            is_left_out = np.array([self._numbers.get(code) == IGNORED for code in pixels])
            classes[is_left_out[places]] = IGNORED
            self._moved.update(unknown)
            self._blurred.update(pixels)
            if mask.is_jpeg and max(legend.codes) < FEWEST_GREYS:
                self._settled.update(blur.wider_than_ripples(mask.codes))
            else:
                self._settled.update(blur.settled(mask.codes, self._contrast))
        else:
            joined = blur.counts_of(mask.codes[blur.joined(mask.codes)]) if unknown else {}
            for code, count in unknown.items():
                (gaps,) = blur.distances([code], legend.codes)
                nearest = legend.codes[gaps.argmin()]
                # A region of 1 beside one of 0 is a class, however like in value.
                is_apart = nearest in pixels and joined[code] > count / 2
                if gaps.min() <= self._near and not is_apart:
                    numbers[found == code] = self._numbers[nearest]
                    self._moved[code] += count
                else:
                    self._dropped[code] += count
                    self._joined[code] += joined[code]
            classes = numbers[places]
        self._foreground += int(np.count_nonzero((classes > 0) & (classes != IGNORED)))
        return classes

    def account_for_strays(self) -> None:
        """Refuses a whole class that the run does not know, and counts any other unknown value."""
        legend = self._legend
        if self._resized:
            masks_are = counted(len(self._resized), "mask is", "masks are")
            warn(f"{masks_are} brought to the size of the image, such as {self._resized[0]}.")
        hidden = self._under_the_blur()
        void = void_among([*legend.codes, *self._dropped], legend.palette)
        sizes = {x: self._joined[x] for x in self._dropped if not (x in void and self._foreground)}
        whole = [x for x, n in (sizes | hidden).items() if n > _WHOLE_CLASS * self._foreground]
        if whole and not self._is_given:
            names = legend.names(whole)
            raise CapsjaxError(
                f"The masks have the value {listed(names)}, {self._example(whole)}, but the "
                f"classes are {listed(legend.names(legend.codes))}. Mend them, or leave such "
                f"pixels out with --ignore_labels='{','.join(names[:8])}'."
            )
        if hidden and not self._is_given:
            warn(f"A small class, {listed(legend.names(hidden))}, is unknown and was read as blur.")
        fates = {"given the nearest class": {} if legend.is_blurred else self._moved}
        for fate, pixels in (fates | {"ignored": self._dropped}).items():
            if pixels:
                warn(
                    f"{counted(sum(pixels.values()), 'pixel was', 'pixels were')} {fate}, for a "
                    f"value that is no class: {listed(legend.names(pixels))}, "
                    f"{self._example(pixels)}."
                )

    def _is_blurred(self, mask: masks.Mask, pixels: blur.Counts) -> bool:
        if max(pixels) > max(self._real) + self._contrast and max(pixels) < masks.COLOUR:
            return False  # these values are on another scale
        has_fractions = mask.codes.dtype.kind == "f" and len(pixels) > len(self._real) + 1
        return mask.is_jpeg or has_fractions or looks_blurred(pixels, mask.palette, [mask.codes])

    def _under_the_blur(self) -> dict[float, int]:
        """The real values of the blurred masks that are none of the run's."""
        if not self._settled:
            return {}
        found = blur.peaks(self._settled, self._blurred, self._contrast)
        far = blur.NEAR * self._contrast
        return {x: n for x, n in found.items() if blur.distances([x], self._real).min() > far}

    def _example(self, codes: Collection[float]) -> str:
        held = list(self._first_holders)
        return f"as in {self._first_holders[held[blur.distances(held, [min(codes)]).argmin()]]}"
