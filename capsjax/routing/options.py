"""Checks and helpers for the options that routing rules share."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from capsjax.precision import float_types
from capsjax.varying import varying_like

Activation = Callable[[Array], Array]
Softmax = Callable[[Array], Array]
"""From logits `[..., I, J]` to couplings, in place of the softmax over the last axis."""
T = TypeVar("T")


def checked_options(
    shape: tuple[int, ...],
    iterations: int,
    bias: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> tuple[Array | None, Array | None, Array | None]:
    """Returns `bias`, `prior` and `mask` as arrays, if they fit votes of this `shape`."""
    if isinstance(iterations, bool) or not isinstance(iterations, Integral):
        if given := getattr(iterations, "shape", ()):
            raise TypeError(
                f"`iterations` must be a Python int, but got an array {given}. "
                "To route poses and weights, pass them through `compute_votes` first."
            )
        raise TypeError(
            f"`iterations` must be a Python int, but got {iterations!r}. Under jit, make it static."
        )
    if iterations < 1:
        raise ValueError(f"`iterations` must be at least 1, but got {iterations}.")
    if len(shape) < 3:
        raise ValueError(f"Expected votes [..., I, J, E], but got {shape}.")
    if bias is not None:
        bias = jnp.asarray(bias)
        if bias.shape != shape[-2:]:
            raise ValueError(f"Expected a bias [J, E] = {shape[-2:]}, but got {bias.shape}.")
    if prior is not None:
        prior = broadcastable(prior, shape[:-1], "prior", "[..., I, J]")
    if mask is not None:
        mask = broadcastable(mask, shape[:-2], "mask", "[..., I]")
        mask = jnp.broadcast_to(mask, shape[:-2])
    return bias, prior, mask


def checked_gates(
    gates: ArrayLike | None, shape: tuple[int, ...], mask: Array | None
) -> Array | None:
    """`gates` as `[..., I]` for votes of this `shape`, and 0 for padding."""
    if gates is None:
        return None
    gates = broadcastable(gates, shape[:-2], "gate", "[..., I]")
    return without_padding(jnp.broadcast_to(gates.astype(float_types(gates)[1]), shape[:-2]), mask)


def gated(pairs: Array, gates: Array | None) -> Array:
    """`[..., I, J]`, with each input's row scaled by its gate."""
    return pairs if gates is None else pairs * gates[..., None].astype(pairs.dtype)


def averaging(
    power: float,
    shape: tuple[int, ...],
    mask: Array | None,
    output_mask: Array | None,
    gates: Array | None,
) -> Array:
    """`J / n^power` as `[..., 1, 1]`. `n ≥ 1` counts the unmasked inputs, or their gates."""
    counted = mask if gates is None else gates
    inputs = jnp.full(shape[:-3], shape[-3]) if counted is None else counted.sum(-1)
    outputs = shape[-2] if output_mask is None else output_mask.sum(-1)
    return (outputs / jnp.maximum(inputs, 1) ** float(power))[..., None, None]


def checked_temperature(temperature: ArrayLike) -> Array | None:
    """The temperature as a scalar array, or None for a plain 1, which then costs nothing."""
    if isinstance(temperature, Real):
        if not float(temperature) > 0:
            raise ValueError(f"`temperature` must be positive, but got {temperature}.")
        if float(temperature) == 1:
            return None
    temperature = jnp.asarray(temperature)
    if temperature.ndim:
        raise ValueError(f"`temperature` must be one number, but has shape {temperature.shape}.")
    return temperature


def tempered(logits: Array, temperature: Array | None) -> Array:
    """`logits / temperature`, where a logit of −∞ sends no NaN to the temperature's gradient."""
    if temperature is None:
        return logits
    is_closed = jnp.isneginf(logits)
    scaled = jnp.where(is_closed, 0, logits) / temperature.astype(logits.dtype)
    return jnp.where(is_closed, -jnp.inf, scaled)


def broadcastable(array: ArrayLike, shape: tuple[int, ...], name: str, axes: str) -> Array:
    """`array`, with as many axes as `shape`, if it broadcasts to it."""
    array = jnp.asarray(array)
    sizes = zip(reversed(array.shape), reversed(shape), strict=False)
    if array.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"Expected a {name} that broadcasts to {axes} = {shape}, but got {array.shape}."
        )
    return jnp.expand_dims(array, range(len(shape) - array.ndim))


def without_padding(array: Array, mask: Array | None) -> Array:
    """Zeroes the padded inputs of `[..., I, *rest]`, whatever they hold, NaN included."""
    if mask is None:
        return array
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, array.ndim)), array, 0)


def couple(logits: Array, leaky: bool = False, axis: int = -1) -> Array:
    """The softmax over outputs. If `leaky`, one more output with a zero logit takes its share."""
    if not leaky:
        return jax.nn.softmax(logits, axis)
    largest = jax.lax.stop_gradient(jnp.max(logits, axis, keepdims=True, initial=0))
    weights = jnp.exp(logits - largest)
    return weights / (weights.sum(axis, keepdims=True) + jnp.exp(-largest))


def couplings_of(
    logits: Array,
    prior: Array | None,
    mask: Array | None,
    softmax: Softmax | None,
    gates: Array | None = None,
) -> Array:
    """The couplings of `[..., I, J]`, under the checked options that most rules take."""
    if prior is not None:
        logits += without_padding(jnp.broadcast_to(prior, logits.shape), mask).astype(logits.dtype)
    return gated(without_padding((softmax or couple)(logits), mask), gates)


def iterate(iterations: int, step: Callable[[Array, T], T], first: T) -> T:
    """The state after `iterations`, given that after the first. `step` gets a count from 1."""
    leaves = jax.tree.leaves(first)
    first = jax.tree.map(lambda leaf: varying_like(leaf, *leaves), first)
    return jax.lax.fori_loop(1, iterations, step, first) if iterations > 1 else first
