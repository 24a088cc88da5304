"""The sides of the patches that a segmentation model sees."""

import math
from typing import Any

import numpy as np

from capsjax.data import ragged
from capsjax.errors import CapsjaxError
from capsjax.models.unet import LEVELS

MULTIPLE = 2**LEVELS
_MOST_DEFAULT_PIXELS = {2: 128**2, 3: 50_000}  # by the number of sides
_MOST_PIXELS = 2**24


def patch_for(examples: Any, asked: tuple[int, ...]) -> tuple[int, ...]:
    """The sides that `--patch_size` has `asked` for, or else those that suit the examples."""
    sides = ragged.usual_sides(examples)
    if given := asked * (len(sides) if len(asked) == 1 else 1):
        if len(given) != len(sides) or any(side % MULTIPLE for side in given):
            raise CapsjaxError(f"--patch_size needs 1 or {len(sides)} multiples of {MULTIPLE}.")
        largest = np.max([example.shape[:-1] for example in examples], axis=0)
        most = [MULTIPLE * math.ceil(side / MULTIPLE) for side in largest]
        padded = max(2 ** len(most) * math.prod(most), 8 * _MOST_DEFAULT_PIXELS[len(most)])
        if math.prod(given) > (limit := min(padded, _MOST_PIXELS)):
            raise CapsjaxError(
                f"--patch_size asks for {math.prod(given):,} pixels, and the limit for these "
                f"examples is {limit:,}. Pass a smaller one, or none."
            )
        return given
    patch = [MULTIPLE * math.ceil(side / MULTIPLE) for side in sides]
    while math.prod(patch) > _MOST_DEFAULT_PIXELS[len(patch)]:
        # First the sides that were rounded up, and then the longest.
        axis = max(range(len(patch)), key=lambda k: (patch[k] > max(sides[k], MULTIPLE), patch[k]))
        patch[axis] -= MULTIPLE
    return tuple(patch)
