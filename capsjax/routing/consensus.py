"""Routing between capsules whose poses are frames in the image, as in `capsjax.frames`."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.frames import normalised
from capsjax.routing.votes import Routed

# Votes that differ by this much in angle (as a chord) or in log size are one deviation apart.
_TURN_TOLERANCE, _SIZE_TOLERANCE = 0.8, 0.4
_STARTS = 16
# Two objects have at least this many tolerances between their centres.
_ROOM = 2.5


def consensus_routing(
    votes: Array, strengths: Array, iterations: int = 3, *, tolerance: float, temperature: float = 1
) -> Routed:
    """Finds for each output the frame on which most of its votes agree.

        c_ij = exp(−d(û_ij, v_j)² / 2T);   v_j = Σ_i c_ij a_ij û_ij / Σ_i c_ij a_ij
        m_j = Σ_i c_ij a_ij;   activation_j = m_j² / (1 + m_j²)

    `d` is the distance in place, angle and size, so moving or turning all the votes does the same
    to the outputs, and leaves their activations as they were. This is a mean shift. It starts from
    whichever of the 16 strongest votes has the most support, as the mean of two objects is neither.
    Up to 16 votes start from their mean, as in training one of so few would agree with itself and
    teach nothing. The frames carry no gradient into the couplings, as `m` is near its peak there.

    Args:
        votes: `[..., I, J, 5]`, the frame of each output as each input has it.
        strengths: `a`, `[..., I, J]`, how much each vote counts.
        iterations: with 1 there is no routing: each frame is the mean of all its votes.
        tolerance: the distance in pixels that counts as one deviation.
        temperature: `T`. Below 1, votes must agree more closely.

    Returns:
        The frames `[..., J, 5]`, their activations, and the couplings `c`.

    Two votes agree, and the third is ignored:

    >>> from capsjax.frames import frame
    >>> votes = frame(x=jnp.array([[1.0], [3.0], [30.0]]))
    >>> round(float(consensus_routing(votes, jnp.ones((3, 1)), tolerance=4).poses[0, 0]), 1)
    2.0
    """
    if votes.ndim < 3 or votes.shape != (*strengths.shape, 5):
        raise ValueError(
            f"Expected votes [..., I, J, 5] and strengths [..., I, J], but got {votes.shape} and "
            f"{strengths.shape}."
        )
    if iterations < 1:
        raise ValueError(f"Routing needs at least 1 iteration, but got {iterations}.")
    widths = np.array([tolerance, tolerance, _TURN_TOLERANCE, _TURN_TOLERANCE, _SIZE_TOLERANCE])
    # The inputs go last, as they are the one axis that is long enough to vectorise.
    votes, strengths = jnp.moveaxis(votes, -3, -1), strengths.swapaxes(-1, -2)

    def couplings_to(frames: Array) -> Array:
        """`[..., J, S, I]` for `[..., J, S, 5]`."""
        gaps = (
            (votes[..., None, k, :] - frames[..., k, None]) / x
            for k, x in enumerate(widths.tolist())
        )
        return jnp.exp(sum(gap**2 for gap in gaps) / (-2 * temperature))

    def coupled(frames: Array) -> Array:
        return couplings_to(lax.stop_gradient(frames)[..., None, :])[..., 0, :]

    def mean(weights: Array) -> Array:
        total = weights.sum(-1, keepdims=True) + 1e-12
        return normalised((votes * weights[..., None, :]).sum(-1) / total)

    if iterations == 1 or votes.shape[-1] <= _STARTS:
        frames = mean(strengths)
    else:
        strongest = lax.top_k(strengths, _STARTS)[1][..., None, :]
        starts = jnp.take_along_axis(votes, strongest, -1).swapaxes(-1, -2)
        support = (couplings_to(starts) * strengths[..., None, :]).sum(-1)
        frames = jnp.take_along_axis(starts, support.argmax(-1)[..., None, None], -2)[..., 0, :]
    frames = lax.fori_loop(1, iterations, lambda _, x: mean(strengths * coupled(x)), frames)
    couplings = coupled(frames)
    squared = (couplings * strengths).sum(-1) ** 2
    return Routed(frames, squared / (1 + squared), couplings.swapaxes(-1, -2))


def separate_objects(
    votes: Array, strengths: Array, count: int, iterations: int = 3, **options: float
) -> tuple[Array, Array, Array]:
    """The `count` best supported objects in a scene, by routing and explaining away in turn.

    Each round takes the most active output of `consensus_routing`, which gets the other arguments.
    It then silences every vote for an object at that place, of whichever class.

    Returns:
        The objects' classes `[..., count]`, their activations, and their frames `[..., count, 5]`.
    """

    def take_one(left: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
        frames, activations, _couplings = consensus_routing(votes, left, iterations, **options)
        best = activations.argmax(-1)
        found = jnp.take_along_axis(frames, best[..., None, None], -2)
        gaps = ((votes[..., :2] - found[..., None, :, :2]) ** 2).sum(-1)
        is_elsewhere = gaps > (_ROOM * options["tolerance"]) ** 2
        return left * is_elsewhere, (best, activations.max(-1), found[..., 0, :])

    labels, activations, frames = lax.scan(take_one, strengths, length=count)[1]
    return (
        jnp.moveaxis(labels, 0, -1),
        jnp.moveaxis(activations, 0, -1),
        jnp.moveaxis(frames, 0, -2),
    )
