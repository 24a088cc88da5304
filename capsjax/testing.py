"""The checks that every built-in routing rule passes, for use on a rule of your own.

A rule here is `rule(votes, *, mask=None) -> Routed`; bind anything else with `functools.partial`.
It may take an `output_mask` too, which is then checked.
Call `check_rule(rule)`, or make each of `CHECKS` a test of its own. A network with its softmax on
the wrong axis still learns MNIST well, so accuracy is no substitute.
"""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from capsjax.routing import Routed

Rule = Callable[..., Routed]
_BATCH, _INPUTS, _OUTPUTS, _SIZE = 2, 7, 3, 4


def check_shapes(rule: Rule) -> None:
    """The results have the shapes of `Routed`, with any number of batch axes."""
    for batch in [(), (2,), (2, 5)]:
        routed = jax.eval_shape(rule, jnp.zeros((*batch, _INPUTS, _OUTPUTS, _SIZE)))
        wanted = [(*batch, _OUTPUTS, _SIZE), (*batch, _OUTPUTS), (*batch, _INPUTS, _OUTPUTS)]
        _require([x.shape for x in routed] == wanted, f"expected {wanted}, but got {routed}")


def check_couplings_share_each_input(rule: Rule) -> None:
    """An input's couplings add up to at most 1. They do not if the softmax is over the inputs."""
    for votes in (_votes(), _votes().swapaxes(1, 2)):
        couplings = np.asarray(jax.jit(rule)(votes).couplings)
        most = couplings.sum(-1).max()
        _require(
            couplings.min() >= 0 and most <= 1 + 1e-4,
            f"an input's couplings add up to {most:.3g}; is the softmax over the outputs?",
        )


def check_batch_independence(rule: Rule) -> None:
    """An example's result depends neither on its neighbours nor on earlier calls."""
    votes, route = _votes(), jax.jit(rule)
    first, beside_others = route(votes), route(votes.at[1:].multiply(-3))
    _same(*(jax.tree.map(lambda x: x[0], each) for each in (first, beside_others)))


def check_input_permutation(rule: Rule) -> None:
    """Reordering the inputs reorders the couplings, and changes nothing else."""
    votes, route, order = _votes(), jax.jit(rule), np.array([3, 0, 6, 1, 5, 2, 4])
    routed = route(votes)
    _same(route(votes[:, order]), routed._replace(couplings=routed.couplings[:, order]))


def check_output_permutation(rule: Rule) -> None:
    """Reordering the outputs reorders every result."""
    votes, route, order = _votes(), jax.jit(rule), np.array([2, 0, 1])
    poses, activations, couplings = route(votes)
    _same(
        route(votes[:, :, order]), (poses[:, order], activations[:, order], couplings[..., order])
    )


def check_mask(rule: Rule) -> None:
    """Padding has no couplings and no effect, whatever it holds. Alone, it activates nothing."""
    votes, kept = _votes(), 4
    mask = jnp.broadcast_to(jnp.arange(_INPUTS) < kept, (_BATCH, _INPUTS))
    route = jax.jit(lambda votes, mask: rule(votes, mask=mask))
    poses, activations, couplings = jax.jit(rule)(votes[:, :kept])
    padded = jnp.pad(couplings, [(0, 0), (0, _INPUTS - kept), (0, 0)])
    _same(route(votes.at[:, kept:].set(jnp.nan), mask), (poses, activations, padded))
    gradient = jax.jit(jax.grad(lambda x: route(x, mask).poses.sum()))
    _finite(gradient(votes.at[:, kept:].set(jnp.nan)), "in the gradient, from the padding")
    empty = route(votes, jnp.zeros_like(mask))
    _finite(empty, "with every input masked")
    _require(not empty.activations.any(), "every input is masked, but an output is active")


def check_output_mask(rule: Rule) -> None:
    """A masked output is zero and has no effect, whatever its votes hold, and all may be masked.

    The option is not required: a rule with no argument called `output_mask` passes.
    """
    if "output_mask" not in inspect.signature(rule).parameters:
        return
    votes, kept = _votes(), _OUTPUTS - 1
    mask = jnp.broadcast_to(jnp.arange(_OUTPUTS) < kept, (_BATCH, _OUTPUTS))
    route = jax.jit(lambda votes, mask: rule(votes, output_mask=mask))
    padded = votes.at[:, :, kept:].set(jnp.nan)
    routed, fewer = route(padded, mask), jax.jit(rule)(votes[:, :, :kept])
    _same(routed, jax.tree.map(_padded_like, fewer, routed))
    gradient = jax.jit(jax.grad(lambda x, mask: sum(each.sum() for each in route(x, mask))))
    _finite(gradient(padded, mask), "in the gradient, from a masked output")
    nothing = jnp.zeros_like(mask)
    _require(not any(x.any() for x in route(votes, nothing)), "all masked, but not all zero")
    _finite(gradient(votes, nothing), "in the gradient, with every output masked")


def check_finite_gradients(rule: Rule) -> None:
    """Values and gradients are finite at zero, at equal votes, and at very small and large ones."""
    total = jax.jit(jax.value_and_grad(lambda x: sum(jnp.sin(each).sum() for each in rule(x))))
    votes = _votes()
    cases = {"zero": 0 * votes, "equal": 0 * votes + 1, "tiny": 1e-20 * votes, "large": 1e4 * votes}
    for name, case in cases.items():
        _finite(total(case), f"at {name} votes")


def check_dtypes(rule: Rule) -> None:
    """Half-precision votes give results of their own type, computed in at least float32."""
    route = jax.jit(rule)
    for dtype in (jnp.bfloat16, jnp.float16):
        votes = _votes().astype(dtype)
        routed = route(votes)
        _require({x.dtype for x in routed} == {votes.dtype}, f"{votes.dtype} became another type")
        _same(routed, route(votes.astype(jnp.float32)), tolerance=2e-2)
        _finite(route(100 * votes), f"at large {votes.dtype} votes")


def check_jit_and_vmap(rule: Rule) -> None:
    """Compiling changes nothing, and mapping over examples is the same as a batch."""
    votes = _votes()
    routed = jax.jit(rule)(votes)
    _same(rule(votes), routed)
    _same(jax.jit(jax.vmap(rule))(votes), routed)


CHECKS: tuple[Callable[[Rule], None], ...] = (
    check_shapes,
    check_couplings_share_each_input,
    check_batch_independence,
    check_input_permutation,
    check_output_permutation,
    check_mask,
    check_output_mask,
    check_finite_gradients,
    check_dtypes,
    check_jit_and_vmap,
)
"""Each takes a rule, and raises if it fails."""


def check_rule(rule: Rule) -> None:
    """Runs all `CHECKS`, and raises one `AssertionError` that names each that fails."""
    failures = []
    for check in CHECKS:
        try:
            with jax.default_matmul_precision("highest"):
                check(rule)
        except Exception as error:  # a rule that cannot take a mask, say, fails that check
            failures.append(f"{check.__name__}: {error}")
    _require(not failures, "\n".join(["The rule fails these checks.", *failures]))


def _votes() -> jax.Array:
    draws = np.random.default_rng(0).standard_normal((_BATCH, _INPUTS, _OUTPUTS, _SIZE))
    return jnp.asarray(draws, jnp.float32)


def _padded_like(array: jax.Array, larger: jax.Array) -> jax.Array:
    return jnp.pad(array, [(0, n - m) for m, n in zip(array.shape, larger.shape, strict=True)])


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _same(actual: Any, expected: Any, tolerance: float = 1e-3) -> None:
    for name, got, wanted in zip(Routed._fields, actual, expected, strict=True):
        got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
        error = np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1e-6)
        _require(error <= tolerance, f"the {name} differ by a relative {error:.2g}")


def _finite(arrays: Any, where: str) -> None:
    leaves = (np.asarray(x, np.float32) for x in jax.tree.leaves(arrays))
    _require(all(np.isfinite(x).all() for x in leaves), f"NaN or infinity {where}")
