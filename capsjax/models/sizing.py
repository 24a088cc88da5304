"""Chooses a network of a sensible size for inputs of any size."""

import math
from typing import Any

from capsjax.convolution import output_size
from capsjax.models.network import BASELINES

_MOST_POSITIONS = 40 * 40
_LONGEST_SIGNAL = 96
_MOST_CAPSULES, _MOST_PAIRS = 512, 20_000
_MOST_DRAWN_VALUES = 64 * 64 * 3
# The paper's weight, 0.0005, is for the sum over 784 pixels.
_RECONSTRUCTION_WEIGHT_TIMES_VALUES = 0.392
# The paper's nine absent classes weigh 0.5 each. Many more at that weight silence every capsule.
_WEIGHT_OF_ALL_ABSENT = 4.5
# The sizes are a CapsNet's. Other models take only those that mean the same to them.
_TAKEN_BY = {"matrix": ("stem",), **dict.fromkeys(BASELINES, ("stem", "conv_channels"))}
_TAKEN_BY_OTHERS = (
    "stem",
    "down_weight",
    "reconstruction",
    "decoder_sizes",
    "reconstruction_weight",
)


def fitting_options(
    model: str, shape: tuple[int, int, int], classes: int, given: dict[str, Any]
) -> dict[str, Any]:
    """Options of `model` for inputs `(H, W, C)` that suit those already `given`.

    The routing weights grow with positions × types × classes. So a stem halves large inputs until
    they are about as large as a digit, and there are fewer types where there are many classes.

    >>> options = fitting_options("capsnet", (224, 224, 3), 10, {})
    >>> options["stem"], options["primary_types"]
    ((16, 32, 64), 14)
    """
    options = _capsnet_options(shape, classes, given)
    if model == "capsnet":
        return options
    return {name: options[name] for name in _TAKEN_BY.get(model, _TAKEN_BY_OTHERS)}


def _capsnet_options(
    shape: tuple[int, int, int], classes: int, given: dict[str, Any]
) -> dict[str, Any]:
    # A signal's single row takes no part in any of this.
    sides = [side for side in shape[:2] if side > 1] or [1]
    most = _MOST_POSITIONS if len(sides) == 2 else _LONGEST_SIGNAL
    halvings = 0
    while math.prod(_halved(sides, halvings)) > most and min(_halved(sides, halvings)) > 5:
        halvings += 1
    stem = given.get("stem", tuple(min(16 << index, 64) for index in range(halvings)))
    sides = _halved(sides, len(stem))
    kernel = min(9, (min(sides) + 2) // 3)
    options = {"conv_kernel": kernel, "primary_kernel": kernel, "primary_stride": 2} | given
    padding = given.get("padding", "VALID")
    grid = (output_size(x, options["conv_kernel"], 1, padding) for x in sides)
    grid = (
        output_size(x, options["primary_kernel"], options["primary_stride"], padding) for x in grid
    )
    capsules = min(_MOST_CAPSULES, _MOST_PAIRS // classes)
    types = min(max(capsules // max(math.prod(grid), 1), 4), 16)
    return {
        "stem": stem,
        "conv_channels": 64,
        "primary_types": types,
        "down_weight": float(f"{min(0.5, _WEIGHT_OF_ALL_ABSENT / (classes - 1)):.2g}"),
        "reconstruction": math.prod(shape) <= _MOST_DRAWN_VALUES,
        "decoder_sizes": (128, 256),
        "reconstruction_weight": float(
            f"{_RECONSTRUCTION_WEIGHT_TIMES_VALUES / math.prod(shape):.4g}"
        ),
    } | options


def _halved(sides: list[int], times: int) -> list[int]:
    return [-(-side // 2**times) for side in sides]
