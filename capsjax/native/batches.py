"""How an operation on a batch of examples is spread over further axes and over devices."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh

Flat = Callable[..., Sequence[Array]]


class Split(NamedTuple):
    """Which of an operation's arrays have the examples as their first axis, as pytree prefixes.

    The examples share any other argument, and any other result is a sum over them.
    """

    arguments: Any
    results: Any

    def first(self, arrays: Sequence[Any]) -> Any:
        """The first of the flat arguments that has examples."""
        return arrays[self.arguments.index(True)]


def on_batch_axes(function: Flat, split: Split, axes: int, arrays: Sequence[Array]) -> list[Array]:
    """`function` of one batch axis, on arrays that have any number, which a mesh may shard."""
    batch, shardings = split.first(arrays).shape[:axes], [jax.typeof(x).sharding for x in arrays]
    mesh = next((x.mesh for x in shardings if x.mesh.explicit_axes), None)
    specs = [x.spec[:axes] for x, has in zip(shardings, split.arguments, strict=True) if has]
    spec = next(filter(any, specs), ())

    def placed(array: Array, shape: tuple[int, ...], *spec: Any) -> Array:
        if mesh is None:
            return array.reshape(shape)
        sharding = jax.NamedSharding(mesh, jax.P(*spec))
        return jax.sharding.reshard(lax.reshape(array, shape, out_sharding=sharding), sharding)

    names = tuple(jax.tree.leaves(spec)) or None
    pairs = zip(arrays, split.arguments, strict=True)
    results = function(
        *(placed(x, flat_shape(x, axes), names) if has else placed(x, x.shape) for x, has in pairs)
    )
    pairs = zip(results, split.results, strict=True)
    return [placed(x, (*batch, *x.shape[1:]), *spec) if has else x for x, has in pairs]


def flat_shape(array: Array, axes: int) -> tuple[int, ...]:
    """The shape with its first `axes` made one."""
    return (math.prod(array.shape[:axes]), *array.shape[axes:])


def over_devices(function: Flat, split: Split, devices: int, types: Sequence[Any]) -> Flat | None:
    """`function` with its batch divided among the devices of a `jit`, if it can be divided."""
    examples, sharding = split.first(types).shape[0], split.first(types).sharding
    if sharding.mesh.explicit_axes:
        names = jax.tree.leaves(sharding.spec[0])
        return _on_shards(function, split, sharding.mesh, names, sharding.mesh.explicit_axes)
    parts = math.gcd(examples, devices)
    unnamed = AbstractMesh((parts, devices // parts), ("examples", "others"))
    meshes = [jax.sharding.get_abstract_mesh(), *(x.sharding.mesh for x in types), unnamed]
    mesh = next(x for x in meshes if not x.empty)
    names = []
    for name, size in mesh.shape.items():
        if size > 1 and examples % size == 0:
            examples //= size
            names.append(name)
    return _on_shards(function, split, mesh, names, mesh.axis_names) if names else None


def under_vmap(
    function: Flat, split: Split, arrays: Sequence[Array], axes: Sequence[int | None]
) -> list[Array] | None:
    """The results with the mapped axis first. It joins the batch if it can, or else is a loop."""
    mapped = {
        k: jnp.moveaxis(arrays[k], axis, 0) for k, axis in enumerate(axes) if axis is not None
    }
    some = next(iter(mapped.values()))
    if not len(some):
        return None
    if all(split.results) and all(split.arguments[k] for k in mapped):
        for k, array in enumerate(arrays):
            if split.arguments[k] and k not in mapped:
                mapped[k] = jnp.broadcast_to(array, (len(some), *array.shape))
        return on_batch_axes(function, split, 2, [mapped.get(*x) for x in enumerate(arrays)])
    if any(jax.typeof(x).sharding.spec[0] for x in mapped.values()):
        return None

    def one(own: dict[int, Array]) -> list[Array]:
        return on_batch_axes(function, split, 1, [own.get(*x) for x in enumerate(arrays)])

    return lax.map(one, mapped)


def _on_shards(
    function: Flat, split: Split, mesh: AbstractMesh, names: list[str], manual: Sequence[str]
) -> Callable[..., list[Array]]:
    def local(*arrays: Array) -> list[Array]:
        pairs = zip(function(*arrays), split.results, strict=True)
        return [x if has else lax.psum(x, tuple(names)) for x, has in pairs]

    inward, outward = (
        [jax.P(tuple(names)) if has and names else jax.P() for has in each] for each in split
    )
    return jax.shard_map(
        local, mesh=mesh, in_specs=tuple(inward), out_specs=outward, axis_names=set(manual)
    )
