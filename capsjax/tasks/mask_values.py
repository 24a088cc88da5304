"""What the values of the training masks mean: which are classes, which void, and which blur."""

import collections
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from capsjax.console import counted, warn
from capsjax.data.formats import masks
from capsjax.data.formats.placing import frame_of
from capsjax.data.labelled import listed
from capsjax.data.patches import IGNORED
from capsjax.errors import CapsjaxError
from capsjax.tasks import blur
from capsjax.tasks.mask_objects import ALL_VALUES, are_objects

Read = Callable[[Iterable[int]], Iterable[tuple[str, masks.Mask]]]
"""Gives the masks at some places, each after its name."""

_MARKERS = {250, 254, 255, 999, 9999, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1}
_VOC_BORDER, _VOC_CLASSES = masks.COLOUR + 0xE0E0C0, 21
FEWEST_GREYS = 32
_SAMPLED_MASKS, _MANY_MASKS, _LARGEST_SPECK = 16, 10, 4
# By its `_leap`, 255 is a grey level, then one if it is drawn as regions, then a doubt, then void.
_GREY_LEAP, _SOLID_LEAP, _VOID_LEAP = 2.5, 5, 8


class Legend(NamedTuple):
    """What masks mean, in the codes of `formats.masks`.

    Attributes:
        codes: what stands for each class. The first is the background.
        palette: that of the masks, if they have one.
        void: what marks a pixel that has no label.
        is_blurred: whether any other value stands for the nearest of those.
        has_objects: whether any other value numbers an object, of the one foreground class.
        frame: how masks fit photographs that EXIF turns differently, if there were any.
    """

    codes: tuple[float, ...]
    palette: tuple[int, ...] = ()
    void: tuple[float, ...] = ()
    is_blurred: bool = False
    has_objects: bool = False
    frame: str | None = None

    def names(self, codes: Iterable[float]) -> list[str]:
        """What the user calls these codes."""
        return [masks.name_of(code, self.palette) for code in codes]


class Wishes(NamedTuple):
    """What the user said: values by their names, and how many classes the data have names for."""

    classes: Collection[str] = ()
    ignored: Collection[str] = ()
    background: str | None = None
    named_classes: int = 0


def legend_of(read: Read, count: int, wishes: Wishes) -> Legend:
    """From the `count` training masks."""
    pixels, palette, has_jpeg = collections.Counter[float](), tuple[int, ...](), False
    holders, variety = collections.defaultdict[float, list[str]](list), []
    evidence = []
    for name, mask in read(range(count)):
        if mask.placing and mask.placing.evidence is not None:
            evidence.append((name, mask.placing.evidence))
        pixels.update(found := blur.counts_of(mask.codes))
        palette = max(palette, mask.palette, key=lambda each: len(set(each)))
        has_jpeg |= mask.is_jpeg
        variety.append(len(found))
        for code in found if len(found) < IGNORED else ():
            holders[code].append(name)
    most_varied = np.argsort(variety, kind="stable")[-_SAMPLED_MASKS:].tolist()
    sample = (mask.codes for _, mask in read(most_varied))
    is_blurred = has_jpeg or looks_blurred(pixels, palette, sample)
    frame = frame_of(evidence)

    if list(wishes.classes) == [ALL_VALUES]:
        wishes = wishes._replace(classes=())
    elif not (wishes.classes or wishes.named_classes > 2 or is_blurred):
        spread = range(0, count, count // (2 * _SAMPLED_MASKS) + 1)
        some = (mask for _, mask in read(spread))
        if legend := _of_objects(some, pixels, holders, palette, wishes):
            return legend._replace(frame=frame)
    if wishes.classes:
        real = _given(wishes.classes, pixels, palette, is_blurred)
    elif is_blurred and (real := _under_the_blur(read, count, pixels, has_jpeg)):
        palette = ()
    else:
        real, is_blurred = dict(pixels), False
    names = {code: masks.name_of(code, palette) for code in real}
    void = set() if wishes.classes or is_blurred else void_among(real, palette)
    void -= {code for code in void if names[code] == wishes.background}
    names = {k: x for k, x in names.items() if k not in void and x not in wishes.ignored}
    if not wishes.classes and not is_blurred:
        if wishes.named_classes and all(name.isdigit() for name in names.values()):
            names = {k: x for k, x in names.items() if int(x) < wishes.named_classes}
        if 255 in pixels and "255" not in (*wishes.ignored, wishes.background):
            if 255 in void:
                _check_is_no_foreground(names, holders)
            _check_is_void_or_class(pixels, names, (mask.codes for _, mask in read(range(count))))
        if count >= _MANY_MASKS:
            names = _without_specks(names, pixels, holders)
    if not 1 < len(names) < IGNORED:
        raise CapsjaxError(
            f"The training masks have the values {listed(names.values())}. They need from 2 to "
            f"{IGNORED - 1}: one for the background, and one for each class."
        )
    first = _background(names, real, wishes.background)
    codes = sorted(names, key=lambda code: (code != first, len(names[code]), names[code]))
    return Legend(tuple(codes), palette, tuple(sorted(void)), is_blurred, frame=frame)


def void_among(codes: Collection[float], palette: tuple[int, ...] = ()) -> set[float]:
    """Those that mark pixels with no label, as they stand apart from two or more classes.

    >>> void_among([0, 1, 2, 255]), void_among([-1, 0, 255]), void_among([0, 128, 255])
    ({255}, {-1}, set())
    """
    numbers = {code: palette.index(code) if code in palette else code for code in codes}
    marked = {code for code, number in numbers.items() if number < 0 or number in _MARKERS}
    if _are_indices([number for code, number in numbers.items() if code not in marked]):
        return marked if len(marked) <= 3 else set()
    if _VOC_BORDER in codes:  # in the colours of Pascal VOC, without their palette
        others = [code for code in codes if code != _VOC_BORDER]
        is_voc = len(others) > 1 and not (masks.channels(np.array(others)) % 64).any()
        return {_VOC_BORDER} if is_voc else set()
    if _leap(list(numbers.values())) >= _VOID_LEAP:
        return {code for code in marked if not 0 <= numbers[code] < 255}
    # No grey level of 8 bits is as far out as these.
    marked = {code for code in marked if not 0 <= numbers[code] <= 255}
    others = [number for code, number in numbers.items() if code not in marked]
    are_bytes = len(others) > 1 and all(x <= 255 or x >= masks.COLOUR for x in others)
    return marked if are_bytes and len(marked) == 1 else set()


def looks_blurred(
    pixels: blur.Counts, palette: tuple[int, ...], sample: Iterable[np.ndarray]
) -> bool:
    """Whether most values of some masks are blur. `sample` is read only if they could be."""
    others = [code for code in pixels if code not in (0, 255)]
    if _is_a_faint_ripple(others, pixels):
        pairs = [(blur.joined(x)[np.isin(x, others)]) for x in sample]
        return bool(np.concatenate(pairs).mean() < 0.5)
    if len(pixels) < 4 or (_are_indices(pixels) and max(pixels) < FEWEST_GREYS):
        return False
    rest = pixels.keys() - void_among(pixels, palette)
    if len(rest) < len(pixels) and max(rest) < max(FEWEST_GREYS, min(1.25 * len(rest), 220)):
        return False  # blur would fill the gap between these indices and their void
    found = list(sample)
    values = {code for codes in found for code in np.unique(codes).tolist()}
    return len(blur.strays(found, blur.contrast_of(pixels))) >= max(2, len(values) / 2)


def _of_objects(
    sample: Iterable[masks.Mask],
    pixels: blur.Counts,
    holders: Mapping[float, list[str]],
    palette: tuple[int, ...],
    wishes: Wishes,
) -> Legend | None:
    """That of masks which number their objects, if these do."""
    names = {code: masks.name_of(code, palette) for code in pixels}
    void = void_among(pixels, palette) | {k for k, x in names.items() if x in wishes.ignored}
    first = _background(names, pixels, wishes.background)
    held = {x: len(holders.get(x, ())) for x in pixels if x not in void and x != first}
    if not are_objects(sample, held, palette):
        return None
    warn(
        f"The masks give each object a number of its own, so their {len(held):,} values are "
        f"read as one class. If each number is a class, pass --mask_values={ALL_VALUES}."
    )
    void.discard(first)
    foreground = next(x for x in (255, *range(1, 255)) if x != first and x not in void)
    return Legend((first, foreground), void=tuple(sorted(void)), has_objects=True)


def _is_a_faint_ripple(others: list[float], pixels: blur.Counts) -> bool:
    """A few pixels of 1 or 254 do not make 255 void."""
    is_near = bool(others) and all(0 < min(code, 255 - code) < 8 for code in others)
    return is_near and sum(pixels[code] for code in others) < pixels.get(255, 0) / 10


def _are_indices(numbers: Collection[float]) -> bool:
    """Whether they count classes, perhaps with gaps."""
    if len(numbers) < 2 or any(number % 1 or number < 0 for number in numbers):
        return False
    return max(numbers) < min(max(_VOC_CLASSES, 4 * len(numbers)), 250)


def _leap(numbers: Collection[float]) -> float:
    """How far 255 is above two or more other bytes, in their mean steps from 0. Else it is 0."""
    others = [number for number in numbers if 0 <= number != 255]
    if 255 not in numbers or len(others) < 2 or max(others) > 255:
        return 0
    return (255 - max(others)) * np.count_nonzero(others) / max(others)


def _under_the_blur(read: Read, count: int, pixels: blur.Counts, has_jpeg: bool) -> blur.Counts:
    """The real values, with their pixels. There are none if these are class indices after all."""
    contrast, top = blur.contrast_of(pixels), masks.channels(np.array(list(pixels))).max()
    if has_jpeg and top < FEWEST_GREYS:
        return _indices_under_jpeg(read, count, pixels)
    settled, is_smooth = collections.Counter[float](), not has_jpeg
    for _, mask in read(range(count)):
        settled.update(blur.settled(mask.codes, contrast))
        is_smooth = is_smooth and blur.steepest(mask.codes) < contrast / 2
    could_be_indices = _are_indices(pixels) and not is_smooth
    real = blur.peaks(settled, pixels, contrast)
    if real and max(pixels) >= masks.COLOUR:
        real = dict(blur.by_hue(real, pixels, contrast))
    white = 1 if contrast == 1 else 255
    if real and white / 2 < max(pixels) < 1.25 * white and not could_be_indices:
        is_worn = is_smooth and _is_a_summit(max(real), pixels, contrast)
        if is_worn or list(real) == [0]:  # its objects are too thin to have an inside
            real = {x: n for x, n in real.items() if not _is_a_summit(x, pixels, contrast)}
            real[white] = 0
    if len(real) > 1:
        is_near = blur.distances(list(pixels), list(real)).min(1) <= blur.NEAR * contrast
        brightest = masks.channels(np.array(list(real))).max()
        if np.average(is_near, weights=list(pixels.values())) > 0.5 and brightest > top / 2:
            return real
    if not has_jpeg and (could_be_indices or len(pixels) < FEWEST_GREYS):
        return {}
    raise CapsjaxError(
        f"The training masks have {len(pixels):,} different values, which do not gather into "
        "classes. Name those that are classes, as with --mask_values=0,255."
    )


def _is_a_summit(code: float, pixels: blur.Counts, contrast: float) -> bool:
    """Whether smoothing wore small objects down to this. A class's own value would stand out."""
    near = [n for other, n in pixels.items() if abs(other - code) <= blur.NEAR * contrast]
    return 0 < code < max(pixels) and pixels.get(code, 0) < max(near, default=0)


def _indices_under_jpeg(read: Read, count: int, pixels: blur.Counts) -> blur.Counts:
    """JPEG's ripples are as large as the steps between these, but are narrow and fairly rare."""
    strays = blur.strays((mask.codes for _, mask in read(range(count))), 1 / blur.NEAR + 1)
    inner = collections.Counter[float]()
    for _, mask in read(range(count)):
        inner.update(blur.wider_than_ripples(mask.codes))
    _, *foreground = sorted(pixels, key=pixels.__getitem__, reverse=True)
    for code in foreground:
        beside = max(pixels[other] for other in foreground if abs(other - code) <= 3)
        if inner[code] < pixels[code] / 10 and pixels[code] < beside / 4:
            strays.add(code)
    return {code: n for code, n in pixels.items() if code not in strays}


def _given(
    names: Collection[str], pixels: blur.Counts, palette: tuple[int, ...], is_blurred: bool
) -> blur.Counts:
    real = {}
    for name in names:
        code = masks.code_of(name, palette)
        if code is None or not (is_blurred or code in pixels):
            found = listed(masks.name_of(code, palette) for code in pixels)
            raise CapsjaxError(f"--mask_values has '{name}', but the masks' values are {found}.")
        real[code] = pixels.get(code, 0)
    return real


def _check_is_no_foreground(names: dict[float, str], holders: dict[float, list[str]]) -> None:
    """Masks from two programs may have 0 and 1 in some files, and 0 and 255 in the others."""
    if sorted(names) == [0, 1] and set(holders[255]) <= set(holders[0]) - set(holders[1]):
        raise CapsjaxError(
            f"Some masks have 0 and 1, and others, as {holders[255][0]}, have 0 and 255.\nPass "
            "--mask_threshold=0 if 1 and 255 are one class, --mask_values=0,1,255 if they are "
            "two, or --ignore_labels=255 if that marks pixels with no label."
        )


def _check_is_void_or_class(
    pixels: blur.Counts, names: dict[float, str], every: Iterable[np.ndarray]
) -> None:
    """Refuses a 255 that could as well be either. `every` mask is read only if that could tell."""
    leap = _leap(pixels)
    if leap >= _VOID_LEAP:  # unless it is the white ground of some dark greys
        is_ground = 0 not in pixels and pixels[255] == max(pixels.values())
        is_clear = not is_ground or _are_indices(names)
    elif leap <= _GREY_LEAP or 255 not in names:
        is_clear = True
    else:
        inner = (np.count_nonzero(codes[blur.inside(codes, 3)] == 255) for codes in every)
        is_clear = leap <= _SOLID_LEAP and int(sum(inner)) > pixels[255] / 4
    if not is_clear:
        others = [names[code] for code in sorted(names) if code != 255]
        raise CapsjaxError(
            f"The masks have 255 far above their other values, {listed(others)}.\nPass "
            "--ignore_labels=255 if it marks pixels with no label, or "
            f"--mask_values={','.join(others)},255 if it is a class."
        )


def _without_specks(
    names: dict[float, str], pixels: blur.Counts, holders: dict[float, list[str]]
) -> dict[float, str]:
    """A value in only one mask is a class, unless it is a few pixels and follows no other."""
    lone = [code for code in sorted(names) if len(holders[code]) == 1]
    specks = [code for code in lone if pixels[code] <= _LARGEST_SPECK and code - 1 not in pixels]
    if rare := [code for code in lone if code not in specks]:
        warn(
            f"{counted(len(rare), 'class is', 'classes are')} in only one mask: "
            f"{listed(names[code] for code in rare)}. See {holders[rare[0]][0]} for "
            f"{names[rare[0]]}."
        )
    return {code: name for code, name in names.items() if code not in specks}


def _background(names: dict[float, str], pixels: blur.Counts, given: str | None) -> float:
    wanted = [code for code, name in names.items() if name == (given or "0")]
    if given and not wanted:
        raise CapsjaxError(f"--background must be one of {listed(names.values())}.")
    return wanted[0] if wanted else max(names, key=pixels.__getitem__)
