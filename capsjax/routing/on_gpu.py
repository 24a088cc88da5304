"""The passes of fused routing as Pallas kernels for a GPU, through Triton.

Triton's tiles have sides that are powers of two, so the kernels read and write them under masks,
straight from the arrays as they are. No two programs write the same place, so sums are repeatable.
"""

import functools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

from capsjax.routing import tiles
from capsjax.routing.passes import History, Operands, Options

# The least side of a product, which is also the number of examples in a tile.
_SIDE = 16
_PROGRAMS, _MOST_VOTES, _MOST_DEPTH = 512, 512, 32
_VOTES_IN_WARP = 32


class GpuPasses:
    """`Passes` that keep nothing."""

    platform: ClassVar[str | None] = "cuda"
    interpret: ClassVar[bool] = False

    @staticmethod
    def suits(shape: tuple[int, ...]) -> bool:
        """Whether the tiles for weights of this shape fit in the registers."""
        outputs, depth, size = _tile_sides(shape)
        return outputs * size <= _MOST_VOTES and depth <= _MOST_DEPTH

    def __init__(self, operands: Operands, options: Options) -> None:
        self._operands, self._options = operands, options
        self._sides = _tile_sides(operands.weights.shape)
        self._tiles = pl.cdiv(len(operands.poses), _SIDE)
        # Three products of bfloat16 keep 16 bits, on the tensor cores. Those of TF32 would spill.
        exact = lax.DotAlgorithmPreset.BF16_BF16_F32_X3
        self._product = tiles.product_at(lax.Precision.HIGHEST if self.interpret else exact)

    def pool(self, query: Array | None) -> tuple[Array, None]:
        poses, weights, _ = self._operands
        zeros = jnp.zeros_like(poses, shape=(len(poses), *weights.shape[1::2]))
        return self._pool(zeros if query is None else query, None), None

    def pool_backward(self, query: Array, kept: None, d_totals: Array) -> tuple[Array, None]:
        return self._pool(query, d_totals), None

    def votes_backward(self, first: History | None, later: History | None) -> Operands:
        def kernel(given: Operands, queries: Any, d_totals: Any, made: Operands) -> None:
            input = pl.program_id(0)
            matrix = _read(given.weights, *self._matrix(input))

            def add(tile: Array, d_matrix: Array) -> Array:
                def read(t: Array) -> Any:
                    return [_read(x, t, *self._outputs(tile)) for x in (queries, d_totals)]

                poses, prior = self._poses_and_prior(given, tile, input)
                d_poses, more, d_prior = tiles.pulled_back(
                    self._product, matrix, poses, prior, self._options, queries.shape[0], read
                )
                _write(made.poses, d_poses, *self._poses(tile, input))
                if made.prior is not None:
                    _write(made.prior, d_prior, *self._pairs(tile, input))
                return d_matrix + more

            d_matrix = lax.fori_loop(0, self._tiles, add, jnp.zeros_like(matrix))
            _write(made.weights, d_matrix, *self._matrix(input))

        grid, history = (len(self._operands.weights),), tiles.stacked(first, later)
        return self._call(kernel, "routing_votes_backward", grid, [self._operands], *history)[0]

    def _pool(self, query: Array, d_totals: Array | None) -> Array:
        inputs = len(self._operands.weights)
        span = pl.cdiv(inputs, pl.cdiv(_PROGRAMS, self._tiles))

        def kernel(given: Operands, query: Any, d_totals: Any, sums: Any) -> None:
            part, tile = pl.program_id(1), pl.program_id(0)
            query, d_totals = jax.tree.map(
                lambda x: _read(x, *self._outputs(tile)), (query, d_totals)
            )

            def add(input: Array, totals: Array) -> Array:
                poses, prior = self._poses_and_prior(given, tile, input)
                matrix = _read(given.weights, *self._matrix(input))
                votes = tiles.votes_of(self._product, matrix, poses, len(prior))
                return totals + tiles.pooled(votes, prior, self._options.leaky, query, d_totals)

            end = jnp.minimum((part + 1) * span, inputs)
            totals = lax.fori_loop(part * span, end, add, jnp.zeros_like(query))
            _write(sums, totals, part, *self._outputs(tile))

        grid = self._tiles, pl.cdiv(inputs, span)
        parts = jnp.broadcast_to(query, (grid[1], *query.shape))
        return self._call(kernel, "routing_pool", grid, [parts], query, d_totals)[0].sum(0)

    def _call(self, kernel: Any, name: str, grid: tuple[int, ...], like: Any, *more: Any) -> Any:
        warps = max(2, self._sides[0] * self._sides[2] // _VOTES_IN_WARP)
        call = pl.pallas_call(
            kernel,
            tiles.types_of(like),
            grid=grid,
            compiler_params=triton.CompilerParams(num_warps=warps, num_stages=1),
            interpret=self.interpret,
            name=name,
        )
        return call(self._operands, *more)

    def _poses_and_prior(self, given: Operands, tile: Array, input: Array) -> tuple[Array, Array]:
        pairs = self._pairs(tile, input)
        prior = jnp.zeros((self._sides[0], 1, _SIDE), jnp.float32)
        prior = prior if given.prior is None else _read(given.prior, *pairs)
        prior = jnp.where(pairs[2] < given.weights.shape[1], prior, -math.inf)
        return _read(given.poses, *self._poses(tile, input)), prior

    # Each of these gives the indices of a tile, along each axis of its array.

    def _poses(self, tile: Array, input: Array) -> tuple[Array, ...]:
        along = _counting(self._sides[1], _SIDE)
        return tile * _SIDE + along(1), input, along(0)

    def _matrix(self, input: Array) -> tuple[Array, ...]:
        outputs, depth, size = self._sides
        along = _counting(depth, outputs * size)
        return input, lax.div(along(1), jnp.int32(size)), along(0), along(1) & (size - 1)

    def _outputs(self, tile: Array) -> tuple[Array, ...]:
        along = _counting(self._sides[0], self._sides[2], _SIDE)
        return tile * _SIDE + along(2), along(0), along(1)

    def _pairs(self, tile: Array, input: Array) -> tuple[Array, ...]:
        along = _counting(self._sides[0], 1, _SIDE)
        return tile * _SIDE + along(2), input, along(0)


def _tile_sides(shape: tuple[int, ...]) -> tuple[int, int, int]:
    outputs, depth, size = map(pl.next_power_of_2, shape[1:])
    return outputs, max(depth, _SIDE), max(size, _SIDE // outputs)


def _counting(*shape: int) -> Any:
    return functools.partial(lax.broadcasted_iota, jnp.int32, shape)


def _read(ref: Any, *indices: Array) -> Array:
    return triton.load(ref.at[indices], mask=_is_inside(ref, indices), other=0.0)


def _write(ref: Any, values: Array, *indices: Array) -> None:
    triton.store(ref.at[indices], values, mask=_is_inside(ref, indices))


def _is_inside(ref: Any, indices: tuple[Array, ...]) -> Array:
    inside = (x < size for x, size in zip(indices, ref.shape, strict=True) if x.ndim)
    return functools.reduce(jnp.logical_and, inside)
