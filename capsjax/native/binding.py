"""Makes a native function as good a citizen of JAX as its twin, which does the same in JAX.

The native function runs when a program is compiled for one CPU device, or inside `shard_map`, and
its gradient runs natively too. Everything else is left to the twin: `vmap`, forward mode, higher
derivatives, automatic sharding, `jax.export` and other platforms.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from capsjax.native import library
from capsjax.varying import is_explicitly_sharded, varying_like

Shape = tuple[int, ...]
_Flat = Callable[..., Sequence[Array]]


def applies(dtype: jnp.dtype, *arrays: Array) -> bool:
    """Whether the kernels can compute in `dtype` on these arrays."""
    for array in arrays:
        if any(map(jax.export.is_symbolic_dim, array.shape)) or not array.size:
            return False
    if dtype != jnp.float32 or is_explicitly_sharded(*arrays):
        return False
    return library.status().instruction_set is not None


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
    outputs = run(*(varying_like(x, *inputs) for x in inputs), kernel=kernel, **attributes)
    return [varying_like(output, *inputs) for output in outputs]


def total(parts: Array) -> Array:
    """Adds up a kernel's partial sums in order, which XLA's own reductions do not promise."""
    return functools.reduce(jnp.add, list(parts))


def operation(
    native: Callable[..., Any],
    twin: Callable[..., Any],
    backward: Callable[[tuple, Any, Any, tuple], tuple] | None = None,
) -> Callable[..., Any]:
    """A function of pytrees of arrays, which is `native` wherever it can be, and otherwise `twin`.

    `backward(arguments, results, cotangents, wanted)` gives the arguments' cotangents natively.
    `wanted` has a boolean for each array; where that is false, any array of its shape will do.
    Without `backward`, the gradient is the twin's.
    """

    def apply(*arguments: Any) -> Any:
        given: Any = jax.tree.structure(arguments)
        leaves = jax.tree.leaves(arguments)
        leaves = [varying_like(leaf, *leaves) for leaf in leaves]
        returned: Any = jax.tree.structure(jax.eval_shape(native, *given.unflatten(leaves)))

        def flat(function: Callable[..., Any]) -> _Flat:
            return lambda *leaves: jax.tree.leaves(function(*given.unflatten(leaves)))

        def flat_backward(wanted: Sequence[bool], *leaves: Array) -> Sequence[Array]:
            assert backward is not None
            rest, count = leaves[given.num_leaves :], returned.num_leaves
            results, cotangents = returned.unflatten(rest[:count]), returned.unflatten(rest[count:])
            arguments = given.unflatten(leaves[: given.num_leaves])
            return jax.tree.leaves(
                backward(arguments, results, cotangents, given.unflatten(wanted))
            )

        pair = _Pair(flat(native), flat(twin), backward and flat_backward)
        return returned.unflatten(_run_p.bind(*leaves, pair=pair))

    return apply


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Pair:
    """Functions of flat arrays. `backward` takes which are wanted, inputs, outputs, cotangents."""

    native: _Flat
    twin: _Flat
    backward: _Flat | None = None

    def pulled_back(self, wanted: Sequence[bool], outputs: int) -> "_Pair":
        inputs = len(wanted)

        def twin(*arrays: Array) -> Sequence[Array]:
            return jax.vjp(self.twin, *arrays[:inputs])[1](list(arrays[inputs + outputs :]))

        assert self.backward is not None
        return _Pair(functools.partial(self.backward, wanted), twin)

    def pushed_forward(self, inputs: int) -> _Flat:
        return lambda *arrays: jax.jvp(self.twin, arrays[:inputs], arrays[-inputs:])[1]


def _run_types(*types: Any, pair: _Pair) -> list[Any]:
    return jax.make_jaxpr(pair.native)(*types).out_avals


def _lower_run(context: Any, *operands: Any, pair: _Pair, on_cpu: bool = False) -> Any:
    module = context.module_context
    axes = module.axis_context
    if hasattr(axes, "manual_axes"):  # inside shard_map
        is_split = any(n > 1 and x not in axes.manual_axes for x, n in axes.mesh.shape.items())
    else:
        is_split = getattr(axes, "num_devices", 1) > 1
    is_native = on_cpu and not is_split and not module.lowering_parameters.for_export
    return mlir.lower_fun(pair.native if is_native else pair.twin)(context, *operands)


def _run_jvp(primals: Sequence[Array], tangents: Sequence[Any], *, pair: _Pair) -> tuple[Any, Any]:
    outputs = _run_p.bind(*primals, pair=pair)
    if pair.backward is None:
        return outputs, _jvp_of(pair.twin, primals, tangents)[1]
    tangents = list(map(ad.instantiate_zeros, tangents))
    return outputs, _tangent_p.bind(*primals, *outputs, *tangents, pair=pair, inputs=len(primals))


def _jvp_of(function: _Flat, primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
    return jax.jvp(function, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _vmap_of(function: _Flat, arrays: Sequence[Array], axes: Sequence[Any]) -> tuple[Any, Any]:
    outputs = jax.vmap(function, tuple(axes))(*arrays)
    return outputs, [0] * len(outputs)


def _transpose_run(cotangents: Sequence[Any], *arrays: Any, pair: _Pair) -> list:
    """For `jax.linear_transpose`, of a function that is linear in the arrays that are not given."""
    places = [k for k, array in enumerate(arrays) if ad.is_undefined_primal(array)]

    def linear(*unknown: Array) -> Sequence[Array]:
        given = dict(zip(places, unknown, strict=True))
        return pair.twin(*(given.get(k, array) for k, array in enumerate(arrays)))

    transposed = jax.linear_transpose(linear, *(arrays[k].aval for k in places))
    pulled = dict(zip(places, transposed(list(map(ad.instantiate_zeros, cotangents))), strict=True))
    return [pulled.get(k) for k in range(len(arrays))]


def _transpose_tangent(cotangents: Sequence[Any], *arrays: Any, pair: _Pair, inputs: int) -> list:
    known, cotangents = arrays[:-inputs], list(map(ad.instantiate_zeros, cotangents))
    wanted = list(map(ad.is_undefined_primal, arrays[-inputs:]))
    pulled = _run_p.bind(*known, *cotangents, pair=pair.pulled_back(wanted, len(cotangents)))
    return [None] * len(known) + [x if w else None for x, w in zip(pulled, wanted, strict=True)]


def _primitive(name: str, twin_of: Callable[..., _Flat]) -> Primitive:
    """One that runs eagerly under `jit`, and is its twin under `vmap` and `jvp`."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(
        lambda *arrays, **params: _eagerly(functools.partial(primitive.bind, **params), arrays)
    )
    ad.primitive_jvps[primitive] = lambda *x, **params: _jvp_of(twin_of(**params), *x)
    batching.primitive_batchers[primitive] = lambda *x, **params: _vmap_of(twin_of(**params), *x)
    return primitive


def _eagerly(function: _Flat, arrays: Sequence[Array]) -> Sequence[Array]:
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return jax.jit(function)(*arrays)


# inputs -> outputs
_run_p = _primitive("capsjax_native", lambda pair: pair.twin)
_run_p.def_abstract_eval(_run_types)
ad.primitive_jvps[_run_p] = _run_jvp
ad.primitive_transposes[_run_p] = _transpose_run
mlir.register_lowering(_run_p, _lower_run)
mlir.register_lowering(_run_p, functools.partial(_lower_run, on_cpu=True), platform="cpu")

# (inputs, outputs, the inputs' tangents) -> the outputs' tangents. Reverse mode transposes it.
_tangent_p = _primitive("capsjax_native_tangent", lambda pair, inputs: pair.pushed_forward(inputs))
_tangent_p.def_abstract_eval(lambda *types, pair, inputs: types[inputs:-inputs])
ad.primitive_transposes[_tangent_p] = _transpose_tangent
mlir.register_lowering(
    _tangent_p,
    mlir.lower_fun(lambda *arrays, pair, inputs: pair.pushed_forward(inputs)(*arrays)),
)
