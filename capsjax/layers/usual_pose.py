"""Tells a pose from the way that its class usually lay in training."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax import frames

_MOMENTUM = 0.99
_ANGLES = np.arange(0, 360, 0.5, dtype=np.float32)
# Angles within about ten degrees of each other add up to one peak.
_CONCENTRATION = 30.0


class UsualPose(nn.Module):
    """Makes the usual pose of each class the image's own: upright, in the middle and of size 1.

    Without pose labels, the frame that a class's votes agree on is any that moves with the object.
    This keeps running averages of where the image lies in that frame. For the angle it takes the
    commonest, as the mean of a class that looks the same upside down is no angle at all.

    Attributes:
        axis_name: of the devices that the batch is spread over.
    """

    axis_name: str | None = None

    @nn.compact
    def __call__(self, found: Array, present: Array | None = None) -> Array:
        """Corrects `[..., J, 5]`. In training, `present` `[N, J]` says which to learn from."""
        classes = found.shape[-2]
        # The sums of x, y, log size and 1, and then the density of the angles.
        sums = self.variable(
            "batch_stats", "sums", jnp.zeros, (classes, 4 + len(_ANGLES)), jnp.float32
        )
        if present is not None and not self.is_initializing():
            x, y, cos, sin, size = jnp.unstack(frames.inverse(lax.stop_gradient(found)), axis=-1)
            turns = np.radians(_ANGLES)[None, None]
            nearness = cos[..., None] * np.cos(turns) + sin[..., None] * np.sin(turns) - 1
            each = [
                jnp.stack([x, y, size, jnp.ones_like(x)], -1),
                jnp.exp(_CONCENTRATION * nearness),
            ]
            new = (present[..., None] * jnp.concatenate(each, -1)).sum(0)
            new = lax.psum(new, self.axis_name) if self.axis_name else new
            sums.value = _MOMENTUM * sums.value + new
        x, y, size = (sums.value[:, :3] / (sums.value[:, 3:4] + 1e-30)).T
        usual = frames.frame(
            x, y, jnp.asarray(_ANGLES)[sums.value[:, 4:].argmax(-1)], jnp.exp(size)
        )
        return frames.compose(found, jnp.expand_dims(usual, range(found.ndim - 2)))
