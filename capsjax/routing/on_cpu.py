"""The passes of fused routing on the native kernels, each beside its twin in plain JAX."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from capsjax import native
from capsjax.routing.options import couple
from capsjax.routing.passes import History, Operands, Options
from capsjax.routing.votes import compute_votes

# Work is cut into about this many tasks, by the shapes alone, so that threads change no sum.
_TASKS = 16
_EXAMPLES_IN_TASK, _INPUTS_IN_GROUP = 16, 4
# The weights of a part should stay in the shared cache, and those of a block in a core's own.
_WEIGHTS_IN_PART, _WEIGHTS_IN_BLOCK = 2**19, 2**15


def input_parts(poses: Array, weights: Array) -> int:
    """The number of ranges of the inputs that a pass sums apart."""
    wanted = max(weights.size / _WEIGHTS_IN_PART, _TASKS * _EXAMPLES_IN_TASK / max(len(poses), 16))
    return math.ceil(min(wanted, _TASKS, len(weights) / _INPUTS_IN_GROUP))


def pull_back(kernel: str, more: list[Any], *arrays: Any, **options: Any) -> list[Array]:
    """Calls a kernel whose first two inputs are poses and weights, and outputs their cotangents."""
    poses, weights = arrays[:2]
    blocks = math.ceil(min(weights.size / _WEIGHTS_IN_BLOCK, len(weights) / _INPUTS_IN_GROUP))
    parts = math.ceil(min(_TASKS / blocks, len(poses) / _EXAMPLES_IN_TASK))
    results = [poses.shape, (parts, *weights.shape), *more]
    d_poses, d_weights, *rest = native.call(
        kernel, results, *arrays, input_blocks=blocks, **options
    )
    return [d_poses, native.total(d_weights), *rest]


class NativePasses:
    """`Passes` that keep nothing, as each makes the couplings afresh."""

    def __init__(self, operands: Operands, options: Options) -> None:
        self._operands, self._options = operands, options
        poses, weights, _ = operands
        self._parts = input_parts(poses, weights)
        self._pairs = (*poses.shape[:2], weights.shape[1])
        self._totals = (self._parts, len(poses), *weights.shape[1::2])

    def couplings(self, query: Array | None) -> Array:
        def on_cpu(operands: Operands, query: Array | None) -> Array:
            return self._call("routing_couplings", self._pairs, operands, query, parts=self._parts)

        def twin(operands: Operands, query: Array | None) -> Array:
            return self._couple(compute_votes(*operands[:2]), operands.prior, query)

        return native.operation(on_cpu, twin)(self._operands, query)

    def pool(self, query: Array | None) -> tuple[Array, None]:
        def on_cpu(*arrays: Any) -> Array:
            return native.total(self._call("routing_pool", self._totals, *arrays))

        return native.operation(on_cpu, self._pool)(self._operands, query), None

    def pool_backward(self, query: Array, kept: None, d_totals: Array) -> tuple[Array, None]:
        def on_cpu(*arrays: Any) -> Array:
            return native.total(self._call("routing_pool_backward", self._totals, *arrays))

        def twin(operands: Operands, query: Array, d_totals: Array) -> Array:
            return jax.vjp(functools.partial(self._pool, operands), query)[1](d_totals)[0]

        return native.operation(on_cpu, twin)(self._operands, query, d_totals), None

    def votes_backward(self, first: History | None, later: History | None) -> Operands:
        d_totals = [first.d_totals[None]] if first else []
        d_totals += [later.d_totals] if later else []
        operation = native.operation(self._votes_backward, self._votes_backward_twin)
        return operation(self._operands, later and later.queries, jnp.concatenate(d_totals))

    def _votes_backward(self, operands: Operands, queries: Any, d_totals: Array) -> Operands:
        poses, weights, prior = operands
        d_poses, d_weights, d_prior = pull_back(
            "routing_votes_backward",
            [None if prior is None else prior.shape],
            *(poses[..., None], weights, prior, queries, d_totals),
            leaky=self._options.leaky,
            stop_gradient=self._options.stop_gradient,
        )
        return Operands(d_poses[..., 0], d_weights, None if prior is None else d_prior)

    def _votes_backward_twin(self, operands: Operands, queries: Any, d_totals: Array) -> Operands:
        if queries is None or len(queries) < len(d_totals):  # a zero query is as good as none
            zero = jnp.zeros_like(d_totals[:1])
            queries = zero if queries is None else jnp.concatenate([zero, queries])

        def all_totals(operands: Operands) -> Array:
            return jax.vmap(functools.partial(self._pool, operands))(queries)

        return jax.vjp(all_totals, operands)[1](d_totals)[0]

    def _call(
        self, kernel: str, result: Any, operands: Operands, *more: Any, **options: Any
    ) -> Array:
        poses, weights, prior = operands
        arrays = (poses[..., None], weights, prior, *more)
        return native.call(kernel, [result], *arrays, leaky=self._options.leaky, **options)[0]

    def _couple(self, votes: Array, prior: Array | None, query: Array | None) -> Array:
        logits = jnp.zeros(votes.shape[-2]) if prior is None else prior
        if query is not None:
            agreement = jnp.einsum("bije,bje->bij", votes, query, precision=self._options.precision)
            logits = agreement + jnp.broadcast_to(logits, agreement.shape)
        couplings = couple(logits.astype(votes.dtype), self._options.leaky)
        couplings = jnp.broadcast_to(couplings, votes.shape[:-1])
        return lax.stop_gradient(couplings) if self._options.stop_gradient else couplings

    def _pool(self, operands: Operands, query: Array | None) -> Array:
        votes = compute_votes(*operands[:2], precision=self._options.precision)
        couplings = self._couple(votes, operands.prior, query)
        return jnp.einsum("bij,bije->bje", couplings, votes, precision=self._options.precision)
