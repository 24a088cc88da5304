"""Makes a native function as good a citizen of JAX as its twin, which does the same in JAX.

The native function and its gradient run wherever a program is compiled for their platform, and
with a `Split` also under `vmap` and on a sharded batch. The twin is for forward mode, higher
derivatives, `jax.export` and other platforms.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from capsjax.native import batches, library
from capsjax.native.batches import Flat, Split
from capsjax.varying import is_explicitly_sharded, varying_like

Shape = tuple[int, ...]


def applies(dtype: jnp.dtype, *arrays: Array) -> bool:
    """Whether the kernels can compute in `dtype` on these arrays."""
    for array in arrays:
        if any(map(jax.export.is_symbolic_dim, array.shape)) or not array.size:
            return False
    return dtype == jnp.float32 and library.status().instruction_set is not None


def call(
    kernel: str,
    results: Sequence[Shape | None],
    *arrays: Array | None,
    in_place: Mapping[int, int] | None = None,
    **options: int | Sequence[int],
) -> list[Array]:
    """Runs a C++ kernel. It belongs inside the `native` function of an `operation`.

    Args:
        kernel: its name in `kernels/kernels.cc`.
        results: the shapes of its outputs. None leaves an optional one out.
        arrays: its inputs. None leaves an optional one out.
        in_place: maps inputs to the outputs that may take their memory.
        options: whole numbers, or lists of them.
    """
    inputs = [jnp.zeros(0, jnp.float32) if array is None else array for array in arrays]
    shapes = [jax.ShapeDtypeStruct(shape or (0,), jnp.float32) for shape in results]
    run = jax.ffi.ffi_call(library.TARGET, shapes, input_output_aliases=dict(in_place or {}))
    attributes = {name: np.asarray(value, np.int64)[()] for name, value in options.items()}
    outputs = run(*_alike(inputs), kernel=kernel, **attributes)
    return [varying_like(output, *inputs) for output in outputs]


def total(parts: Array) -> Array:
    """Adds up a kernel's partial sums in order, which XLA's own reductions do not promise."""
    return functools.reduce(jnp.add, list(parts))


def operation(
    native: Callable[..., Any] | None,
    twin: Callable[..., Any],
    backward: Callable[[tuple, Any, Any, tuple], tuple] | None = None,
    *,
    split: Split | None = None,
    platform: str | None = "cpu",
) -> Callable[..., Any]:
    """A function of pytrees of arrays, which is `native` wherever it can be, and otherwise `twin`.

    Args:
        native, twin: two ways to the same results. With None or a symbolic size, the twin runs.
        backward: `backward(arguments, results, cotangents, wanted)` gives the arguments' cotangents
            natively. `wanted` has a boolean for each array; where that is false, any array will do.
            Without it, the gradient is the twin's.
        split: with this, the three functions must take any number of examples along one axis. The
            operation then takes any number of such axes, as its keyword `batch_axes`.
        platform: the one that `native` is for, or None for all.
    """

    def apply(*arguments: Any, batch_axes: int = 1) -> Any:
        leaves: list[Array] = jax.tree.leaves(arguments)
        given: Any = jax.tree.structure(arguments)
        has_examples = _each(split.arguments if split else False, arguments)
        types = [
            jax.ShapeDtypeStruct(batches.flat_shape(x, batch_axes) if has else x.shape, x.dtype)
            for x, has in zip(leaves, has_examples, strict=True)
        ]
        sizes = [size for x in leaves for size in x.shape]
        is_inline = native is None or any(map(jax.export.is_symbolic_dim, sizes))
        own: Any = twin if is_inline else native
        shapes = jax.eval_shape(own, *given.unflatten(types))
        returned: Any = jax.tree.structure(shapes)

        def flat(function: Callable[..., Any]) -> Flat:
            return lambda *leaves: jax.tree.leaves(function(*given.unflatten(leaves)))

        def flat_backward(wanted: Sequence[bool], *leaves: Array) -> Sequence[Array]:
            assert backward is not None
            rest, count = leaves[given.num_leaves :], returned.num_leaves
            results, cotangents = returned.unflatten(rest[:count]), returned.unflatten(rest[count:])
            arguments = given.unflatten(leaves[: given.num_leaves])
            pulled = backward(arguments, results, cotangents, given.unflatten(wanted))
            return list(itertools.compress(jax.tree.leaves(pulled), wanted))

        flat_split = split and Split(has_examples, _each(split.results, shapes))
        pair = _Pair(flat(own), flat(twin), backward and flat_backward, flat_split, platform)
        run: Flat = pair.run
        if is_inline and split and is_explicitly_sharded(*leaves):
            run = _Pair.in_jax(pair.twin, flat_split).run  # whose types then need no care
        elif is_inline:
            run = lambda *arrays: pair.twin(*_alike(arrays))  # noqa: E731
        if flat_split is None:
            return returned.unflatten(run(*leaves))
        return returned.unflatten(batches.on_batch_axes(run, flat_split, batch_axes, leaves))

    return apply


def _alike(arrays: Sequence[Array]) -> list[Array]:
    return [varying_like(x, *arrays) for x in arrays]


def _each(prefix: Any, tree: Any) -> list[bool]:
    return jax.tree.leaves(jax.tree.broadcast(prefix, tree))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Pair:
    """Functions of flat arrays. `backward` takes which are wanted, inputs, outputs, cotangents."""

    native: Flat
    twin: Flat
    backward: Flat | None
    split: Split | None
    platform: str | None

    @classmethod
    def in_jax(cls, function: Flat, split: Split | None) -> "_Pair":
        return cls(function, function, None, split, None)

    def run(self, *arrays: Array) -> Sequence[Array]:
        return _run_p.bind(*_alike(arrays), pair=self)

    def pulled_back(self, wanted: Sequence[bool], outputs: int) -> "_Pair":
        inputs, split = len(wanted), self.split

        def twin(*arrays: Array) -> Sequence[Array]:
            pulled = jax.vjp(self.twin, *arrays[:inputs])[1](list(arrays[inputs + outputs :]))
            return list(itertools.compress(pulled, wanted))

        if split:
            results = list(itertools.compress(split.arguments, wanted))
            split = Split(split.arguments + 2 * split.results, results)
        if self.backward is None:
            return _Pair.in_jax(twin, split)
        return _Pair(functools.partial(self.backward, wanted), twin, None, split, self.platform)

    def pushed_forward(self, inputs: int) -> Flat:
        """From the inputs, the outputs and the inputs' tangents to the outputs' tangents."""
        split = self.split and Split(2 * self.split.arguments, self.split.results)
        pair = _Pair.in_jax(lambda *x: jax.jvp(self.twin, x[:inputs], x[inputs:])[1], split)
        return lambda *arrays: pair.run(*arrays[:inputs], *arrays[-inputs:])


def _run_types(*types: Any, pair: _Pair) -> list[Any]:
    if pair.split is None:
        return jax.make_jaxpr(pair.native)(*types).out_avals
    like = pair.split.first(types)
    results = jax.eval_shape(pair.native, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types))
    specs = (jax.P(*like.sharding.spec[:has]) for has in pair.split.results)
    return [
        like.update(x.shape, x.dtype, False, sharding=like.sharding.update(spec=spec))
        for x, spec in zip(results, specs, strict=True)
    ]


def _lower_run(context: Any, *operands: Any, pair: _Pair) -> Any:
    module, types = context.module_context, context.avals_in
    axes, is_explicit = module.axis_context, any(x.sharding.mesh.explicit_axes for x in types)
    if is_manual := hasattr(axes, "manual_axes"):  # inside shard_map
        devices = math.prod(
            n for name, n in axes.mesh.shape.items() if name not in axes.manual_axes
        )
    else:
        devices = getattr(axes, "num_devices", 1)
    is_native = pair.platform in (None, *module.platforms)
    is_native = is_native and not module.lowering_parameters.for_export
    function: Flat | None = pair.native if is_native and devices == 1 else None
    if pair.split and (is_explicit or (is_native and devices > 1 and not is_manual)):
        function = batches.over_devices(pair.run, pair.split, devices, types)
    return mlir.lower_fun(function or pair.twin)(context, *operands)


def _run_vmap(arrays: Sequence[Array], axes: Sequence[Any], *, pair: _Pair) -> tuple[Any, Any]:
    if pair.split is None or not all(x.size for x in arrays):
        return _vmap_of(pair.twin, arrays, axes)
    outputs, axis = batches.under_vmap(
        pair.run, pair.split, arrays, axes, lambda *x: _Pair.in_jax(*x).run
    )
    return outputs, [axis] * len(outputs)


def _run_jvp(primals: Sequence[Array], tangents: Sequence[Any], *, pair: _Pair) -> tuple[Any, Any]:
    outputs = _run_p.bind(*primals, pair=pair)
    tangents = list(map(ad.instantiate_zeros, tangents))
    return outputs, _tangent_p.bind(*primals, *outputs, *tangents, pair=pair, inputs=len(primals))


def _vmap_of(function: Flat, arrays: Sequence[Array], axes: Sequence[Any]) -> tuple[Any, Any]:
    outputs = jax.vmap(function, tuple(axes))(*arrays)
    return outputs, [0] * len(outputs)


def _transpose_run(cotangents: Sequence[Any], *arrays: Any, pair: _Pair) -> list:
    """For a function that is linear in the arrays that are not given, and so has one slope."""
    wanted = list(map(ad.is_undefined_primal, arrays))
    point = [ad.zeros_like_aval(x.aval) if w else x for x, w in zip(arrays, wanted, strict=True)]
    return _pulled(pair, wanted, [*point, *pair.run(*point)], cotangents)


def _transpose_tangent(cotangents: Sequence[Any], *arrays: Any, pair: _Pair, inputs: int) -> list:
    known, wanted = arrays[:-inputs], list(map(ad.is_undefined_primal, arrays[-inputs:]))
    return [None] * len(known) + _pulled(pair, wanted, known, cotangents)


def _pulled(pair: _Pair, wanted: list[bool], known: Sequence, cotangents: Sequence) -> list:
    backward = pair.pulled_back(wanted, len(cotangents))
    pulled = iter(backward.run(*known, *map(ad.instantiate_zeros, cotangents)))
    return [next(pulled) if each else None for each in wanted]


def _primitive(name: str) -> Primitive:
    """One that runs eagerly under `jit`."""

    def eagerly(*arrays: Array, **params: Any) -> Sequence[Array]:
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            return jax.jit(functools.partial(primitive.bind, **params))(*arrays)

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(eagerly)
    return primitive


# inputs -> outputs
_run_p = _primitive("capsjax_native")
_run_p.def_abstract_eval(_run_types)
ad.primitive_jvps[_run_p] = _run_jvp
ad.primitive_transposes[_run_p] = _transpose_run
batching.primitive_batchers[_run_p] = _run_vmap
mlir.register_lowering(_run_p, _lower_run)

# (inputs, outputs, the inputs' tangents) -> the outputs' tangents. Reverse mode transposes it, and
# anything else pushes the tangents through the twin.
_tangent_p = _primitive("capsjax_native_tangent")
_tangent_p.def_abstract_eval(lambda *types, pair, inputs: types[inputs:-inputs])
ad.primitive_transposes[_tangent_p] = _transpose_tangent
ad.primitive_jvps[_tangent_p] = lambda primals, tangents, pair, inputs: jax.jvp(
    pair.pushed_forward(inputs), tuple(primals), tuple(map(ad.instantiate_zeros, tangents))
)
batching.primitive_batchers[_tangent_p] = lambda arrays, axes, pair, inputs: _vmap_of(
    pair.pushed_forward(inputs), arrays, axes
)
mlir.register_lowering(
    _tangent_p, mlir.lower_fun(lambda *arrays, pair, inputs: pair.pushed_forward(inputs)(*arrays))
)
