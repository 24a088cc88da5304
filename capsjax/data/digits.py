"""Finds one digit in a drawing or a photograph, and frames it as those of MNIST are."""

import numpy as np
from PIL import Image
from scipy import ndimage

from capsjax.data.formats.images import UnreadableImage, upright
from capsjax.data.sheets import find_sheet

_SIDE, _BOX = 28, 20
_STROKE = 0.12
"""MNIST's usual stroke width, as a share of a digit's longer side."""
_BROADEST_STROKE = 0.36
"""Hardly any digit of MNIST is broader. A blank sheet usually is."""
_WORKING_SIDE, _WORKING_BOX = 400, 100
_FAINTEST_INK = 0.06
_CONNECTED = np.ones((3, 3))


def framed_digit(picture: Image.Image) -> Image.Image:
    """The digit, white on black, scaled to 20 pixels, with its centre of mass amid 28×28.

    It may be dark on light or light on dark, in colour, at any place and size, unevenly lit, and
    on a sheet with a desk around it. Thin strokes are thickened. A picture that is already so
    framed is returned as it is.

    Raises:
        CapsjaxError: if nothing stands out from the background, or only a solid patch does.
    """
    picture = upright(picture)
    if _is_framed(grey := picture.convert("L")):
        return grey
    ink = _ink(_page(picture))
    digit = _thickened(_scaled(_cut_out(ink), _WORKING_BOX))
    return Image.fromarray(np.round(255 * _centred(_scaled(digit, _BOX))).astype(np.uint8))


def _is_framed(picture: Image.Image) -> bool:
    if picture.size != (_SIDE, _SIDE):
        return False
    pixels = np.asarray(picture)
    if pixels.max() < 128 or np.median(pixels) > 0:
        return False
    extent = max(np.ptp(places) + 1 for places in np.nonzero(pixels))
    offset = np.abs(np.array(ndimage.center_of_mass(pixels)) - _SIDE / 2).max()
    return bool(_BOX - 4 <= extent <= _BOX and offset <= 1)


def _page(picture: Image.Image) -> np.ndarray:
    """The picture in greys from 0 to 1, or only its sheet, if that lies on something else."""
    grey, sheet = picture.convert("L"), find_sheet(picture)
    if sheet is None:
        return _scaled(np.asarray(grey), _WORKING_SIDE) / 255
    box = sheet.getbbox()
    page, inside = (_scaled(np.asarray(x.crop(box)), _WORKING_SIDE) for x in (grey, sheet))
    # A tilted sheet leaves corners, which take the shade of the nearest paper.
    distance, nearest = ndimage.distance_transform_edt(inside < 0.5, return_indices=True)
    return np.where(distance > 0, ndimage.gaussian_filter(page, 2)[tuple(nearest)], page) / 255


def _ink(grey: np.ndarray) -> np.ndarray:
    """How far each pixel stands out from the paper around it, from 0 to 1."""
    if np.ptp(grey) > _FAINTEST_INK:
        tones = (grey - grey.min()) / np.ptp(grey)
        # A drawing in two tones has even paper, and may be cropped right up to the ink.
        if np.mean(np.minimum(tones, 1 - tones) < 0.03) > 0.9:
            return _at_full_strength(1 - tones if _is_mostly_light(tones) else tones, _FAINTEST_INK)
    grey = ndimage.gaussian_filter(grey, 0.8)
    # Is the ink dark or light? The wrong guess leaves the digit on the paper. The margins are
    # left out of that, as they may show the edge of the sheet.
    guesses = ((shade, _paper(shade)) for shade in (grey, 1 - grey))
    shade, paper = min(guesses, key=lambda guess: _roughness(guess[1]))
    ink = (paper - shade) / np.maximum(paper, 0.2)  # a shadow dims ink and paper alike
    ink -= np.quantile(ink, 0.3)
    grain = np.quantile(np.abs(ink), 0.4)  # on blank paper, its peaks are about 8 times this
    faintest = max(_FAINTEST_INK, 12 * grain)
    if ink.max() <= faintest:
        raise UnreadableImage("nothing in it stands out from the background")
    return _at_full_strength(ink, faintest)


def _is_mostly_light(tones: np.ndarray) -> bool:
    """Where ink and paper cover about as much, the border tells them apart."""
    return bool((tones if abs(tones.mean() - 0.5) > 0.25 else _border(tones)).mean() > 0.5)


def _at_full_strength(ink: np.ndarray, faintest: float) -> np.ndarray:
    """Scaled by the main mark's ink, so that a black speck does not outshine a pencil."""
    marks, masses = _marks(ink, faintest)
    return np.clip(ink / ink[marks == masses.argmax()].max(), 0, 1)


def _marks(ink: np.ndarray, faintest: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's connected mark, or 0 for none, and how much each mark counts."""
    marks, count = ndimage.label(ink > faintest, _CONNECTED)
    masses = ndimage.sum_labels(ink, marks, np.arange(count + 1)) * (np.arange(count + 1) > 0)
    # What runs off the picture is more often the edge of the paper than the digit.
    masses[_border(marks)] /= 50
    return marks, masses


def _border(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _paper(shade: np.ndarray) -> np.ndarray:
    """Paints over dark marks with the narrowest brush that leaves no sharp edge.

    A broader one would paint over the corners of shadows too, and they would count as ink.
    """
    sharp = 0.6 * _steepest(shade)
    for share in (16, 6, 2):
        brush = max(shade.shape) // share | 1
        paper = ndimage.grey_closing(np.pad(shade, brush, "edge"), brush)
        paper = paper[brush:-brush, brush:-brush]
        if _steepest(paper) < sharp:
            break
    return paper


def _steepest(values: np.ndarray) -> float:
    return float(ndimage.morphological_gradient(values, 3).max())


def _roughness(values: np.ndarray) -> float:
    rows, columns = (slice(side // 10, side - side // 10) for side in values.shape)
    return sum(float(np.square(np.diff(values[rows, columns], axis=x)).sum()) for x in (0, 1))


def _cut_out(ink: np.ndarray) -> np.ndarray:
    """The largest mark and any sizeable ones near it, such as the loose bar of a 5, cropped."""
    marks, masses = _marks(ink, 0.3)
    largest = marks == masses.argmax()
    reach = 0.4 * max(np.ptp(places) for places in np.nonzero(largest))
    near = np.unique(marks[ndimage.distance_transform_edt(~largest) <= reach])
    kept = np.isin(marks, near[masses[near] >= 0.05 * masses.max()])
    (box,) = ndimage.find_objects(kept.astype(int))
    full = np.quantile(ink[kept], 0.7)
    return (np.clip(1.5 * ink / full - 0.25, 0, 1) * kept)[box]


def _thickened(digit: np.ndarray) -> np.ndarray:
    """A pen's line would all but vanish at 20 pixels."""
    digit = np.pad(digit / digit.max(), _WORKING_BOX // 10)
    inked = digit > 0.4
    outline = np.hypot(*np.gradient(ndimage.gaussian_filter(inked.astype(float), 0.7))).sum()
    width = 2 * inked.sum() / outline
    if width > _BROADEST_STROKE * _WORKING_BOX:
        raise UnreadableImage("what stands out in it is a solid patch, not a digit")
    margin = (_STROKE * _WORKING_BOX - width) / 2
    if margin >= 1:
        digit = (ndimage.distance_transform_edt(~inked) <= margin).astype(np.float32)
    return digit[ndimage.find_objects((digit > 0).astype(int))[0]]


def _centred(digit: np.ndarray) -> np.ndarray:
    corner = np.round(_SIDE / 2 - np.array(ndimage.center_of_mass(digit))).astype(int)
    before = np.clip(corner, 0, _SIDE - np.array(digit.shape))
    return np.pad(digit / digit.max(), list(zip(before, _SIDE - before - digit.shape, strict=True)))


def _scaled(values: np.ndarray, longer_side: int) -> np.ndarray:
    height, width = (max(1, round(side * longer_side / max(values.shape))) for side in values.shape)
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.HAMMING))
