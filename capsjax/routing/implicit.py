"""Votes as the rules use them, which need not mean that they are ever stored."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax import native
from capsjax.precision import float_types
from capsjax.routing import quadratic
from capsjax.routing.options import without_padding
from capsjax.routing.outputs import kept_pairs, kept_weights
from capsjax.routing.shared import coupled_sums
from capsjax.routing.votes import are_shared, compute_matrix_votes, compute_votes

LEAST_MASS = 1e-8


class Votes:
    """Stands for `û`, `[..., I, J, E]`. A subclass is a pytree, and overrides what it can."""

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> jnp.dtype:
        return jnp.result_type(*jax.tree.leaves(self))

    def array(self) -> Array:
        """The votes themselves."""
        raise NotImplementedError

    def prepared(self, dtype: jnp.dtype, mask: Array | None, output_mask: Array | None) -> Self:
        """In the type to compute in, and with finite values in place of any padding."""
        votes = self.masked(mask).with_outputs(output_mask)
        return jax.tree.map(lambda array: array.astype(dtype), votes)

    def masked(self, mask: Array | None) -> Self:
        """With the poses or votes zeroed where `mask`, `[..., I]`, is false."""
        raise NotImplementedError

    def with_outputs(self, output_mask: Array | None) -> Self:
        """With the votes or weights zeroed where `output_mask`, `[..., J]`, is false."""
        raise NotImplementedError

    def zero_logits(self) -> Array:
        """`[..., I, J]`, of the votes' type, also under `shard_map`."""
        return jnp.zeros_like(jax.tree.leaves(self)[0], shape=self.shape[:-1])

    def pool(self, shares: Array, precision: lax.PrecisionLike = None) -> Array:
        """`Σ_i shares_ij û_ij`."""
        return jnp.einsum("...ij,...ije->...je", shares, self.array(), precision=precision)

    def total(self, mask: Array | None, precision: lax.PrecisionLike = None) -> Array:
        """`Σ_i û_ij`, without the padding."""
        return self.pool(without_padding(self.zero_logits() + 1, mask), precision)

    def agree(self, query: Array, precision: lax.PrecisionLike = None) -> Array:
        """`û_ij · query_j`."""
        return jnp.einsum("...ije,...je->...ij", self.array(), query, precision=precision)

    def moments(self, shares: Array, mass: Array) -> tuple[Array, Array]:
        """`μ_j = Σ_i w_ij û_ij` and `Σ_i w_ij (û_ij − μ_j)²`, for `w = shares / (mass + ε)`.

        The `mass` is the sum of the shares, `[..., J]`.
        """
        votes, totals = self.array(), mass[..., None] + LEAST_MASS
        means = (shares[..., None] * votes).sum(-3) / totals
        squares = jnp.square(votes - means[..., None, :, :])
        return means, (shares[..., None] * squares).sum(-3) / totals

    def distances(self, means: Array, variances: Array) -> Array:
        """`Σ_e (û_ij − μ_j)² / σ²_j`."""
        squares = jnp.square(self.array() - means[..., None, :, :])
        return (squares / variances[..., None, :, :]).sum(-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StoredVotes(Votes):
    """An array of votes."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def array(self) -> Array:
        return self.values

    def masked(self, mask: Array | None) -> Self:
        return dataclasses.replace(self, values=without_padding(self.values, mask))

    def with_outputs(self, output_mask: Array | None) -> Self:
        return dataclasses.replace(self, values=kept_pairs(self.values, output_mask))

    def zero_logits(self) -> Array:
        return jnp.zeros_like(self.values.sum(-1))  # which keeps any explicit sharding

    def total(self, mask: Array | None, precision: lax.PrecisionLike = None) -> Array:
        return self.values.sum(-3)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NativeVotes(Votes):
    """Votes that the native kernels make afresh in each pass, as `quadratic` lays them out."""

    poses: Array  # [..., I, D, R]
    weights: Array  # [I, J, D, E]

    @property
    def shape(self) -> tuple[int, ...]:
        *leading, _, rows = self.poses.shape
        return (*leading, self.weights.shape[1], rows * self.weights.shape[3])

    def array(self) -> Array:
        return self._outward(quadratic.votes(*self._operands), self.poses.shape[:-2])

    def masked(self, mask: Array | None) -> Self:
        return dataclasses.replace(self, poses=without_padding(self.poses, mask))

    def with_outputs(self, output_mask: Array | None) -> Self:
        return dataclasses.replace(self, weights=kept_weights(self.weights, output_mask))

    def pool(self, shares: Array, precision: lax.PrecisionLike = None) -> Array:
        return self._moments(shares, self._zero)[0]

    def agree(self, query: Array, precision: lax.PrecisionLike = None) -> Array:
        return self._score(self._zero, query, self._zero)

    def moments(self, shares: Array, mass: Array) -> tuple[Array, Array]:
        # Squares are summed around the mean, where nothing cancels. The results are the same
        # around any centre, so the centre needs no gradient.
        totals = mass[..., None] + LEAST_MASS
        centres = lax.stop_gradient(self).pool(lax.stop_gradient(shares)) / lax.stop_gradient(
            totals
        )
        firsts, seconds = (each / totals for each in self._moments(shares, centres))
        whole = mass[..., None] / totals  # the sum of the weights, which ε keeps below 1
        means = firsts + whole * centres
        misses = means - centres
        return means, seconds - misses * (2 * firsts - whole * misses)

    def distances(self, means: Array, variances: Array) -> Array:
        return self._score(means, self._zero, 1 / variances)

    @property
    def _operands(self) -> tuple[Array, Array]:
        return self.poses.reshape(-1, *self.poses.shape[-3:]), self.weights

    @property
    def _zero(self) -> Array:
        return jnp.zeros_like(self.poses, shape=(*self.shape[:-3], *self.shape[-2:]))

    def _moments(self, shares: Array, centres: Array) -> list[Array]:
        flat = shares.reshape(-1, *shares.shape[-2:])
        sums = quadratic.moments(*self._operands, self._inward(centres), flat)
        return [self._outward(each, self.poses.shape[:-3]) for each in sums]

    def _score(self, *coefficients: Array) -> Array:
        scores = quadratic.score(*self._operands, *map(self._inward, coefficients))
        return scores.reshape(*self.poses.shape[:-3], *scores.shape[1:])

    def _inward(self, array: Array) -> Array:
        """The kernels have a matrix pose column by column."""
        *_, outputs, size = array.shape
        matrices = array.reshape(-1, outputs, self.poses.shape[-1], self.weights.shape[-1])
        return matrices.swapaxes(-1, -2).reshape(-1, outputs, size)

    def _outward(self, array: Array, leading: tuple[int, ...]) -> Array:
        matrices = array.reshape(*array.shape[:-1], self.weights.shape[-1], self.poses.shape[-1])
        return matrices.swapaxes(-1, -2).reshape(*leading, *array.shape[-2:])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SharedVotes(Votes):
    """The votes of `P` positions of `B` types, whose weights are the same at every position.

    The weights can then be applied once to a query, or to a sum, and not to every input:

        û · q = u · (W q)          Σ c û = W (Σ c u)
    """

    poses: Array  # [..., P, B, R, D], where a vector has one row
    weights: Array  # [B, J, D, E]
    offsets: Array | None = None  # [P, R·E], added to each position's votes

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, positions, types, rows, _ = self.poses.shape
        return (*batch, positions * types, self.weights.shape[1], rows * self.weights.shape[3])

    def array(self) -> Array:
        votes = jnp.moveaxis(compute_votes(self.poses.swapaxes(-3, -2), self.weights), -4, -2)
        votes = votes.reshape(*self.poses.shape[:-2], *self.shape[-2:])
        if self.offsets is not None:
            votes += jnp.broadcast_to(self.offsets[:, None, None], votes.shape)
        return votes.reshape(self.shape)

    def masked(self, mask: Array | None) -> Self:
        mask = None if mask is None else mask.reshape(self.poses.shape[:-2])
        return dataclasses.replace(self, poses=without_padding(self.poses, mask))

    def with_outputs(self, output_mask: Array | None) -> Self:
        return dataclasses.replace(self, weights=kept_weights(self.weights, output_mask))

    def pool(self, shares: Array, precision: lax.PrecisionLike = None) -> Array:
        shares = shares.reshape(*self.poses.shape[:-2], shares.shape[-1])
        pooled = jnp.einsum("...pbj,...pbrd->...bjrd", shares, self.poses, precision=precision)
        totals = self._voted(pooled, precision)
        if self.offsets is not None:
            totals += jnp.einsum("...pbj,pe->...je", shares, self.offsets, precision=precision)
        return totals

    def total(self, mask: Array | None, precision: lax.PrecisionLike = None) -> Array:
        if self.offsets is not None:
            return super().total(mask, precision)
        sums = self.masked(mask).poses.sum(-4)
        totals = jnp.einsum("...brd,bjde->...jre", sums, self.weights, precision=precision)
        return totals.reshape(*totals.shape[:-2], self.shape[-1])

    def agree(self, query: Array, precision: lax.PrecisionLike = None) -> Array:
        sought = self._sought(query, precision)
        logits = jnp.einsum("...pbrd,...bjrd->...pbj", self.poses, sought, precision=precision)
        if self.offsets is not None:
            placed = jnp.einsum("pe,...je->...pj", self.offsets, query, precision=precision)
            logits += placed[..., None, :]
        return logits.reshape(self.shape[:-1])

    def pool_by_agreement(self, query: Array, leaky: bool, precision: lax.PrecisionLike) -> Array:
        """`pool(softmax(agree(query)))` in one pass, for votes without offsets."""
        *batch, positions, types, rows, depth = self.poses.shape
        _, outputs, _, width = self.weights.shape
        count = math.prod(batch)
        # With the outputs first, both products are plain ones, and nothing large is transposed.
        weights = self.weights.swapaxes(0, 1).reshape(outputs, types * depth, width)
        queries = jnp.moveaxis(query, -2, 0).reshape(outputs, count * rows, width)
        sought = jnp.matmul(queries, weights.mT, precision=precision)
        sought = sought.reshape(outputs, count, rows, types, depth).swapaxes(2, 3)
        sums = coupled_sums(
            self.poses.reshape(count, positions, types, rows * depth),
            sought.reshape(outputs, count, types, rows * depth),
            leaky,
            precision,
        )
        sums = sums.reshape(sought.shape).swapaxes(2, 3).reshape(*queries.shape[:2], types * depth)
        totals = jnp.matmul(sums, weights, precision=precision)
        return jnp.moveaxis(totals.reshape(outputs, *batch, rows * width), 0, -2)

    def _sought(self, query: Array, precision: lax.PrecisionLike) -> Array:
        """`W q`, as `[..., B, J, R, D]`."""
        matrices = query.reshape(*query.shape[:-1], self.poses.shape[-2], self.weights.shape[-1])
        return jnp.einsum("bjde,...jre->...bjrd", self.weights, matrices, precision=precision)

    def _voted(self, sums: Array, precision: lax.PrecisionLike) -> Array:
        """`W Σ c u`, as `[..., J, R·E]`."""
        totals = jnp.einsum("...bjrd,bjde->...jre", sums, self.weights, precision=precision)
        return totals.reshape(*totals.shape[:-2], self.shape[-1])


def as_votes(votes: ArrayLike | Votes) -> Votes:
    """What a rule was given, as `Votes`."""
    return votes if isinstance(votes, Votes) else StoredVotes(jnp.asarray(votes))


def votes_of(poses: Array, weights: Array, *, matrix: bool = False) -> Votes:
    """Those of `compute_votes` or `compute_matrix_votes`, stored only if they must be."""
    compute: Any = compute_matrix_votes if matrix else compute_votes
    jax.eval_shape(compute, poses, weights)  # for its checks
    if are_shared(poses, weights):
        return SharedVotes(poses[..., None, None, :], weights.reshape(1, *weights.shape[-3:]))
    if not native.applies(float_types(poses, weights)[1], poses, weights):
        return StoredVotes(compute(poses, weights))
    return NativeVotes(as_rows(poses, weights).swapaxes(-1, -2), weights)


def as_rows(poses: Array, weights: Array) -> Array:
    """`[..., R, D]`: the rows of a matrix pose, or a vector as one row."""
    depth = weights.shape[2]
    return poses.reshape(*poses.shape[:-1], poses.shape[-1] // depth, depth)
