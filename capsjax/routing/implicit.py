"""Votes as the rules use them, which need not mean that they are ever stored."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.routing import quadratic
from capsjax.routing.options import couple, without_padding
from capsjax.routing.outputs import kept_pairs, kept_weights
from capsjax.routing.passes import Options
from capsjax.routing.shared import coupled_sums
from capsjax.routing.votes import are_shared, compute_matrix_votes, compute_votes
from capsjax.varying import is_explicitly_sharded

LEAST_MASS = 1e-8
storing_votes: Any = jax.make_user_context(False)
"""`with storing_votes(True):` makes the votes once, which is the simplest program to translate."""


class Votes:
    """Stands for the votes `û`, `[..., I, J, E]`, which need not have been made.

    It is a pytree with a `shape`, an `ndim` and a `dtype`. `agree`, `pool` and the like take it.
    """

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
        """`[..., I, J]`, of the votes' type, also on a mesh."""
        if is_explicitly_sharded(*jax.tree.leaves(self)):
            return jnp.zeros_like(self.array()[..., 0])  # XLA drops the votes themselves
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

    def attend(self, query: Array, prior: Array | None, options: Options) -> list[Array]:
        """`Σ_i c_ij û_ij` and `Σ_i c_ij`, where `c` is the softmax of `prior + agree(query)`."""
        logits = self.agree(query, options.precision)
        couplings = couple(logits if prior is None else logits + prior, options.leaky)
        return [self.pool(couplings, options.precision), couplings.sum(-2)]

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

    def total(self, mask: Array | None, precision: lax.PrecisionLike = None) -> Array:
        return self.values.sum(-3)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FreshVotes(Votes):
    """Votes that are made afresh in each pass, as `quadratic` lays them out."""

    poses: Array  # [..., I, D, R]
    weights: Array  # [I, J, D, E]

    @property
    def shape(self) -> tuple[int, ...]:
        *leading, _, rows = self.poses.shape
        return (*leading, self.weights.shape[1], rows * self.weights.shape[3])

    def array(self) -> Array:
        return self._outward(quadratic.votes(self.poses, self.weights))

    def masked(self, mask: Array | None) -> Self:
        return dataclasses.replace(self, poses=without_padding(self.poses, mask))

    def with_outputs(self, output_mask: Array | None) -> Self:
        return dataclasses.replace(self, weights=kept_weights(self.weights, output_mask))

    def pool(self, shares: Array, precision: lax.PrecisionLike = None) -> Array:
        return self._moments(shares, self._zero, precision)[0]

    def total(self, mask: Array | None, precision: lax.PrecisionLike = None) -> Array:
        poses = self.masked(mask).poses
        totals = jnp.einsum("...idr,ijde->...jre", poses, self.weights, precision=precision)
        return lax.collapse(totals, -2)

    def agree(self, query: Array, precision: lax.PrecisionLike = None) -> Array:
        return self._score(self._zero, query, self._zero, precision=precision)

    def attend(self, query: Array, prior: Array | None, options: Options) -> list[Array]:
        prior = None if prior is None else jnp.broadcast_to(prior, self.shape[:-1])
        sums, loads = quadratic.attend(
            self.poses, self.weights, prior, self._inward(query), options
        )
        return [self._outward(sums), loads]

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
    def _zero(self) -> Array:
        return jnp.zeros_like(self.poses, shape=(*self.shape[:-3], *self.shape[-2:]))

    def _moments(self, shares: Array, centres: Array, precision: Any = None) -> list[Array]:
        sums = quadratic.moments(self.poses, self.weights, self._inward(centres), shares, precision)
        return list(map(self._outward, sums))

    def _score(self, *terms: Array, precision: lax.PrecisionLike = None) -> Array:
        inward = map(self._inward, terms)
        return quadratic.score(self.poses, self.weights, *inward, precision=precision)

    def _inward(self, array: Array) -> Array:
        """The kernels have a matrix pose column by column."""
        return _transposed(array, self.poses.shape[-1])

    def _outward(self, array: Array) -> Array:
        return _transposed(array, self.weights.shape[-1])


def _transposed(matrices: Array, rows: int) -> Array:
    shape = (*matrices.shape[:-1], rows, matrices.shape[-1] // rows)
    return matrices.reshape(shape).mT.reshape(matrices.shape)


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

    def attend(self, query: Array, prior: Array | None, options: Options) -> list[Array]:
        sums, loads = super().attend(query, prior, options)  # XLA drops what is not used
        if prior is None and self.offsets is None:
            sums = self._in_one_pass(query, options.leaky, options.precision)
        return [sums, loads]

    def _in_one_pass(self, query: Array, leaky: bool, precision: lax.PrecisionLike) -> Array:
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


def votes_of(poses: ArrayLike, weights: ArrayLike, *, matrix: bool = False) -> Votes:
    """The votes of `compute_votes`, or of `compute_matrix_votes`, without making them.

    Every built-in rule takes these in place of an array, and so does any that is made of `agree`,
    `pool` and `attend`.

    >>> votes_of(jnp.ones((2, 6, 8)), jnp.ones((6, 10, 8, 16))).shape
    (2, 6, 10, 16)
    """
    poses, weights = jnp.asarray(poses), jnp.asarray(weights)
    compute: Any = compute_matrix_votes if matrix else compute_votes
    if 0 in jax.eval_shape(compute, poses, weights).shape:  # this also checks the shapes
        return StoredVotes(compute(poses, weights))
    if are_shared(poses, weights):
        return SharedVotes(poses[..., None, None, :], weights.reshape(1, *weights.shape[-3:]))
    if storing_votes.value:
        return StoredVotes(compute(poses, weights))
    return FreshVotes(as_rows(poses, weights).swapaxes(-1, -2), weights)


def as_rows(poses: Array, weights: Array) -> Array:
    """`[..., R, D]`: the rows of a matrix pose, or a vector as one row."""
    depth = weights.shape[2]
    return poses.reshape(*poses.shape[:-1], poses.shape[-1] // depth, depth)
