"""Capsules that know an object in any pose, and their twin, which pools the same parts."""

import dataclasses
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array, lax

from capsjax import parts
from capsjax.config import Settings, option
from capsjax.errors import CapsjaxError
from capsjax.layers.oriented import Oriented, OrientedCapsules, PoseCapsules, PoseDecoder
from capsjax.layers.usual_pose import UsualPose
from capsjax.losses import multi_hot
from capsjax.models import sizing
from capsjax.models.building import WithRouting, register_model
from capsjax.models.classification import Classification, dense_head
from capsjax.models.network import ImageShape, ModelSpec
from capsjax.models.places import Places, of_the_best, wants_places

_SMALLEST_SIDE, _MOST_PARTS = 8, 200_000
# Not 0, as the parts of a symmetric object cannot tell which way up it is.
_WEIGHT_IF_TURNED_TOO_FAR = 0.1
# As a share of the training images' mean slope.
_FAINTEST_EDGE = 0.25
# Below this, scores are rounding, which must not make one class likelier than another.
_NOTHING = 1e-12
# A step sees few of each image's parts, so it is short and teaches little.
_SCHEDULE = {"steps": 2000, "checkpoint_every": 500}
_TRAINING = {"muon": True, "learning_rate": 1e-2, "weight_decay": 0.05, "clip_norm": 1.0}


def _fit(shape: ImageShape, classes: int, given: Settings) -> Settings:
    chosen = sizing.for_capsules(shape, classes, given)
    draws = chosen["reconstruction"] and not given.get("multi_label")
    weight = chosen["reconstruction_weight"]
    return _SCHEDULE | {"reconstruction": draws, "reconstruction_weight": weight}


_SPEC = ModelSpec(
    overrides={"class_loss": "logistic", "down_weight": 1.0},
    preset_overrides={"quick": _TRAINING},
    fit=_fit,
    backbone=("parts",),
    head=("routed", "decoder", "usual", "logits"),
    twin="equivariant_cnn",
)


class _Parts(nn.Module):
    """What the two models share: the primary capsules."""

    image_shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    _: dataclasses.KW_ONLY
    part_size: float = option(
        0.8,
        "The side of what a part sees, as a share of the image's shorter side.",
        above=0,
        at_most=2,
    )
    part_channels: int = option(16, "Channels of the parts' first convolution.", at_least=1)
    sampled_parts: int = option(8, "Parts of each image that a training step sees.", at_least=2)
    convolution: str = "auto"
    dtype: Dtype | None = None

    @property
    def part_pixels(self) -> float:
        """The side of what a part sees, in an image of any size."""
        return self.part_size * min(self.image_shape[:2])

    def setup(self) -> None:
        sizes = self.part_pixels, self.part_channels, self.sampled_parts
        self.parts = OrientedCapsules(*sizes, self.convolution, self.dtype)

    def _parts(self, images: Array, keys: Array | None, floor: Array | float = 0.0) -> Oriented:
        height, width = images.shape[1:3]
        if min(self.image_shape[:2]) < _SMALLEST_SIDE:
            raise CapsjaxError(
                f"The equivariant models take images of at least {_SMALLEST_SIDE} pixels a side, "
                f"and these are {height}×{width}."
            )
        if (count := parts.count_parts((height, width), self.part_pixels)) > _MOST_PARTS:
            raise CapsjaxError(
                f"An image of {height}×{width} has {count:,} parts of {self.part_pixels:.3g} "
                f"pixels, and the limit is {_MOST_PARTS:,}. Cut it into pieces, or train with a "
                "larger --part_size."
            )
        return self.parts(images, keys, floor)


@register_model("equivariant", _SPEC)
class EquivariantCapsNet(_Parts, WithRouting):
    """Parts with a place, an angle and a size, which vote for the pose of each class.

    It takes images of any size. Turning or moving one does the same to the poses, and leaves the
    scores as they were. A pose is `class_size` numbers of appearance, and then the five of a frame.
    """

    _: dataclasses.KW_ONLY
    max_turn: float = option(
        180.0,
        "Objects are turned by at most this many degrees from their class's usual way, so that a 6 "
        "is no 9.",
        above=0,
        at_most=180,
    )
    class_size: int = 16
    reconstruction: bool = True
    decoder_sizes: Sequence[int] = (128, 256)
    axis_name: str | None = None
    rule_tuning = ()

    def setup(self) -> None:
        super().setup()
        if self.routing not in ("dynamic", "uniform"):
            raise CapsjaxError(
                f"--model=equivariant routes by agreement on poses, so --routing={self.routing} "
                "does not go with it. Leave it out, or pass --routing=uniform for equal couplings."
            )
        iterations = self.routing_iters if self.routing == "dynamic" else 1
        temperature = self.routing_options.get("temperature", 1.0)
        self.routed = PoseCapsules(
            self.classes, self.class_size, self.part_pixels, iterations, temperature
        )
        self.usual = UsualPose(self.axis_name)
        self.slope = self.variable("batch_stats", "slope", jnp.zeros, (), jnp.float32)
        self.decoder = PoseDecoder(self.image_shape, self.decoder_sizes, self.dtype)

    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. With `keys`, in training, it sees a sample of the parts."""
        found = self._parts(images, keys)
        poses, scores, given = routed = self.routed(found, self._prior if keys is None else None)
        if wants_places(self):
            where, spread = found.frames[..., :2], self.part_pixels / 11
            self.sow("places", "all", Places(of_the_best(given, routed), where, spread))
        if keys is not None:
            self._note_slope(images)
        scores += _NOTHING
        shown = scores.argmax(-1) if targets is None else targets
        present = None if keys is None else multi_hot(shown, scores.shape) > 0
        upright = self.usual(poses[..., -5:], present)
        # A step of the perturbation figure then moves the drawing by an eighth of its side.
        poses = poses.at[..., -5:-3].divide(self._half_side)
        drawn = self.decode(poses, shown) if self.reconstruction else None
        return Classification(scores, None, poses, given, drawn, found.pooled(), upright)

    def decode(self, poses: Array, targets: Array | None = None) -> Array:
        """Draws the targets' capsules of `[..., J, E]`, each at its pose."""
        if targets is None:
            raise ValueError("These poses do not say which class is present. Pass `targets`.")
        if jnp.shape(targets) != poses.shape[:-2]:
            raise CapsjaxError(
                "The equivariant model draws one object at a time, and these images have several "
                "labels. Pass --noreconstruction."
            )
        return self.decoder(poses.at[..., -5:-3].multiply(self._half_side), targets)

    def objects(self, images: Array, count: int) -> tuple[Array, Array, Array]:
        """The classes `[N, count]`, scores and frames of the best supported objects in scenes."""
        seen = self._parts(images, None, _FAINTEST_EDGE * self.slope.value)
        labels, scores, found = self.routed.objects(seen, count, self._prior)
        each = jnp.broadcast_to(found[:, :, None], (*labels.shape, self.classes, 5))
        upright = self.usual(each)
        return labels, scores, jnp.take_along_axis(upright, labels[..., None, None], 2)[:, :, 0]

    def _note_slope(self, images: Array) -> None:
        """A scene may be empty, so its own slopes cannot say what is an edge and what is noise."""
        now = jax.vmap(lambda image: parts.mean_slope(image, self.part_pixels))(images).mean()
        now = lax.pmean(now, self.axis_name) if self.axis_name else now
        self.slope.value += 0.05 * (now - self.slope.value)

    def _prior(self, votes: Array) -> Array:
        if self.max_turn == 180:
            return jnp.ones(())
        is_likely = self.usual(votes)[..., 2] > math.cos(math.radians(self.max_turn))
        return jnp.where(is_likely, 1, _WEIGHT_IF_TURNED_TOO_FAR)

    @property
    def _half_side(self) -> float:
        return max(self.image_shape[:2]) / 2


@register_model(
    "equivariant_cnn",
    dataclasses.replace(_SPEC, overrides={}, fit=lambda *_: _SCHEDULE, has_capsules=False),
)
class PooledParts(_Parts):
    """The twin of `EquivariantCapsNet`: the mean of the same parts' features, and class logits.

    It too is blind to how an image is turned, but it knows nothing of where its parts are.
    """

    multi_label: bool = False

    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. With `keys`, in training, it sees a sample of the parts."""
        return self._head(self._parts(images, keys).pooled())

    @nn.compact
    def _head(self, features: Array) -> Classification:
        return dense_head(features, self.classes, self.dtype, self.multi_label)
