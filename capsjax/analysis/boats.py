"""A world of rectangles and triangles that make houses and boats, for watching routing work.

A pose is a 3×3 matrix from a shape's own frame to the scene's, with y up. A whole's origin is where
its two parts meet. As in a convolutional layer, each kind of whole has a capsule for each row of
the scene, and a vote goes to the capsule of the row that it points at.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capsjax.routing import Trace, compute_votes, trace_dynamic_routing

ROWS = (3, 2, 1, 0, -1)
KINDS = ("house", "boat")
WHOLES = [(kind, row) for kind in KINDS for row in ROWS]
OUTLINES = {
    "rectangle": np.array([[-1, -0.5], [1, -0.5], [1, 0.5], [-1, 0.5]]),
    "triangle": np.array([[-1, -0.5], [1, -0.5], [0, 0.5]]),
}


def pose(x: float, y: float, degrees: float = 0) -> np.ndarray:
    """Turns anticlockwise, and then moves to `(x, y)`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


# How each shape can sit in each whole. A roof rests on its base and a sail on its tip, and a
# rectangle looks the same upside down.
PLACES = {
    "triangle": [("house", pose(0, 0.5)), ("boat", pose(0, 0.5, 180))],
    "rectangle": [(kind, pose(0, -0.5, turn)) for kind in KINDS for turn in (0, 180)],
}


class Part(NamedTuple):
    """A shape in a scene."""

    shape: str
    pose: np.ndarray


def scene(*poses: np.ndarray) -> list[Part]:
    """Four parts, from the top down: a triangle, a rectangle, a triangle and a rectangle."""
    return [Part(*part) for part in zip(2 * ("triangle", "rectangle"), poses, strict=True)]


# A house above a boat. The two middle parts also make a house, upside down.
AMBIGUOUS = scene(pose(0, 2.5), pose(0, 1.5), pose(0, 0.5, 180), pose(0, -0.5))
# The same parts at the same heights, but out of line.
SCRAMBLED = scene(
    pose(-1.2, 2.5, 25), pose(1.2, 1.5, -15), pose(-1.2, 0.5, 155), pose(1.2, -0.5, 15)
)


def predictions(part: Part) -> list[tuple[str, np.ndarray]]:
    """Each whole that `part` may belong to, and the pose that it would then have."""
    kinds, places = zip(*PLACES[part.shape], strict=True)
    # Each row of the part's matrix is an input capsule, and the inverse places are the weights.
    weights = np.broadcast_to(np.linalg.inv(places), (3, len(places), 3, 3))
    votes = np.asarray(compute_votes(part.pose, weights, precision="highest"))
    return list(zip(kinds, votes.swapaxes(0, 1), strict=True))


def route(parts: Sequence[Part], iterations: int) -> Trace:
    """Routes the parts to `WHOLES` by the library's dynamic routing."""
    votes = np.zeros((len(parts), len(WHOLES), 8), np.float32)
    prior = np.full(votes.shape[:2], -np.inf, np.float32)
    for index, part in enumerate(parts):
        for kind, predicted in predictions(part):
            row = ROWS[np.abs(np.array(ROWS) - predicted[1, 2]).argmin()]
            votes[index, WHOLES.index((kind, row))] = _code(predicted)
            prior[index, WHOLES.index((kind, row))] = 0
    return trace_dynamic_routing(votes, iterations, prior=prior)


def _code(matrix: np.ndarray) -> np.ndarray:
    """A unit vector whose dot product with another's falls as their poses move or turn apart.

    Routing measures agreement by dot products, which for raw coordinates would grow with distance.
    """
    angle, (x, y) = np.arctan2(matrix[1, 0], matrix[0, 0]), matrix[:2, 2]
    phases = angle + np.array([x + y, x - y, y - x, -x - y])
    return np.concatenate([np.cos(phases), np.sin(phases)]) / 2
