"""Passes over the votes `V` for any rule. `native/kernels/moments.cc` has the equations.

poses [..., I, D, R]    weights [I, J, D, E]    shares [..., I, J]    the rest [..., J, E·R]

Each runs natively on a CPU, and elsewhere makes the votes of a block of inputs at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from capsjax import native
from capsjax.routing.blocks import block_size, in_blocks
from capsjax.routing.on_cpu import NativePasses, input_parts, pull_back
from capsjax.routing.options import couple
from capsjax.routing.passes import History, Operands, Options


def votes(poses: Array, weights: Array, precision: lax.PrecisionLike = None) -> Array:
    """`V`, as `[..., I, J, E·R]`."""
    return lax.collapse(jnp.einsum("...idr,ijde->...ijer", poses, weights, precision=precision), -2)


@functools.partial(jax.jit, static_argnames="precision")
def moments(
    poses: Array, weights: Array, centres: Array, shares: Array, precision: lax.PrecisionLike
) -> list[Array]:
    """For centres `m` and shares `c`: `Σ_i c (V − m)` and `Σ_i c (V − m)²`."""

    def twin(poses: Array, weights: Array, centres: Array, shares: Array) -> list[Array]:
        def visit(votes: Array, shares: Array) -> Any:
            misses = votes - centres[:, None]
            weighted = shares[..., None] * misses
            return [weighted.sum(1), (weighted * misses).sum(1)], None

        return _by_blocks(visit, poses, weights, shares, [centres] * 2, precision)[0]

    return _run(_moments, twin, _moments_backward, poses, weights, centres, shares)


@functools.partial(jax.jit, static_argnames="precision")
def score(poses: Array, weights: Array, *terms: Array, precision: lax.PrecisionLike) -> Array:
    """For the terms `m`, `a` and `b`: `Σ_e a (V − m) + b (V − m)²`."""

    def twin(poses: Array, weights: Array, centres: Array, linear: Array, square: Array) -> Array:
        def visit(votes: Array, _: None) -> Any:
            misses = votes - centres[:, None]
            return None, ((linear[:, None] + square[:, None] * misses) * misses).sum(-1)

        return _by_blocks(visit, poses, weights, None, None, precision)[1]

    return _run(_score, twin, _score_backward, poses, weights, *terms)


@functools.partial(jax.jit, static_argnames="options")
def attend(
    poses: Array, weights: Array, prior: Array | None, query: Array, options: Options
) -> list[Array]:
    """For `c = softmax(prior + V · query)`: `Σ_i c V` and `Σ_i c`."""

    def forward(*arrays: Any) -> list[Array]:
        return NativePasses(Operands(*arrays[:3]), options).pool_with_loads(arrays[3])

    def backward(arguments: tuple, _: Any, cotangents: list[Array], wanted: tuple) -> tuple:
        (*operands, query), (d_totals, d_loads) = arguments, cotangents
        passes = NativePasses(Operands(*operands), options)
        d_operands = passes.votes_backward(
            None, History(query[None], d_totals[None], None), d_loads
        )
        return *d_operands, passes.pool_backward(query, None, d_totals, d_loads)[0]

    def twin(poses: Array, weights: Array, prior: Array | None, query: Array) -> list[Array]:
        def visit(votes: Array, block: tuple[Array | None, Array]) -> Any:
            logits, (prior, is_input) = (votes * query[:, None]).sum(-1), block
            shares = is_input * couple(logits if prior is None else logits + prior, options.leaky)
            return [(shares[..., None] * votes).sum(1), shares.sum(1)], None

        pairs, like = (prior, jnp.ones((1, len(weights), 1), query.dtype)), [query, query[..., 0]]
        return _by_blocks(visit, poses, weights, pairs, like, options.precision)[0]

    return _run(forward, twin, backward, poses, weights, prior, query)


def _run(on_cpu: Callable, twin: Callable, backward: Callable, *arrays: Any) -> Any:
    split = native.Split(tuple(k != 1 for k in range(len(arrays))), True)
    if native.applies(arrays[0].dtype, *arrays[:2]):
        operation = native.operation(on_cpu, twin, backward, split=split)
    else:  # as one operation, or a loop's gradient would make all the votes once, and keep them
        operation = native.operation(twin, twin, split=split, platform=None)
    return operation(*arrays, batch_axes=arrays[0].ndim - 3)


def _by_blocks(
    visit: Callable, poses: Array, weights: Array, pairs: Any, like: Any, precision: Any
) -> tuple[Any, Any]:
    """`visit(votes, pairs)` gives terms of sums that are shaped `like`, and any new pairs."""
    (count, inputs, _, rows), (_, outputs, _, width) = poses.shape, weights.shape
    size = block_size(count, inputs, outputs * width * rows)

    @jax.checkpoint
    def step(sums: Any, block: Any) -> Any:
        poses, pairs = jax.tree.map(lambda x: x.swapaxes(0, 1), block[1:])
        terms, made = visit(votes(poses, block[0], precision), pairs)
        return jax.tree.map(jnp.add, sums, terms), made

    blocks = weights, *jax.tree.map(lambda x: x.swapaxes(0, 1), (poses, pairs))
    blocks = jax.tree.map(lambda x: in_blocks(x, size), blocks)
    sums, made = lax.scan(step, jax.tree.map(jnp.zeros_like, like), blocks)
    return sums, None if made is None else lax.collapse(made.swapaxes(0, 1), 1, 3)[:, :inputs]


def _moments(poses: Array, weights: Array, centres: Array, shares: Array) -> list[Array]:
    shape = (input_parts(poses, weights), *centres.shape)
    parts = native.call("votes_moments", [shape, shape], poses, weights, centres, shares)
    return list(map(native.total, parts))


def _score(poses: Array, weights: Array, *coefficients: Array) -> Array:
    shape, parts = (len(poses), *weights.shape[:2]), input_parts(poses, weights)
    return native.call("votes_score", [shape], poses, weights, *coefficients, parts=parts)[0]


def _moments_backward(
    arguments: tuple, sums: list[Array], cotangents: list[Array], _: tuple
) -> tuple:
    poses, weights, centres, shares = arguments
    d_shares = _score(poses, weights, centres, *cotangents)
    return *_backward(poses, weights, centres, *cotangents, shares, sums[0]), d_shares


def _score_backward(arguments: tuple, scores: Array, d_scores: Array, wanted: tuple) -> tuple:
    poses, weights, centres, *_ = arguments
    sums = _moments(poses, weights, centres, d_scores)
    return *_backward(*arguments, d_scores, sums[0]), *sums


def _backward(*arrays: Array) -> tuple[Array, ...]:
    """The derivatives of `F` by the poses, the weights and the centres."""
    poses, weights, centres, linear, square, shares, firsts = arrays
    d_centres = -linear * shares.sum(1)[..., None] - 2 * square * firsts
    operands = (poses, weights, centres, linear, square, shares)
    return *pull_back("votes_backward", [], *operands), d_centres
