"""`capsjax train --preset=best`: the recipe of the studies' records, sized to a user's images."""

import math
from collections.abc import Sequence

from capsjax.config import Settings
from capsjax.inputs import ImageInput
from capsjax.studies.recipes import BEST
from capsjax.tasks import ClassificationTask
from capsjax.tasks.preparing import OwnData

MODELS = ("deep", "deep_cnn")
UNSUITED = "--preset=best is a recipe for classifying images with --model=deep. Leave it out here."
_EPOCHS, _FEWEST_STEPS = 30, 2000
_FEWEST_EXAMPLES_FOR_WIDE = 10_000


def suits(data: OwnData) -> bool:
    """Whether these are images with classes. Shifts and erasing could falsify other targets."""
    return isinstance(data.input, ImageInput) and isinstance(data.kind, ClassificationTask)


def recipe(shape: Sequence[int], examples: int, given: Settings) -> Settings:
    """The settings for this many images `(H, W, C)`. It never mirrors, as that changes a letter.

    >>> chosen = recipe((32, 32, 3), 45_000, {})
    >>> chosen["width"], chosen["shift"], chosen["steps"]
    (48, 4, 21120)
    """
    side, batch_size = min(shape[:2]), given.get("batch_size", BEST["batch_size"])
    return {
        **{name: BEST[name] for name in ("muon", "learning_rate", "weight_decay", "warmup_steps")},
        "width": BEST["width"] // (1 if examples >= _FEWEST_EXAMPLES_FOR_WIDE else 2),
        "shift": side // 8,
        "erase": side // 4,
        "batch_size": batch_size,
        "steps": max(_EPOCHS * math.ceil(examples / batch_size), _FEWEST_STEPS),
    }
