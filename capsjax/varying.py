"""What JAX's types say about an array's devices."""

import jax
import jax.numpy as jnp
from jax import Array


def is_explicitly_sharded(*arrays: Array) -> bool:
    """Whether shardings are part of these arrays' types, which only the plain paths keep right."""
    return any(jax.typeof(array).sharding.mesh.explicit_axes for array in arrays)


def varying_like(array: Array, *others: Array | None) -> Array:
    """`array`, typed under `shard_map` as varying over every mesh axis that `others` vary over.

    Loop carries and custom gradients need that. The zeros that it adds are compiled away.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return array
    for other in others:
        if other is not None and not _varying_axes(other) <= _varying_axes(array):
            array = array + jnp.zeros_like(other, array.dtype, shape=())
    return array


def _varying_axes(array: Array) -> frozenset:
    return jax.typeof(array).manual_axis_type.varying
