"""How a mask lies on its photograph, when EXIF turns only one of them or their sizes differ."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from capsjax.data.formats.deep import in_proportion, oriented, stretched, unoriented
from capsjax.errors import CapsjaxError

SHOWN, STORED = "shown", "stored"
"""A mask fits its photograph as a viewer shows them, or as their pixels are stored."""
_LONGEST_SIDE, _ENOUGH = 256, 0.6


class Placing(NamedTuple):
    """From a mask as it is shown to the pixels of its photograph.

    Attributes:
        sides: the photograph's, as it is shown.
        orientations: the mask's and the photograph's, by EXIF.
        evidence: from -1 if it is surely `SHOWN` to 1 if it is surely `STORED`. It is None if
            that makes no difference.
    """

    sides: tuple[int, ...]
    orientations: tuple[int, int] = (1, 1)
    evidence: float | None = None

    def turned(self, mask: np.ndarray, frame: str | None) -> np.ndarray:
        """In the data set's `frame`, unless this mask is surely in the other."""
        is_sure = self.evidence in (-1, 1)
        if not (self.evidence == 1 if is_sure else frame == STORED):
            return mask
        return oriented(unoriented(mask, self.orientations[0]), self.orientations[1])

    def applied(self, mask: np.ndarray, frame: str | None) -> np.ndarray:
        """`turned`, and at the size of the photograph."""
        return stretched(self.turned(mask, frame), self.sides)


def placing_of(
    codes: np.ndarray, pixels: np.ndarray, orientations: tuple[int, int], frame: str | None
) -> Placing | None:
    """None if the mask lies on `pixels` as it is, or cannot. `frame` is the user's word."""
    sides = pixels.shape[:2]
    placing = Placing(sides, orientations)
    other = placing.turned(codes, STORED)
    fits, other_fits = (in_proportion(x.shape, sides) for x in (codes, other))
    if other_fits and not fits:
        return placing._replace(evidence=1)
    if not fits:
        return None
    if orientations[0] == orientations[1] or np.array_equal(codes, other):
        return None if codes.shape == sides else placing
    if frame or not other_fits:
        return placing._replace(evidence=1 if other_fits and frame == STORED else -1)
    shown, stored = _edge_strengths(pixels, [codes, other])
    return placing._replace(evidence=float(np.clip(math.log2(stored / shown), -1, 1)))


def frame_of(evidence: Sequence[tuple[str, float]]) -> str | None:
    """That of these masks, each given by its name and its evidence. None if there are none."""
    if not evidence:
        return None
    total = sum(x for _, x in evidence) / math.sqrt(len(evidence))
    doubtful = [name for name, x in evidence if abs(x) < 1]
    if doubtful and abs(total) < _ENOUGH:
        raise CapsjaxError(
            f"EXIF turns {doubtful[0]} and its image differently, and their edges do not tell how "
            f"they fit.\nTrain with --mask_frame={SHOWN} if they fit as a photo viewer shows them, "
            f"or --mask_frame={STORED} if they fit with the tag ignored. Or save both upright."
        )
    return STORED if total > 0 else SHOWN


def _edge_strengths(pixels: np.ndarray, masks: Sequence[np.ndarray]) -> list[float]:
    """For each mask, how steep the photograph is along its outlines."""
    step = max(pixels.shape[:2]) // _LONGEST_SIDE + 1
    small = pixels[::step, ::step].astype(np.float32)
    edges = scipy.ndimage.gaussian_gradient_magnitude(small, 1, axes=(0, 1)).sum(-1)
    strengths = []
    for mask in masks:
        # Colours are far apart as codes, and the ripples of JPEG are close.
        steps = np.abs(np.gradient(stretched(mask, edges.shape).astype(float))).clip(max=64).sum(0)
        strengths.append(float((steps * edges).sum() / (steps.sum() or 1)))
    return [x + 1e-6 * max(*strengths, 1e-24) for x in strengths]
