"""The objects in scenes that are larger than the training images."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from capsjax import frames
from capsjax.config import Config, option
from capsjax.console import counted, warn
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input

# Once an object's votes are explained away, what is left scores nearly 0.
THRESHOLD, MOST = 0.15, 10


class Found(NamedTuple):
    """One object of a scene.

    Attributes:
        name: its label, as the user gave it.
        score: its capsule's activation, from 0 to 1.
        x, y: its centre in the scene's pixels, where the top left pixel is (0, 0).
        angle: in degrees anticlockwise, from the way that its class usually lay in training.
        size: as a multiple of its class's usual size.
    """

    name: Any
    score: float
    x: float
    y: float
    angle: float
    size: float


@dataclasses.dataclass(frozen=True)
class Search(Config):
    """What to look for in a scene."""

    threshold: float = option(THRESHOLD, "The score to pass.", at_least=0, at_most=1)
    most: int = option(MOST, "The limit on its objects.", at_least=1, at_most=1000)
    side: float | None = option(None, "Its pixels that a training image would span.", above=0)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From a caller's values, where None means the default."""
        return cls(**cls().converted({k: x for k, x in given.items() if x is not None}))


def finder(
    model: Any, variables: Any, input: Input, classes: np.ndarray, search: Search
) -> Callable[[np.ndarray], list[Found]]:
    """The objects of a scene that `input` has read at its own size."""
    model = _for_scenes(model, input, search.side)
    return functools.partial(_objects_in, model, variables, input, classes, search)


def _for_scenes(model: Any, input: Input, side: float | None) -> nn.Module:
    """The model with parts that suit scenes in which a training image would span `side` pixels."""
    if input.scale.standardize:
        raise CapsjaxError(
            "This run gave each image one contrast, and a scene would get another for each object. "
            "To find objects, train without --standardize."
        )
    own = max(input.scale.image_shape[:2])
    if side is None and (resized_from := getattr(input, "resized_from", "")):
        raise CapsjaxError(
            f"This run learnt from images that were resized from {resized_from}, so how large its "
            "objects are in a scene is unknown. Give --side: the pixels of the scene that the "
            "longer side of a training image would span."
        )
    return model.clone(part_size=model.part_size * (side or own) / own)


def _objects_in(
    model: nn.Module,
    variables: Any,
    input: Input,
    classes: np.ndarray,
    search: Search,
    stored: np.ndarray,
) -> list[Found]:
    """Those of one scene `[H, W, C]` that score above the threshold, the best first."""
    checked = input.checked(np.asarray(stored)[None])
    scene = input.scale.normalized(input.scale.scaled(checked))[0]
    labels, scores, found = _searched(model, variables, scene, search.most + 1)
    if scores.min() > search.threshold:
        warn(f"A scene has more than {counted(search.most, 'object')}. Raise --most to get all.")
    positions = np.asarray(found[:, :2]) + (np.array(scene.shape[1::-1]) - 1) / 2
    columns = (
        classes[np.asarray(labels)],
        scores,
        *positions.T,
        frames.angles(found),
        np.exp(found[:, 4]),
    )
    each = map(Found, *(np.asarray(column).tolist() for column in columns))
    passing = (x for x in each if x.score > search.threshold)
    return sorted(passing, key=lambda x: -x.score)[: search.most]


@functools.partial(jax.jit, static_argnums=(0, 3))
def _searched(model: nn.Module, variables: Any, scene: Array, count: int) -> list[Array]:
    found: Any = model.apply(variables, scene[None], count, method="objects")
    return [x[0] for x in found]
