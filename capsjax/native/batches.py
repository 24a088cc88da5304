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
    spec = next(filter(any, specs), (None,) * axes)
    order = sorted(range(axes), key=lambda axis: not spec[axis])  # so that no shard must move

    def placed(array: Array, shape: tuple[int, ...], *spec: Any) -> Array:
        if mesh is None:
            return array.reshape(shape)
        sharding = jax.NamedSharding(mesh, jax.P(*spec))
        return jax.sharding.reshard(lax.reshape(array, shape, out_sharding=sharding), sharding)

    names = tuple(jax.tree.leaves(spec)) or None
    pairs = (
        (jnp.moveaxis(x, order, range(axes)) if has else x, has)
        for x, has in zip(arrays, split.arguments, strict=True)
    )
    results = function(
        *(placed(x, flat_shape(x, axes), names) if has else placed(x, x.shape) for x, has in pairs)
    )

    def unflattened(array: Array) -> Array:
        shape = (*(batch[k] for k in order), *array.shape[1:])
        return jnp.moveaxis(placed(array, shape, *(spec[k] for k in order)), range(axes), order)

    return [unflattened(x) if has else x for x, has in zip(results, split.results, strict=True)]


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
    automatic = (jax.sharding.AxisType.Auto,) * 2
    unnamed = AbstractMesh((parts, devices // parts), ("examples", "others"), automatic)
    meshes = [jax.sharding.get_abstract_mesh(), *(x.sharding.mesh for x in types), unnamed]
    mesh = next(x for x in meshes if not x.empty)
    names = []
    for name, size in mesh.shape.items():
        if size > 1 and examples % size == 0:
            examples //= size
            names.append(name)
    return _on_shards(function, split, mesh, names, mesh.axis_names) if names else None


def under_vmap(
    function: Flat,
    split: Split,
    arrays: Sequence[Array],
    axes: Sequence[int | None],
    as_operation: Callable[[Flat, Split], Flat],
) -> tuple[list[Array], int]:
    """The results and their mapped axis. That joins the batch if it can, or else is a loop."""
    mapped = {
        k: jnp.moveaxis(arrays[k], axis, 0) for k, axis in enumerate(axes) if axis is not None
    }
    size, is_shared = len(next(iter(mapped.values()))), not all(split.arguments[k] for k in mapped)
    arrays = [mapped.get(*each) for each in enumerate(arrays)]
    if all(split.results) and not is_shared:
        arrays = [
            jnp.broadcast_to(x, (size, *x.shape)) if has and k not in mapped else x
            for k, (x, has) in enumerate(zip(arrays, split.arguments, strict=True))
        ]
        # The sharded axis must go first, and an automatic mesh does not say which that is.
        may_be_sharded = split.arguments.index(True) in mapped and size % jax.device_count() == 0
        axis = int(not may_be_sharded)
        pairs = zip(arrays, split.arguments, strict=True)
        arrays = [jnp.moveaxis(x, 0, axis) if has else x for x, has in pairs]
        return on_batch_axes(function, split, 2, arrays), axis

    def loop(*arrays: Array) -> list[Array]:
        def one(own: dict[int, Array]) -> list[Array]:
            return on_batch_axes(function, split, 1, [own.get(*x) for x in enumerate(arrays)])

        return lax.map(one, {k: arrays[k] for k in mapped})

    is_sharded = any(jax.typeof(x).sharding.spec[0] for x in mapped.values())
    if not is_sharded and (is_shared or split.arguments.index(True) not in mapped):
        return loop(*arrays), 0
    # The devices divide the loop, as they would a batch.
    steps = Split([k in mapped for k in range(len(arrays))], [True] * len(split.results))
    return on_batch_axes(as_operation(loop, steps), steps, 1, arrays), 0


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
