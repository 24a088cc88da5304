"""The iterations of fused routing, as one operation with a hand-written gradient.

The logits are `prior + û_ij · q_j`, where the query `q_j` is the sum of the outputs so far. So
the loop carries only `q`, and an iteration is `s = pool(softmax(agree(q)))`. Given `g = ∂L/∂s`,
its gradient has the same form:

    t = agree(g)          δ_ij = c_ij (t_ij − Σ_k c_ik t_ik)          ∂q = pool(δ)

One last pass turns `∂û_ij = Σ over iterations of c_ij g_j + δ_ij q_j` into `∂u` and `∂W`.
A temperature divides the prior, and each output as it is added to the query.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from capsjax import native
from capsjax.activations import squash
from capsjax.routing.blocks import Blocks
from capsjax.routing.passes import History, Operands, Options, Passes


class Shaping(NamedTuple):
    """What turns an example's totals into its outputs. Each broadcasts to `[B, J, E]`."""

    scale: Array | None = None
    bias: Array | None = None
    temperature: Array | None = None

    def activate(self, totals: Array) -> tuple[Array, Array]:
        """The output poses, and what they add to the query."""
        totals = totals if self.scale is None else totals * self.scale
        poses = squash(totals if self.bias is None else totals + self.bias)
        return poses, poses if self.temperature is None else poses / self.temperature


class _Iteration(NamedTuple):
    """What the gradient needs of an iteration."""

    query: Any
    totals: Any
    kept: Any


def routing_loop(passes: type[Passes], options: Options) -> Callable[..., Any]:
    """From `Operands` and `Shaping` to the output poses, the last query if any, and a history."""

    def forward(*arguments: Any) -> Any:
        poses, query, history = _forward(passes, options, *arguments)
        return poses, query, _moved(history, _examples_first)

    def twin(*arguments: Any) -> Any:
        poses, query, history = _forward(Blocks, options, *arguments)
        if not issubclass(passes, Blocks):
            history = [each and each._replace(kept=None) for each in history]
        return poses, query, _moved(history, _examples_first)

    def backward(arguments: tuple, results: Any, cotangents: Any, wanted: tuple) -> tuple:
        (operands, shaping), history = arguments, _moved(results[2], _examples_back)
        return _backward(passes, options, operands, shaping, history, *cotangents[:2])

    split = native.Split((Operands(True, False, True), True), True)  # type: ignore[arg-type]
    return native.operation(forward, twin, backward, split=split, platform=passes.platform)


def _forward(kind: type[Passes], options: Options, operands: Operands, shaping: Shaping) -> Any:
    passes, count = kind(operands, options), options.iterations - 1
    first = _Iteration(None, *passes.pool(None))
    routed, query = shaping.activate(first.totals)
    if not count:
        return routed, None, [first, None]

    def iterate(index: Array, carry: tuple[Array, Array, _Iteration]) -> Any:
        query, _, later = carry
        this = _Iteration(query, *passes.pool(query))
        routed, step = shaping.activate(this.totals)
        return query + step, routed, jax.tree.map(lambda x, y: x.at[index].set(y), later, this)

    blank = jax.tree.map(
        lambda x: jnp.zeros_like(routed, x.dtype, (count, *x.shape)),
        _Iteration(routed, *jax.eval_shape(passes.pool, routed)),
    )
    _, routed, later = lax.fori_loop(0, count, iterate, (query, routed, blank))
    return routed, later.query[-1], [first, later]


def _backward(
    kind: type[Passes],
    options: Options,
    operands: Operands,
    shaping: Shaping,
    history: list[Any],
    d_routed: Array,
    d_last_query: Any,
) -> tuple[Operands, Shaping]:
    (first, later), passes, zero = history, kind(operands, options), jnp.zeros_like(d_routed)
    d_outputs, d_shaping = (d_routed, zero), jax.tree.map(jnp.zeros_like, shaping)

    def through_activation(totals: Array, d_outputs: Any, so_far: Shaping) -> tuple[Any, Any]:
        more, d_totals = jax.vjp(Shaping.activate, shaping, totals)[1](d_outputs)
        return d_totals, jax.tree.map(jnp.add, so_far, more)

    def go_back(carry: Any, iteration: _Iteration) -> tuple[Any, History]:
        d_outputs, d_query, d_shaping = carry
        query, totals, kept = iteration
        d_totals, d_shaping = through_activation(totals, d_outputs, d_shaping)
        d_own_query, kept_backward = passes.pool_backward(query, kept, d_totals)
        # An earlier iteration reaches the result only through the queries after it.
        d_query += d_own_query
        return ((zero, d_query), d_query, d_shaping), History(query, d_totals, kept, kept_backward)

    past = None
    if later is not None and options.stop_gradient:
        d_totals, d_shaping = through_activation(later.totals[-1], d_outputs, d_shaping)
        query, _, kept = jax.tree.map(lambda x: x[-1:], later)
        return passes.votes_backward(None, History(query, d_totals[None], kept)), d_shaping
    if later is not None:
        start = (d_outputs, d_last_query, d_shaping)
        (d_outputs, _, d_shaping), past = lax.scan(go_back, start, later, reverse=True)
    d_totals, d_shaping = through_activation(first.totals, d_outputs, d_shaping)
    return passes.votes_backward(History(None, d_totals, first.kept), past), d_shaping


def _moved(history: list[Any], move: Callable[[int, Array], Array]) -> list[Any]:
    """An operation's results have the examples first. `Blocks` keep theirs last."""
    return [
        each
        and jax.tree.map(lambda axis, x: jax.tree.map(functools.partial(move, axis), x), axes, each)
        for each, axes in zip(history, (_Iteration(0, 0, -1), _Iteration(1, 1, -1)), strict=True)
    ]


def _examples_first(axis: int, array: Array) -> Array:
    return jnp.moveaxis(array, axis, 0)


def _examples_back(axis: int, array: Array) -> Array:
    return jnp.moveaxis(array, 0, axis)
