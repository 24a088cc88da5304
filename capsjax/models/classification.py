"""What a model in `MODELS` takes and returns, and what more it may offer.

A model is a Flax module that is called as `model(images, targets=None, *, keys=None)`. `targets`
choose the capsule to reconstruct. `keys`, one for each example, are given in training only, so they
also switch on dropout and batch statistics.
"""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.routing import Routed

_SHARPNESS = 16


@flax.struct.dataclass
class Classification:
    """A classifier's outputs. It leaves out those that it does not have.

    Attributes:
        scores: `[..., J]`, between 0 and 1. For capsules, their activations.
        logits: `[..., J]`, if the model is trained by cross-entropy and not by a margin.
        poses: `[..., J, E]`, the class capsules.
        couplings: `[..., I, J]`, of the last routed layer.
        reconstructions: `[..., H, W, C]`.
        features: `[N, D]`, by which to tell how familiar an input is. By default the poses serve.
        frames: `[N, J, 5]`, where each class's object is, as in `capsjax.frames`.
        values: `[N, J]`, what a regression is to read, if not the poses.
    """

    scores: Array
    logits: Array | None = None
    poses: Array | None = None
    couplings: Array | None = None
    reconstructions: Array | None = None
    features: Array | None = None
    frames: Array | None = None
    values: Array | None = None


def classified(
    routed: Routed,
    targets: Array | None = None,
    decode: Callable[[Array, Array], Array] | None = None,
) -> Classification:
    """Class capsules as a classifier's outputs, with the targets' or else the most active drawn."""
    shown = routed.activations.argmax(-1) if targets is None else targets
    drawn = decode(routed.poses, shown) if decode else None
    return Classification(routed.activations, None, routed.poses, routed.couplings, drawn)


def classified_with_logits(routed: Routed) -> Classification:
    """Class capsules as the outputs of a classifier that learns by cross-entropy."""
    scores = routed.activations
    return Classification(scores, from_lengths(scores), routed.poses, routed.couplings)


def dense_head(
    features: Array, classes: int, dtype: Dtype | None, multi_label: bool = False
) -> Classification:
    """A baseline's last layer. Its scores are a softmax, or sigmoids if `multi_label`."""
    logits = nn.Dense(classes, dtype=dtype, name="logits")(features)
    scores = nn.sigmoid(logits) if multi_label else nn.softmax(logits)
    return Classification(scores, logits, features=features)


@runtime_checkable
class Decodes(Protocol):
    """A model that can draw its input from its capsules, unless its `reconstruction` is false."""

    def decode(self, poses: Array, targets: Array) -> Array:
        """Draws the targets' capsule of `[..., J, E]`."""


@runtime_checkable
class Routes(Protocol):
    """A model whose routing the probes can trace.

    It calls its last routed layer `routed`, and sows that layer's input activations
    `[N, rows, columns, types]` as `inputs`.
    """

    routing_iters: int


@runtime_checkable
class Normalises(Protocol):
    """A model with batch statistics, which it takes over the devices called `axis_name`."""

    axis_name: str | None


def has_decoder(model: nn.Module) -> bool:
    """Whether the model can draw its input from its capsules."""
    return isinstance(model, Decodes) and getattr(model, "reconstruction", True)


def across_devices(model: nn.Module, axis_name: str) -> nn.Module:
    """The model, with any batch statistics taken over the global batch."""
    return model.clone(axis_name=axis_name) if isinstance(model, Normalises) else model


def from_lengths(lengths: Array) -> Array:
    """Logits for capsules that learn by cross-entropy. A length of a half is an even chance."""
    return _SHARPNESS * (lengths - 0.5)


def dropped(keys: Array | None, features: Array, rate: float, salt: int | None = 0) -> Array:
    """Dropout by each example's own key, and so the same on any number of devices.

    Layers that share the keys each need a `salt` of their own.
    """
    if keys is None or not rate:
        return features

    def kept(key: Array) -> Array:
        key = key if salt is None else jax.random.fold_in(key, salt)
        return jax.random.bernoulli(key, 1 - rate, features.shape[1:])

    return jnp.where(jax.vmap(kept)(keys), features / (1 - rate), 0)
