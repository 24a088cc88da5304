"""The primitives that ONNX has a counterpart of. `out` is the type of the first result."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from capsjax.onnx.graph import RULES, Graph, Value, refusal, rule

_AS_THEY_ARE = {
    **{x: x.title() for x in ("abs", "add", "ceil", "cos", "div", "erf", "exp", "floor", "log")},
    **{x: x.title() for x in ("max", "min", "mul", "neg", "pow", "sign", "sin", "sqrt", "sub")},
    **{x: x.title() for x in ("and", "atan", "not", "or", "tanh", "xor")},
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "add_any": "Add",
}
_REDUCTIONS = {f"reduce_{x}": f"Reduce{x.title()}" for x in ("max", "min", "prod", "sum")}


def _elementwise(kind: str, graph: Graph, out: Any, *operands: Value, **_: Any) -> str:
    if kind in ("And", "Not", "Or", "Xor") and out.dtype != bool:
        raise refusal(f"{kind.lower()} of whole numbers")
    return graph.node(kind, *operands)


def _reduction(kind: str, graph: Graph, _: Any, x: Value, *, axes: tuple, **__: Any) -> Any:
    return graph.node(kind, x, axes, keepdims=0) if axes else x


def _place(kind: str, graph: Graph, out: Any, x: Value, *, axes: tuple, **_: Any) -> str:
    x = graph.node("Cast", x, to=graph.type_of(np.int32)) if x.dtype == bool else x
    return _cast(graph, out, graph.node(kind, x, axis=axes[0], keepdims=0))


RULES |= {name: functools.partial(_elementwise, x) for name, x in _AS_THEY_ARE.items()}
RULES |= {name: functools.partial(_reduction, x) for name, x in _REDUCTIONS.items()}
RULES |= {f"arg{x}": functools.partial(_place, f"Arg{x.title()}") for x in ("max", "min")}


@rule("copy", "optimization_barrier", "stop_gradient")
def _unchanged(*arguments: Any, **_: Any) -> list[Value]:
    return list(arguments[2:])


@rule("convert_element_type")
def _cast(graph: Graph, out: Any, x: Value | str, **_: Any) -> str:
    return graph.node("Cast", x, to=graph.type_of(out.dtype))


@rule("dim_as_value")
def _size(graph: Graph, out: Any, *, dim: Any) -> str:
    return _cast(graph, out, graph.node("Squeeze", [dim]))


@rule("rem")
def _remainder(graph: Graph, _: Any, x: Value, y: Value) -> str:
    return graph.node("Mod", x, y, fmod=1)


@rule("round")
def _round(graph: Graph, _: Any, x: Value, *, rounding_method: Any) -> Any:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return graph.node("Round", x)
    return graph.traced(lambda x: jnp.sign(x) * jnp.floor(jnp.abs(x) + 0.5), x)


@rule("select_n")
def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> Any:
    if which.dtype != bool:
        raise refusal("select_n of several cases")
    if out.dtype == bool:  # which ONNX Runtime's Where lacks
        return graph.traced(lambda x, no, yes: x & yes | ~x & no, which, *cases)
    return graph.node("Where", which, *cases[::-1])


@rule("reshape", "squeeze")
def _reshape(graph: Graph, out: Any, x: Value | str, **_: Any) -> str:
    is_free = [jax.export.is_symbolic_dim(size) for size in out.shape]
    known = [-1 if free else size for free, size in zip(is_free, out.shape, strict=True)]
    return graph.node("Reshape", x, known if sum(is_free) == 1 else out.shape)


@rule("broadcast_in_dim")
def _broadcast(graph: Graph, out: Any, x: Value, *, broadcast_dimensions: tuple, **_: Any) -> str:
    own = dict(zip(broadcast_dimensions, x.shape, strict=True))
    new = [axis for axis in range(out.ndim) if axis not in own]
    made = graph.node("Unsqueeze", x, new) if new else graph.name(x)
    grown = [1 if own.get(axis, 1) == size else size for axis, size in enumerate(out.shape)]
    return made if grown == [1] * out.ndim else graph.node("Expand", made, grown)


@rule("iota")
def _iota(graph: Graph, out: Any, *, dimension: int, **_: Any) -> str:
    end = graph.node("Squeeze", [out.shape[dimension]])
    counted = _cast(graph, out, graph.node("Range", np.array(0), end, np.array(1)))
    along = Value((out.shape[dimension],), out.dtype, counted)
    return _broadcast(graph, out, along, broadcast_dimensions=(dimension,))


@rule("transpose")
def _transpose(graph: Graph, _: Any, x: Value | str, *, permutation: Any) -> str:
    return graph.node("Transpose", x, perm=list(permutation))


@rule("concatenate")
def _concatenate(graph: Graph, _: Any, *parts: Value, dimension: int) -> str:
    return graph.node("Concat", *parts, axis=dimension)


@rule("slice")
def _slice(graph: Graph, _: Any, x: Value, **given: Any) -> str:
    ends = given["start_indices"], given["limit_indices"]
    return graph.node("Slice", x, *ends, range(x.ndim), given["strides"] or [1] * x.ndim)


@rule("rev")
def _reverse(graph: Graph, _: Any, x: Value, *, dimensions: tuple) -> str:
    count = len(dimensions)
    return graph.node("Slice", x, [-1] * count, [-(2**62)] * count, dimensions, [-1] * count)


@rule("pad")
def _pad(graph: Graph, _: Any, x: Value, fill: Value, *, padding_config: Any) -> Any:
    def spread(x: Any, fill: Any) -> Any:
        for axis, (_, _, gap) in enumerate(padding_config):
            if gap:
                x = jnp.stack([x, *[jnp.full_like(x, fill)] * gap], axis + 1)
                x = jax.lax.slice_in_dim(jax.lax.collapse(x, axis, axis + 2), 0, -gap, axis=axis)
        return x

    before, after, _ = zip(*padding_config, strict=True)
    return graph.node("Pad", graph.traced(spread, x, fill), [*before, *after], fill)


@rule("cumsum")
def _running_sum(graph: Graph, _: Any, x: Value, *, axis: int, reverse: bool) -> str:
    return graph.node("CumSum", x, np.array(axis), reverse=int(reverse))


@rule("top_k")
def _largest(graph: Graph, _: Any, x: Value, *, k: int, axis: int = -1, **__: Any) -> list[str]:
    values, places = graph.node("TopK", x, [k], axis=axis, results=2)
    return [values, graph.node("Cast", places, to=graph.type_of(np.int32))]


@rule("dot_general")
def _product(graph: Graph, out: Any, *factors: Value, dimension_numbers: Any, **_: Any) -> str:
    def as_matrices(side: int, x: Any) -> Any:
        summed, batch = (each[side] for each in dimension_numbers)
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        groups = (summed, free) if side else (free, summed)
        sizes = [math.prod(x.shape[k] for k in each) for each in groups]
        moved = x.astype(out.dtype).transpose(*batch, *groups[0], *groups[1])
        return moved.reshape(*(x.shape[k] for k in batch), *sizes)

    matrices = (graph.traced(functools.partial(as_matrices, k), x) for k, x in enumerate(factors))
    return _reshape(graph, out, graph.node("MatMul", *matrices))


@rule("conv_general_dilated")
def _convolve(graph: Graph, _: Any, images: Value, kernel: Value, **given: Any) -> str:
    if max(given["lhs_dilation"]) > 1 or given["batch_group_count"] > 1:
        raise refusal("conv_general_dilated with a dilated input")
    *inward, outward = given["dimension_numbers"]
    made = graph.node(
        "Conv",
        *(
            graph.traced(lambda x, k=k: x.transpose(k), x)
            for x, k in zip((images, kernel), inward, strict=True)
        ),
        strides=given["window_strides"],
        pads=[int(x) for side in zip(*given["padding"], strict=True) for x in side],
        dilations=given["rhs_dilation"],
        group=given["feature_group_count"],
    )
    return _transpose(graph, None, made, permutation=np.argsort(outward).tolist())


@rule("gather")
def _gather(graph: Graph, out: Any, x: Value, starts: Value, **given: Any) -> Any:
    """By one row of a matrix for each index. An index beyond an axis takes that axis's end."""
    axes, sizes = given["dimension_numbers"], given["slice_sizes"]
    indexed = [*axes.operand_batching_dims, *axes.start_index_map]
    if starts.ndim == 1 and len(indexed) == len(axes.start_index_map):  # one window: a slice
        return _reshape(graph, out, _window(graph, x, starts, indexed, sizes))
    if any(sizes[axis] != 1 for axis in indexed):
        raise refusal("gather of windows")
    others = [axis for axis in range(x.ndim) if axis not in indexed]

    def as_rows(x: Any, starts: Any) -> Any:
        x = jax.lax.slice(
            x, [0] * x.ndim, [n if k in indexed else sizes[k] for k, n in enumerate(x.shape)]
        )
        shape = starts.shape[:-1]
        places = [
            jax.lax.broadcasted_iota(np.int32, shape, k) for k in axes.start_indices_batching_dims
        ]
        places += [starts[..., k].astype(np.int32) for k in range(starts.shape[-1])]
        rows: Any = 0
        for place, axis in zip(places, indexed, strict=True):
            rows = rows * x.shape[axis] + jnp.clip(place, 0, x.shape[axis] - 1)
        count = math.prod(x.shape[k] for k in indexed)
        return x.transpose(*indexed, *others).reshape(count, *(sizes[k] for k in others)), rows

    def arranged(rows: Any) -> Any:
        rows = rows.reshape(*starts.shape[:-1], *(out.shape[k] for k in axes.offset_dims))
        return jnp.moveaxis(rows, range(starts.ndim - 1, out.ndim), axes.offset_dims)

    taken = graph.node("Gather", *graph.traced(as_rows, x, starts))
    shape = (*starts.shape[:-1], *(sizes[k] for k in others))
    return graph.traced(arranged, Value(shape, out.dtype, taken))


def _window(graph: Graph, x: Value, starts: Value, axes: list[int], sizes: tuple) -> str:
    first = graph.node("Cast", starts, to=graph.type_of(np.int64))
    first = graph.node("Min", first, [x.shape[k] - sizes[k] for k in axes])
    first = graph.node("Max", first, [0] * len(axes))
    made = graph.node("Slice", x, first, graph.node("Add", first, [sizes[k] for k in axes]), axes)
    return graph.node("Slice", made, [0] * x.ndim, sizes)
