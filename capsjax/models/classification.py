"""What every classifier returns.

A classifier is a Flax module that is called as `model(images, targets=None, *, keys=None)`.
`targets` choose the capsule to reconstruct. `keys`, one for each example, are given in training
only, so they also switch on dropout and batch statistics.

The probes trace the routing of a model that has a `routing_iters` attribute, calls its last routed
layer `routed`, and sows that layer's input activations `[N, rows, columns, types]` as `inputs`.
"""

from collections.abc import Callable

import flax.struct
from jax import Array

from capsjax.routing import Routed


@flax.struct.dataclass
class Classification:
    """A classifier's outputs. It leaves out those that it does not have.

    Attributes:
        scores: `[..., J]`, between 0 and 1. For capsules, their activations.
        logits: `[..., J]`, if the model is trained by cross-entropy and not by a margin.
        poses: `[..., J, E]`, the class capsules.
        couplings: `[..., I, J]`, of the last routed layer.
        reconstructions: `[..., H, W, C]`.
    """

    scores: Array
    logits: Array | None = None
    poses: Array | None = None
    couplings: Array | None = None
    reconstructions: Array | None = None


def classified(
    routed: Routed,
    targets: Array | None = None,
    decode: Callable[[Array, Array], Array] | None = None,
) -> Classification:
    """Class capsules as a classifier's outputs, with the targets' or else the most active drawn."""
    shown = routed.activations.argmax(-1) if targets is None else targets
    drawn = decode(routed.poses, shown) if decode else None
    return Classification(routed.activations, None, routed.poses, routed.couplings, drawn)
