"""Feature maps whose last steps are left to whatever reads them, so that a CPU makes no pass."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from capsjax import native
from capsjax.precision import float_types


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Deferred:
    """Stands for `relu(values · factor + offset)`, as a batch norm and its ReLU leave their maps.

    Attributes:
        values: `[..., C]`.
        affine: the factors and the offsets, `[2, C]`, if there are any.
        rectify: whether there is a ReLU.
    """

    values: Array
    affine: Array | None = None
    rectify: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def split(self) -> Any:
        """Which of its arrays have the examples, for a `native.Split`."""
        return Deferred(True, False, self.rectify)  # type: ignore[arg-type]

    def array(self, skip: Array | None = None) -> Array:
        """The maps themselves. Any `skip` is added before the ReLU."""
        return _activated(self, skip)

    def max_pooled(self, side: int, stride: int, padding: int = 0) -> Array:
        """The largest value in each square window of `[N, H, W, C]`."""
        return _max_pooled(self, side, stride, padding)

    def in_jax(self, skip: Array | None = None) -> Array:
        """`array`, without the native kernels."""
        maps = self.values
        if self.affine is not None:
            factor, offset = (jnp.broadcast_to(row, maps.shape) for row in self.affine)
            maps = (maps * factor + offset).astype(maps.dtype)
        maps = maps if skip is None else maps + skip
        return jax.nn.relu(maps) if self.rectify else maps

    def gradient(self, d_values: Array, d_affine: Array) -> "Deferred":
        """Cotangents in the form of these maps."""
        affine = None if self.affine is None else d_affine
        return Deferred(d_values.reshape(self.shape), affine, self.rectify)


def deferred(maps: Any) -> Deferred:
    """Maps of either kind as `Deferred`."""
    return maps if isinstance(maps, Deferred) else Deferred(jnp.asarray(maps))


def channel_sums(maps: Array) -> Array:
    """The sum of each channel, and that of its squares, `[2, C]`."""
    wide, axes = maps.astype(float_types(maps)[1]), range(maps.ndim - 1)
    return jnp.stack([wide.sum(axes), jnp.square(wide).sum(axes)])


@jax.jit
def moments(maps: Array) -> Array:
    """Each channel's mean, and its mean square, `[2, C]`. A CPU makes one pass."""
    wide, channels = float_types(maps)[1], maps.shape[-1]

    def forward(maps: Array) -> Array:
        return native.call("channel_sums", [(2, channels)], _flat(maps))[0]

    def backward(arguments: tuple, _: Array, d_sums: Array, wanted: Any) -> tuple:
        return (Deferred(arguments[0], jnp.stack([2 * d_sums[1], d_sums[0]])).in_jax(),)

    if not native.applies(wide, maps) or maps.ndim < 2:
        return channel_sums(maps) / math.prod(maps.shape[:-1])
    sums = native.operation(forward, channel_sums, backward, split=native.Split(True, False))
    return sums(maps.astype(wide)) / math.prod(maps.shape[:-1])


@jax.jit
def _activated(maps: Deferred, skip: Array | None) -> Array:
    if maps.affine is None:
        return maps.in_jax(skip)

    def forward(maps: Deferred, skip: Array | None) -> Array:
        arrays = _flat(maps.values), maps.affine, _flat(skip)
        (outputs,) = native.call("activate", [arrays[0].shape], *arrays, rectify=maps.rectify)
        return outputs.reshape(maps.shape)

    def backward(arguments: tuple, outputs: Array, d_outputs: Array, wanted: Any) -> tuple:
        (maps, skip), shape = arguments, _flat(outputs).shape
        d_values, d_affine, d_skip = native.call(
            "activate_backward",
            [shape, maps.affine.shape, None if skip is None else shape],
            *(_flat(maps.values), maps.affine, None if skip is None else _flat(outputs)),
            _flat(d_outputs),
            rectify=maps.rectify,
        )
        return maps.gradient(d_values, d_affine), None if skip is None else d_skip.reshape(
            maps.shape
        )

    return _in_float32(forward, Deferred.in_jax, backward, maps, skip)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _max_pooled(maps: Deferred, side: int, stride: int, padding: int) -> Array:
    _, *sides, channels = maps.shape
    shape = (*((size + 2 * padding - side) // stride + 1 for size in sides), channels)
    options: Any = {"side": side, "stride": stride, "padding": padding, "rectify": maps.rectify}

    def forward(maps: Deferred) -> Array:
        return native.call(
            "max_pool", [(len(maps.values), *shape)], maps.values, maps.affine, **options
        )[0]

    def backward(arguments: tuple, pooled: Array, d_pooled: Array, wanted: Any) -> tuple:
        shapes, (maps,) = [arguments[0].shape, (2, channels)], arguments
        arrays = maps.values, maps.affine, pooled, d_pooled
        return (maps.gradient(*native.call("max_pool_backward", shapes, *arrays, **options)),)

    def twin(maps: Deferred) -> Array:
        """By slices, as the gradient of `lax.reduce_window` is slow on a CPU."""
        margins = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        pooled = jnp.pad(maps.in_jax(), margins, constant_values=-jnp.inf)
        for axis in (2, 1):
            span = (shape[axis - 1] - 1) * stride + 1
            taps = (jax.lax.slice_in_dim(pooled, k, k + span, stride, axis) for k in range(side))
            pooled = functools.reduce(_first_largest, taps)
        return pooled

    return _in_float32(forward, twin, backward, maps)


def _first_largest(first: Array, second: Array) -> Array:
    """Of equals, the first takes all the gradient, as in the kernel."""
    return jnp.where((second > first) | jnp.isnan(second), second, first)


def _in_float32(forward: Any, twin: Any, backward: Any, maps: Deferred, *more: Any) -> Array:
    """A `native.operation` of maps of any type, where the kernels apply."""
    result, wide = float_types(maps.values, *more)
    if not native.applies(float_types(wide, maps.affine)[1], maps.values) or maps.values.ndim < 2:
        return twin(maps, *more)
    arguments = jax.tree.map(lambda x: x.astype(wide), (maps, *more))
    split = native.Split((maps.split, *[True] * len(more)), True)
    return native.operation(forward, twin, backward, split=split)(*arguments).astype(result)


def _flat(maps: Any) -> Any:
    return None if maps is None else maps.reshape(-1, maps.shape[-1])
