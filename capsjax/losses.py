"""Losses for capsule networks. Each returns one value per example."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from capsjax.precision import float_types


def margin_loss(
    lengths: ArrayLike,
    targets: ArrayLike,
    *,
    m_plus: float = 0.9,
    m_minus: float = 0.1,
    down_weight: float = 0.5,
) -> Array:
    """Asks for long capsules for the classes present, and short ones for the rest.

        Σ_j T_j max(0, m⁺ − |v_j|)² + λ (1 − T_j) max(0, |v_j| − m⁻)²

    Equation 4 of Sabour, Frosst and Hinton (2017).

    Args:
        lengths: `[..., J]`, the lengths of the class capsules.
        targets: labels `[...]` or multi-hot `[..., J]`, told apart by rank.
        m_plus: the length above which a present class costs nothing.
        m_minus: the length below which an absent class costs nothing.
        down_weight: λ, the weight of the absent classes.

    Returns:
        The losses, `[...]`.

    >>> print(f"{margin_loss(jnp.array([0.5, 0.3, 0.05]), 0):.2f}")
    0.18
    """
    lengths = jnp.asarray(lengths)
    result, wide = float_types(lengths)
    lengths = lengths.astype(wide)
    present = multi_hot(targets, lengths.shape).astype(wide)
    too_short = jnp.square(jax.nn.relu(m_plus - lengths))
    too_long = jnp.square(jax.nn.relu(lengths - m_minus))
    return jnp.sum(present * too_short + down_weight * (1 - present) * too_long, -1).astype(result)


def logistic_loss(lengths: ArrayLike, targets: ArrayLike, *, down_weight: float = 1.0) -> Array:
    """Takes each length as the chance that its class is present.

        −Σ_j T_j log |v_j| + λ (1 − T_j) log (1 − |v_j|)

    Unlike the margin loss, it still pulls on a capsule whose squash has all but silenced it. The
    arguments are those of `margin_loss`.

    >>> print(f"{logistic_loss(jnp.array([0.5, 0.0]), 0):.3f}")
    0.693
    """
    lengths = jnp.asarray(lengths)
    result, wide = float_types(lengths)
    lengths = jnp.maximum(lengths.astype(wide), 0)
    present = multi_hot(targets, lengths.shape).astype(wide)
    missed, imagined = jnp.log(lengths + 1e-12), jnp.log(jnp.maximum(1 - lengths, 1e-7))
    return -jnp.sum(present * missed + down_weight * (1 - present) * imagined, -1).astype(result)


def spread_loss(activations: ArrayLike, targets: ArrayLike, *, margin: ArrayLike = 0.9) -> Array:
    """Asks each class that is present to beat each absent one by `margin`.

        Σ_{j≠t} max(0, m − (a_t − a_j))²

    From Hinton, Sabour and Frosst (2018). Raising the margin from 0.2 as training goes on keeps
    capsules from dying early. `activations` and `targets` are as for `margin_loss`.

    >>> print(f"{spread_loss(jnp.array([0.5, 0.4, 0.1]), 0, margin=0.3):.2f}")
    0.04
    """
    activations = jnp.asarray(activations)
    result, wide = float_types(activations)
    activations = activations.astype(wide)
    present = multi_hot(targets, activations.shape).astype(wide)
    leads = activations[..., :, None] - activations[..., None, :]
    rivals = present[..., :, None] * (1 - present[..., None, :])
    return jnp.sum(rivals * jnp.square(jax.nn.relu(margin - leads)), (-2, -1)).astype(result)


def reconstruction_loss(
    reconstructions: ArrayLike,
    images: ArrayLike,
    *,
    axis: int | Sequence[int] = (-3, -2, -1),
) -> Array:
    """The squared error, summed over `axis`: by default an image's rows, columns and channels.

    Sabour, Frosst and Hinton (2017) weigh it by 0.0005 against the margin loss.

    >>> reconstruction_loss(jnp.full((1, 28, 28, 1), 0.5), jnp.zeros((1, 28, 28, 1))).tolist()
    [196.0]
    """
    reconstructions, images = jnp.asarray(reconstructions), jnp.asarray(images)
    if reconstructions.shape != images.shape:
        raise ValueError(
            f"Reconstructions {reconstructions.shape} and images {images.shape} differ in shape."
        )
    axes = (axis,) if isinstance(axis, int) else tuple(axis)
    if not all(-images.ndim <= each < images.ndim for each in axes):
        raise ValueError(f"Images of shape {images.shape} lack the axes {axes}; set `axis`.")
    result, wide = float_types(reconstructions, images)
    errors = reconstructions.astype(wide) - images.astype(wide)
    return jnp.sum(jnp.square(errors), axes).astype(result)


def multi_hot(targets: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Turns labels `[...]` into rows of `shape`, `[..., J]`. Rows pass through unchanged.

    A label outside `0` to `J − 1` is refused. Under `jit` it cannot be, and stands for no class.
    """
    targets = jnp.asarray(targets)
    if not shape:
        raise ValueError("Expected one score a class, [..., J], but got a scalar, of shape ().")
    if targets.shape == shape:
        return targets
    if targets.shape == shape[:-1]:
        if not isinstance(targets, jax.core.Tracer):
            _check_labels(np.asarray(targets), shape[-1])
        return jax.nn.one_hot(targets.astype(jnp.int32), shape[-1])
    raise ValueError(
        f"For scores of shape {shape}, targets must be labels {shape[:-1]} or multi-hot {shape}, "
        f"but got {targets.shape}."
    )


def _check_labels(labels: np.ndarray, classes: int) -> None:
    if (wrong := labels[(labels < 0) | (labels >= classes) | (labels % 1 != 0)]).size:
        raise ValueError(
            f"Labels must be whole numbers from 0 to {classes - 1}, but one is {wrong[0]}."
        )
