"""The passes of fused routing as Pallas kernels for a TPU, with the examples in the lanes.

poses [I, D, N]      weights [I, D, J·E]      prior [I, J, N]      queries and totals [J, E, N]

`N` is padded to whole lanes, and `D` and `E` to whole sublanes. A TPU takes a grid's steps in
order, so a sum stays on the chip along the grid's last axis.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu

from capsjax.routing import tiles
from capsjax.routing.passes import History, Operands, Options

_LANES, _SUBLANES, _INPUTS = 128, 8, 16
_MOST_VOTES, _MOST_DEPTH = 1024, 64
_product = tiles.product_at(lax.Precision.HIGHEST)


class TpuPasses:
    """`Passes` that keep nothing."""

    platform: ClassVar[str | None] = "tpu"
    interpret: ClassVar[bool] = False

    @staticmethod
    def suits(shape: tuple[int, ...]) -> bool:
        """Whether the blocks for weights of this shape fit in the chip's memory."""
        return shape[1] * max(shape[3], _SUBLANES) <= _MOST_VOTES and shape[2] <= _MOST_DEPTH

    def __init__(self, operands: Operands, options: Options) -> None:
        poses, weights, prior = self._given = operands
        self._options = options
        matrices = _padded(weights.swapaxes(1, 2), _INPUTS, _SUBLANES, 1, _SUBLANES)
        self._operands = Operands(
            _padded(jnp.moveaxis(poses, 0, -1), _INPUTS, _SUBLANES, _LANES),
            lax.collapse(matrices, 2),
            None if prior is None else _padded(jnp.moveaxis(prior, 0, -1), _INPUTS, 1, _LANES),
        )
        self._blocks, self._tiles = len(matrices) // _INPUTS, pl.cdiv(len(poses), _LANES)

    def pool(self, query: Array | None) -> tuple[Array, None]:
        poses, weights, _ = self._given
        zeros = jnp.zeros_like(poses, shape=(len(poses), *weights.shape[1::2]))
        return self._pool(zeros if query is None else query, None), None

    def pool_backward(self, query: Array, kept: None, d_totals: Array) -> tuple[Array, None]:
        return self._pool(query, d_totals), None

    def votes_backward(self, first: History | None, later: History | None) -> Operands:
        def kernel(given: Operands, queries: Any, d_totals: Any, made: Operands) -> None:
            _start_sum(made.weights)

            @pl.loop(0, _INPUTS)
            def _(i: Array) -> None:
                d_poses, d_matrix, d_prior = tiles.pulled_back(
                    *(_product, given.weights[i], given.poses[i], self._prior(given, i)),
                    *(self._options, queries.shape[0], lambda t: (queries[t], d_totals[t])),
                )
                made.poses[i] = d_poses  # type: ignore[index]
                made.weights[i] += d_matrix  # type: ignore[index]
                if made.prior is not None:
                    made.prior[i] = d_prior.reshape(made.prior.shape[1:])  # type: ignore[index]

        history = map(_in_lanes, tiles.stacked(first, later))
        poses, weights, prior = self._call(kernel, False, self._operands, *history)
        count, (inputs, outputs, depth, size) = len(self._given.poses), self._given.weights.shape
        weights = weights.reshape(*weights.shape[:2], outputs, -1).swapaxes(1, 2)
        return Operands(
            jnp.moveaxis(poses[:inputs, :depth, :count], -1, 0),
            weights[:inputs, :, :depth, :size],
            None if prior is None else jnp.moveaxis(prior[:inputs, :, :count], -1, 0),
        )

    def _pool(self, query: Array, d_totals: Array | None) -> Array:
        def kernel(given: Operands, query: Any, d_totals: Any, sums: Any) -> None:
            _start_sum(sums)
            vectors = query[...], None if d_totals is None else d_totals[...]

            def add(i: Array, totals: Array) -> Array:
                votes = tiles.votes_of(_product, given.weights[i], given.poses[i], len(totals))
                prior = self._prior(given, i)
                return totals + tiles.pooled(votes, prior, self._options.leaky, *vectors)

            sums[...] = lax.fori_loop(0, _INPUTS, add, sums[...])

        vectors = jax.tree.map(_in_lanes, (query, d_totals))
        sums = self._call(kernel, True, vectors[0], *vectors)
        return jnp.moveaxis(sums[:, : query.shape[2], : len(query)], -1, 0)

    def _prior(self, given: Operands, input: Array) -> Array:
        shape = self._given.weights.shape[1], 1, _LANES
        if given.prior is None:
            return jnp.zeros(shape, jnp.float32)
        return given.prior[input].reshape(shape)

    def _call(self, kernel: Any, sums_inputs: bool, like: Any, *vectors: Array | None) -> Any:
        def spec(array: Array, by_input: bool, by_example: bool) -> pl.BlockSpec:
            def place(*step: Array) -> tuple[Any, ...]:
                block, tile = step[::-1] if sums_inputs else step
                return block * by_input, *[0] * (array.ndim - 2), tile * by_example

            first, *middle, last = array.shape
            shape = _INPUTS if by_input else first, *middle, _LANES if by_example else last
            return pl.BlockSpec(shape, place)

        poses, weights, prior = self._operands
        pairs = None if prior is None else spec(prior, True, True)
        operands = Operands(spec(poses, True, True), spec(weights, True, False), pairs)  # type: ignore[arg-type]
        others = jax.tree.map(lambda x: spec(x, False, True), vectors)
        grid = self._blocks, self._tiles
        call = pl.pallas_call(
            kernel,
            [tiles.types_of(like)],
            grid=grid[::-1] if sums_inputs else grid,
            in_specs=[operands, *others],
            out_specs=[others[0] if sums_inputs else operands],
            compiler_params=tpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
            interpret=self.interpret,
            name="routing_pool" if sums_inputs else "routing_votes_backward",
        )
        return call(self._operands, *vectors)[0]


def _start_sum(sums: Any) -> None:
    @pl.when(pl.program_id(1) == 0)
    def _() -> None:
        sums[...] = jnp.zeros(sums.shape, sums.dtype)


def _in_lanes(vectors: Array) -> Array:
    """`[..., N, J, E]` as `[..., J, E, N]`."""
    return _padded(jnp.moveaxis(vectors, -3, -1), *[1] * (vectors.ndim - 2), _SUBLANES, _LANES)


def _padded(array: Array, *multiples: int) -> Array:
    return jnp.pad(array, [(0, -n % m) for n, m in zip(array.shape, multiples, strict=True)])
