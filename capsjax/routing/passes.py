"""What fused routing asks of the code that passes over the votes. `B` is the one batch axis."""

from typing import Any, ClassVar, NamedTuple, Protocol

from jax import Array, lax


class Operands(NamedTuple):
    """Poses `[B, I, D]`, weights `[I, J, D, E]`, and any prior `[B, I, J]`; or their cotangents."""

    poses: Array
    weights: Array
    prior: Array | None


class Options(NamedTuple):
    """As for `dynamic_routing`."""

    iterations: int = 3
    leaky: bool = False
    stop_gradient: bool = False
    precision: lax.PrecisionLike = None


class History(NamedTuple):
    """What the last pass is told of an iteration, or of several along a first axis.

    Attributes:
        queries: `q`, `[B, J, E]`. The first iteration has none.
        d_totals: `g`, the cotangent of its totals.
        kept, kept_backward: the second results of its `pool` and its `pool_backward`.
    """

    queries: Any
    d_totals: Array
    kept: Any
    kept_backward: Any = None


class Passes(Protocol):
    """With couplings `c = softmax(prior + û · query)`, or without a query those of the prior.

    Attributes:
        platform: the one that they are for, or None for all.
    """

    platform: ClassVar[str | None]

    def __init__(self, operands: Operands, options: Options) -> None: ...

    def pool(self, query: Array | None) -> tuple[Array, Any]:
        """The totals `Σ_i c_ij û_ij`, and whatever the later passes want kept."""

    def pool_backward(self, query: Array, kept: Any, d_totals: Array) -> tuple[Array, Any]:
        """The query's cotangent, and whatever the last pass wants kept."""

    def votes_backward(self, first: History | None, later: History | None) -> Operands:
        """The operands' cotangents, from the iterations that pass any on."""
