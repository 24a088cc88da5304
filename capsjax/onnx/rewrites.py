"""The primitives that ONNX lacks, in terms of others. Loops are unrolled."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.onnx.graph import RULES, Graph, Value, refusal, rule

_LONGEST_LOOP = 1000


def _expm1(x: Array) -> Array:
    return jnp.where(jnp.abs(x) < 0.03, x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4))), jnp.exp(x) - 1)


def _atan2(y: Array, x: Array) -> Array:
    angle = jnp.arctan(y / jnp.where(x == 0, 1e-30, x))
    return jnp.where(x < 0, angle + jnp.where(y < 0, -np.pi, np.pi), angle)


def _integer_power(x: Array, y: int) -> Array:
    power = functools.reduce(jnp.multiply, [x] * abs(y) or [jnp.ones_like(x)])
    return 1 / power if y < 0 else power


def _split(x: Array, sizes: Any, axis: int) -> list[Array]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [lax.slice_in_dim(x, *each, axis=axis) for each in ends]


def _unstack(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, k, axis, False) for k in range(x.shape[axis])]


def _tile(x: Array, reps: Any) -> Array:
    for axis, count in enumerate(reps):
        x = lax.concatenate([x] * count, axis)
    return x


def _dynamic_slice(x: Array, *starts: Any, slice_sizes: Any) -> Array:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            x = jnp.take(
                x, jnp.clip(start, 0, x.shape[axis] - size) + np.arange(size), axis, mode="clip"
            )
    return x


def _scatter(combine: Callable, x: Array, starts: Any, updates: Array, **given: Any) -> Array:
    """Only of one window at a fixed place, as `x.at[..., 2:4]` is."""
    axes = given["dimension_numbers"]
    if starts.ndim > 1 or not isinstance(starts, np.ndarray):
        raise refusal("scatter at places that vary")
    corner = dict(zip(axes.scatter_dims_to_operand_dims, starts.tolist(), strict=True))
    updates = jnp.expand_dims(updates, axes.inserted_window_dims)
    sizes = enumerate(zip(x.shape, updates.shape, strict=True))
    pads = [(corner.get(k, 0), n - m - corner.get(k, 0), 0) for k, (n, m) in sizes]
    inside = lax.pad(jnp.ones_like(updates, np.int32), np.int32(0), pads) > 0
    return jnp.where(inside, combine(x, lax.pad(updates, jnp.zeros((), x.dtype), pads)), x)


def _windows(combine: Callable, nothing: float, x: Array, **given: Any) -> Array:
    if max(*given["base_dilation"], *given["window_dilation"]) > 1:
        raise refusal("reduce_window with dilation")
    x = lax.pad(
        x, jnp.asarray(nothing, x.dtype), [(low, high, 0) for low, high in given["padding"]]
    )
    for axis, (size, stride) in enumerate(
        zip(given["window_dimensions"], given["window_strides"], strict=True)
    ):
        span = x.shape[axis] - size + 1
        taps = (lax.slice_in_dim(x, k, k + span, stride, axis) for k in range(size))
        x = functools.reduce(combine, taps)
    return x


_IN_JAX: dict[str, Callable[..., Any]] = {
    "atan2": _atan2,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda x: 1 - lax.erf(x),
    "expm1": _expm1,
    "integer_pow": _integer_power,
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "log1p": lambda x: jnp.log(1 + x),
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),  # ONNX Runtime's Sigmoid rounds small ones to 0
    "ne": lambda x, y: ~(x == y),
    "reduce_and": lambda x, axes: x.astype(np.int32).min(axes) > 0,
    "reduce_or": lambda x, axes: x.astype(np.int32).max(axes) > 0,
    "reduce_window_max": functools.partial(_windows, jnp.maximum, -np.inf),
    "reduce_window_sum": functools.partial(_windows, jnp.add, 0),
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "scatter": functools.partial(_scatter, lambda _, new: new),
    "scatter-add": functools.partial(_scatter, jnp.add),
    "scatter-mul": functools.partial(_scatter, jnp.multiply),
    "split": _split,
    "square": lambda x: x * x,
    "stack": lambda *parts, axis: lax.concatenate([jnp.expand_dims(x, axis) for x in parts], axis),
    "tile": _tile,
    "unstack": _unstack,
}


def _rewritten(function: Callable, graph: Graph, _: Any, *operands: Value, **given: Any) -> Any:
    given = {k: x for k, x in given.items() if k not in ("accuracy", "out_sharding")}
    operands = tuple(x if x.name else x._replace(data=np.asarray(x.data)) for x in operands)
    return graph.traced(functools.partial(function, **given), *operands)


RULES |= {name: functools.partial(_rewritten, x) for name, x in _IN_JAX.items()}


@rule("cond")
def _branch(graph: Graph, _: Any, index: Value, *operands: Value, **given: Any) -> list[Value]:
    if index.name:
        raise refusal("cond")
    return graph.call(given["branches"][int(index.data)], *operands)


@rule("scan")
def _loop(graph: Graph, _: Any, *operands: Value, jaxpr: Any, length: Any, **given: Any) -> list:
    if not isinstance(length, int | np.integer) or length > _LONGEST_LOOP:
        raise refusal(f"scan of {length} steps")
    if "ft_in" in given:  # as later versions of JAX group the operands
        fixed, carried, _ = map(len, given["ft_in"].unpack())
    else:
        fixed, carried = given["num_consts"], given["num_carry"]
    end = fixed + carried
    carry, steps, order = operands[fixed:end], {}, range(length)
    for k in reversed(order) if given["reverse"] else order:
        row = functools.partial(lax.index_in_dim, index=k, keepdims=False)
        rows = (graph.traced(row, x) for x in operands[end:])
        results = graph.call(jaxpr, *operands[:fixed], *carry, *rows)
        carry, steps[k] = tuple(results[: len(carry)]), results[len(carry) :]
    stacked = zip(*(steps[k] for k in order), strict=True)
    return [*carry, *(graph.traced(lambda *x: jnp.stack(x), *each) for each in stacked)]
