"""The passes of fused routing in JAX, for wherever a kernel is not, and for forward mode.

Both uses of the votes `û_ij = u_i W_ij` are rearranged into products of the poses and the weights:

    agree(q)_ij = û_ij · q_j = u_i · (W_ij q_j)
    pool(c)_j = Σ_i c_ij û_ij = Σ_i (c_ij u_i) W_ij

The batch axis `B` is last, which makes every sum over a short axis a sum of whole vectors. The
inputs come in blocks, which bounds the size of what is in between:

    poses [blocks, n, D, B]       weights [blocks, n, J, D, E]       per pair [blocks, n, J, B]
"""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from capsjax.precision import float_types
from capsjax.routing.options import couple
from capsjax.routing.passes import History, Operands, Options

# About how many numbers the votes of a block would hold.
BLOCK_VOTES = {"cpu": 2**20, "accelerator": 2**23}
_FEWEST_BLOCKS, _USUAL_BATCH = 4, 128


def block_size(examples: int, inputs: int, votes_of_input: int) -> int:
    """The inputs to take at a time, which is never more than about a quarter of them."""
    examples = _USUAL_BATCH if jax.export.is_symbolic_dim(examples) else examples
    votes = BLOCK_VOTES["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    limit = min(math.ceil(inputs / _FEWEST_BLOCKS), max(8, votes // (votes_of_input * examples)))
    return min(range(limit, limit // 2, -1), key=lambda n: -inputs % n)  # with little padding


def in_blocks(array: Array, size: int) -> Array:
    """`[I, ...]` as `[blocks, size, ...]`, filled up with zeros."""
    if spare := -len(array) % size:
        array = jnp.pad(array, [(0, spare)] + [(0, 0)] * (array.ndim - 1))
    return array.reshape(len(array) // size, size, *array.shape[1:])


class Blocks:
    """`Passes` that keep each iteration's couplings, and then their cotangent, for the last."""

    platform: ClassVar[str | None] = None

    def __init__(self, operands: Operands, options: Options) -> None:
        poses, weights, prior = operands
        self._options, self._inputs = options, len(weights)
        _, outputs, _, size = weights.shape
        block = block_size(poses.shape[0], self._inputs, outputs * size)
        self._poses = in_blocks(jnp.moveaxis(poses, 0, -1), block)
        self._weights = in_blocks(weights, block)
        self._prior = None if prior is None else in_blocks(jnp.moveaxis(prior, 0, -1), block)
        self._matrices = self._weights.transpose(0, 2, 4, 1, 3).reshape(
            len(self._weights), outputs, size, -1
        )
        self._share = 1 / (outputs + options.leaky)

    def pool(self, query: Array | None) -> tuple[Array, Array | None]:
        if query is None and self._prior is None:
            return self._share * self._total(), None
        couplings = self._couplings(query)
        return self._pool(couplings), couplings

    def pool_backward(self, query: Array, couplings: Array, d_totals: Array) -> tuple[Array, Array]:
        d_logits = self._logit_gradient(couplings, d_totals)
        return self._pool(d_logits), d_logits

    def votes_backward(self, first: History | None, later: History | None) -> Operands:
        # The votes' cotangent is a constant, and terms of one number a pair times one vector.
        terms, d_priors, constant = [], [], None
        if first is not None and self._prior is None:
            constant = self._share * jnp.moveaxis(first.d_totals, 0, -1)
        elif first is not None:
            terms.append((first.kept[None], first.d_totals[None]))
            if not self._options.stop_gradient:
                d_priors.append(self._logit_gradient(first.kept, first.d_totals))
        if later is not None:
            terms.append((later.kept, later.d_totals))
            if not self._options.stop_gradient:
                terms.append((later.kept_backward, later.queries))
                d_priors.append(later.kept_backward.sum(0))
        shares = [share.swapaxes(0, 1) for share, _ in terms]
        vectors = [jnp.moveaxis(vector, 1, -1) for _, vector in terms]
        visit = functools.partial(self._block_backward, constant, vectors)
        d_poses, d_weights = lax.map(visit, (self._poses, self._weights, shares))
        d_prior = None
        if self._prior is not None:
            d_prior = self._batch_first(sum(d_priors, jnp.zeros_like(self._prior)))
        d_weights = d_weights.reshape(-1, *d_weights.shape[2:])[: self._inputs]
        return Operands(self._batch_first(d_poses), d_weights, d_prior)

    def _block_backward(
        self, constant: Array | None, vectors: list[Array], block: tuple[Array, Array, list[Array]]
    ) -> tuple[Array, Array]:
        poses, weights, shares = block
        inputs, outputs, input_size, size = weights.shape
        shape = (inputs, outputs, size, poses.shape[-1])
        d_votes = 0 if constant is None else jnp.broadcast_to(constant, shape)
        for share, vector in zip(shares, vectors, strict=True):
            for each, along in zip(share, vector, strict=True):
                d_votes += each[:, :, None] * along[None]
        flat = jnp.reshape(d_votes, (inputs, outputs * size, -1)).astype(poses.dtype)
        rows = weights.swapaxes(1, 2).reshape(inputs, input_size, -1)
        d_poses = self._product("ndv,nvb->ndb", rows, flat)
        d_weights = self._product("nvb,ndb->nvd", flat, poses)
        d_weights = d_weights.reshape(inputs, outputs, size, input_size).swapaxes(2, 3)
        return d_poses.astype(poses.dtype), d_weights.astype(weights.dtype)

    def _couplings(self, query: Array | None) -> Array:
        logits = [
            x for x in (self._prior, None if query is None else self._agree(query)) if x is not None
        ]
        couplings = couple(functools.reduce(jnp.add, logits), self._options.leaky, axis=2)
        return lax.stop_gradient(couplings) if self._options.stop_gradient else couplings

    def _logit_gradient(self, couplings: Array, d_totals: Array) -> Array:
        """It is the same with a leak, whose own cotangent is zero."""
        d_couplings = self._agree(d_totals)
        return couplings * (d_couplings - (couplings * d_couplings).sum(2, keepdims=True))

    def _agree(self, query: Array) -> Array:
        query = jnp.moveaxis(query, 0, -1)

        def visit(block: tuple[Array, Array]) -> Array:
            poses, weights = block
            sought = self._product("njde,jeb->jndb", weights, query)
            return (sought * poses[None]).sum(2).swapaxes(0, 1)

        return lax.map(jax.checkpoint(visit), (self._poses, self._weights))

    def _total(self) -> Array:
        blocks, outputs, size, columns = self._matrices.shape
        rows = self._matrices.reshape(blocks, -1, columns)
        totals = self._product("kvm,kmb->kvb", rows, self._poses.reshape(blocks, columns, -1))
        return totals.sum(0).T.reshape(-1, outputs, size)

    def _pool(self, shares: Array) -> Array:
        def visit(totals: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
            poses, matrices, shares = block
            shared = shares.swapaxes(0, 1)[:, :, None] * poses[None]
            shared = shared.reshape(len(matrices), -1, poses.shape[-1])
            return totals + self._product("jem,jmb->jeb", matrices, shared), None

        zeros = jnp.zeros_like(shares, shape=(*self._matrices.shape[1:3], shares.shape[-1]))
        totals, _ = lax.scan(jax.checkpoint(visit), zeros, (self._poses, self._matrices, shares))
        return jnp.moveaxis(totals, -1, 0)

    def _product(self, subscripts: str, left: Array, right: Array) -> Array:
        """In the type of `left`, which may be half precision, but summed in at least float32."""
        wide, right = float_types(left)[1], right.astype(left.dtype)
        if jax.default_backend() == "cpu":  # which lacks some products of mixed types
            left, right = left.astype(wide), right.astype(wide)
        precision = self._options.precision
        return jnp.einsum(subscripts, left, right, precision=precision, preferred_element_type=wide)

    def _batch_first(self, blocks: Array) -> Array:
        return jnp.moveaxis(blocks.reshape(-1, *blocks.shape[2:])[: self._inputs], -1, 0)
