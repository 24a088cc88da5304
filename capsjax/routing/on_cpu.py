"""The passes of dynamic routing on the native kernels. `kernels/routing.cc` has the equations."""

import functools
import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from capsjax import native
from capsjax.routing.options import couple
from capsjax.routing.passes import History, Operands, Options

# Work is cut into about this many tasks, by the shapes alone, so that threads change no sum.
_TASKS = 16
_EXAMPLES_IN_TASK, _INPUTS_IN_GROUP = 16, 4
# The weights of a part should stay in the shared cache, and those of a block in a core's own.
_WEIGHTS_IN_PART, _WEIGHTS_IN_BLOCK = 2**19, 2**15
# The kernels put an example in each lane, so a large layer routes a lone one faster by its votes,
# which are smaller than the weights.
_FEWEST_WEIGHTS_FOR_LONE_VOTES, _MOST_TERMS_IN_LONE_VOTES = 2**18, 16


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
    """`Passes` that keep nothing, as each makes the couplings afresh.

    The poses may be matrices, `[B, I, D, R]`, as `quadratic` lays them out.
    """

    platform: ClassVar[str | None] = "cpu"

    def __init__(self, operands: Operands, options: Options) -> None:
        poses, weights, prior = operands
        self._shape, self._options = poses.shape, options
        self._operands = Operands(poses.reshape(*poses.shape[:3], -1), weights, prior)
        size = weights.shape[3] * self._operands.poses.shape[3]
        self._totals = (input_parts(poses, weights), len(poses), weights.shape[1], size)
        is_large = weights.size >= _FEWEST_WEIGHTS_FOR_LONE_VOTES and len(poses) == 1
        is_lone = is_large and poses.ndim == 3 and poses.shape[2] <= _MOST_TERMS_IN_LONE_VOTES
        self._votes = _lone_votes(poses[0], weights) if is_lone else None

    def pool(self, query: Array | None) -> tuple[Array, None]:
        if self._votes is None:
            return self._call("routing_pool", [self._totals, None], query)[0], None
        prior = self._operands.prior
        logits = jnp.zeros_like(self._votes[0, :, :1].T) if prior is None else prior[0]
        if query is not None:
            logits += jnp.einsum("ije,je->ij", self._votes, query[0])
        return (couple(logits, self._options.leaky)[..., None] * self._votes).sum(0)[None], None

    def pool_with_loads(self, query: Array) -> list[Array]:
        """The totals, and the sum of each output's couplings."""
        return self._call("routing_pool", [self._totals, self._totals[:-1]], query)

    def pool_backward(
        self, query: Array, kept: None, d_totals: Array, d_loads: Array | None = None
    ) -> tuple[Array, None]:
        arrays = query, d_totals, d_loads
        return self._call("routing_pool_backward", [self._totals], *arrays)[0], None

    def votes_backward(
        self, first: History | None, later: History | None, d_loads: Array | None = None
    ) -> Operands:
        d_totals = [first.d_totals[None]] if first else []
        d_totals += [later.d_totals] if later else []
        prior = self._operands.prior
        d_poses, d_weights, d_prior = pull_back(
            "routing_votes_backward",
            [None if prior is None else prior.shape],
            *(*self._operands, later and later.queries, jnp.concatenate(d_totals), d_loads),
            leaky=self._options.leaky,
            stop_gradient=self._options.stop_gradient,
        )
        return Operands(d_poses.reshape(self._shape), d_weights, None if prior is None else d_prior)

    def _call(self, kernel: str, results: list[Any], *more: Array | None) -> list[Array]:
        parts = native.call(kernel, results, *self._operands, *more, leaky=self._options.leaky)
        return [native.total(each) for each in parts if each.size]


def _lone_votes(poses: Array, weights: Array) -> Array:
    """Those of one example, in one pass over the weights. XLA's products would be many and tiny."""
    rows = enumerate(jnp.unstack(weights, axis=-2))
    return functools.reduce(jnp.add, (poses[:, d, None, None] * row for d, row in rows))
