"""The length of a capsule, and the non-linearities that keep it in bounds."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax import native
from capsjax.precision import float_types
from capsjax.varying import is_explicitly_sharded

# With fewer numbers than this, a native call costs more than it saves.
_FEWEST_NATIVE = 4096


def length(x: ArrayLike, axis: int = -1) -> Array:
    """The Euclidean norm along `axis`, with a zero gradient at zero.

    >>> length(jnp.array([[3.0, 4.0], [0.0, 0.0]])).tolist()
    [5.0, 0.0]
    """
    x = _vectors(x, axis)
    result, wide = float_types(x)
    return _safe_norm(x.astype(wide), axis).squeeze(axis).astype(result)


def squash(x: ArrayLike, axis: int = -1) -> Array:
    """Shrinks vectors along `axis` to a length below one, and keeps their direction.

        squash(x) = |x|² / (1 + |x|²) · x / |x|

    Equation 1 of Sabour, Frosst and Hinton (2017), with no epsilon: short vectors are exact, and
    zero maps to zero with a zero Jacobian.

    >>> [f"{x:.3f}" for x in squash(jnp.array([3.0, 4.0]))]
    ['0.577', '0.769']
    """
    x = _vectors(x, axis)
    result, wide = float_types(x)
    is_large = not jax.export.is_symbolic_dim(x.size) and x.size >= _FEWEST_NATIVE
    is_native = is_large and axis in (-1, x.ndim - 1) and native.applies(wide, x)
    is_native = is_native and not is_explicitly_sharded(x)
    x = x.astype(wide)
    return (_squash_natively(x) if is_native else _squash(x, axis)).astype(result)


def exponential_squash(x: ArrayLike, axis: int = -1) -> Array:
    """The squash of Efficient-CapsNet, which leaves short vectors as they are.

        (1 − e^−|x|) · x / |x|

    >>> f"{length(exponential_squash(jnp.array([0.6, 0.8]))):.3f}"
    '0.632'
    """
    x = _vectors(x, axis)
    result, wide = float_types(x)
    x = x.astype(wide)
    norm = _safe_norm(x, axis)
    is_short = norm < 1e-4
    safe = jnp.where(is_short, 1, norm)
    return (x * jnp.where(is_short, 1 - norm / 2, -jnp.expm1(-safe) / safe)).astype(result)


def layer_norm(x: ArrayLike, axis: int = -1, epsilon: float = 1e-5) -> Array:
    """Gives the entries of each vector zero mean and unit variance."""
    x = _vectors(x, axis)
    result, wide = float_types(x)
    centred = x.astype(wide) - x.mean(axis, wide, keepdims=True)
    variance = jnp.square(centred).mean(axis, keepdims=True)
    return (centred * lax.rsqrt(variance + epsilon)).astype(result)


def _squash(x: Array, axis: int = -1) -> Array:
    norm = _safe_norm(x, axis)
    # norm / (1 + norm²), divided through by a constant so that the square cannot overflow.
    shrink = lax.stop_gradient(1 / jnp.maximum(norm, 1))
    return x * (norm * shrink / (shrink + norm * shrink * norm))


@jax.jit
def _squash_natively(x: Array) -> Array:
    def call(kernel: str, *arrays: Array) -> Array:
        flat = [array.reshape(-1, x.shape[-1]) for array in arrays]
        return native.call(kernel, [flat[0].shape], *flat)[0].reshape(x.shape)

    def backward(arguments: tuple, _: Array, d_squashed: Array, wanted: tuple) -> tuple:
        return (call("squash_backward", *arguments, d_squashed),)

    return native.operation(functools.partial(call, "squash"), _squash, backward)(x)


def _vectors(x: ArrayLike, axis: int) -> Array:
    x = jnp.asarray(x)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"An array of shape {x.shape} has no axis {axis} to hold the vectors.")
    return x


def _safe_norm(x: Array, axis: int) -> Array:
    largest = lax.stop_gradient(jnp.max(jnp.abs(x), axis, keepdims=True))
    is_zero = largest == 0
    scale = jnp.where(is_zero, 1, largest)
    squares = jnp.sum(jnp.square(x / scale), axis, keepdims=True)
    # The inner `where` keeps the root's infinite slope at zero out of the gradient.
    return largest * jnp.sqrt(jnp.where(is_zero, 1, squares))
