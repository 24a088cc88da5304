"""The checks that every built-in routing rule passes, for use on a rule of your own.

A rule here is `rule(votes, *, mask=None) -> Routed`; bind anything else with `functools.partial`.
If it takes an `output_mask`, `gates`, `initial` poses or a `key`, those are checked too, and so are
`params` if they are bound, and votes that are not stored if it is annotated to take `Votes`.
Call `check_rule(rule)`, or make each of `CHECKS` a test of its own. A network with its softmax on
the wrong axis still learns MNIST well, so accuracy is no substitute.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from capsjax.routing import Routed, compute_votes, votes_of
from capsjax.routing.trace import takes_votes

Rule = Callable[..., Routed]
_BATCH, _INPUTS, _OUTPUTS, _SIZE = 2, 7, 3, 4
_RANDOM: Any = object()


def check_shapes(rule: Rule) -> None:
    """The results have the shapes of `Routed`, with any number of batch axes."""
    for batch in [(), (2,), (2, 5)]:
        routed = jax.eval_shape(_keyed(rule), jnp.zeros((*batch, _INPUTS, _OUTPUTS, _SIZE)))
        wanted = [(*batch, _OUTPUTS, _SIZE), (*batch, _OUTPUTS), (*batch, _INPUTS, _OUTPUTS)]
        _require([x.shape for x in routed] == wanted, f"expected {wanted}, but got {routed}")


def check_couplings_share_each_input(rule: Rule) -> None:
    """An input's couplings add up to at most 1. They do not if the softmax is over the inputs."""
    for votes in (_votes(), _votes()[:, :2]):
        couplings = np.asarray(jax.jit(_keyed(rule))(votes).couplings)
        most = couplings.sum(-1).max()
        _require(
            couplings.min() >= 0 and most <= 1 + 1e-4,
            f"an input's couplings add up to {most:.3g}; is the softmax over the outputs?",
        )


def check_batch_independence(rule: Rule) -> None:
    """An example's result depends neither on its neighbours nor on earlier calls."""
    votes, route = _votes(), jax.jit(_keyed(rule))
    first, beside_others = route(votes), route(votes.at[1:].multiply(-3))
    _same(*(jax.tree.map(lambda x: x[0], each) for each in (first, beside_others)))


def check_input_permutation(rule: Rule) -> None:
    """Reordering the inputs reorders the couplings, and changes nothing else."""
    if (rule := _started(rule, _initial())) is _RANDOM:
        return
    votes, route, order = _votes(), jax.jit(rule), np.array([3, 0, 6, 1, 5, 2, 4])
    routed = route(votes)
    _same(route(votes[:, order]), routed._replace(couplings=routed.couplings[:, order]))


def check_output_permutation(rule: Rule) -> None:
    """Reordering the outputs, and any initial poses, reorders every result."""
    votes, order = _votes(), np.array([2, 0, 1])
    if (in_order := _started(rule, _initial())) is _RANDOM:
        return
    poses, activations, couplings = jax.jit(in_order)(votes)
    reordered = jax.jit(_started(rule, _initial()[order]))(votes[:, :, order])
    _same(reordered, (poses[:, order], activations[:, order], couplings[..., order]))


def check_mask(rule: Rule) -> None:
    """Padding has no couplings and no effect, whatever it holds. Alone, it activates nothing."""
    votes, kept, is_random = _votes(), 4, _started(rule, _initial()) is _RANDOM
    rule = _keyed(rule)
    mask = jnp.broadcast_to(jnp.arange(_INPUTS) < kept, (_BATCH, _INPUTS))
    route = jax.jit(lambda votes, mask: rule(votes, mask=mask))
    poses, activations, couplings = jax.jit(rule)(votes[:, :kept])
    padded = jnp.pad(couplings, [(0, 0), (0, _INPUTS - kept), (0, 0)])
    expected = route(votes, mask) if is_random else (poses, activations, padded)
    _same(route(votes.at[:, kept:].set(jnp.nan), mask), expected)
    gradient = jax.jit(jax.grad(lambda x: route(x, mask).poses.sum()))
    _finite(gradient(votes.at[:, kept:].set(jnp.nan)), "in the gradient, from the padding")
    empty = route(votes, jnp.zeros_like(mask))
    _finite(empty, "with every input masked")
    _require(not empty.activations.any(), "every input is masked, but an output is active")


def check_output_mask(rule: Rule) -> None:
    """A masked output is zero and has no effect, whatever its votes hold, and all may be masked.

    The option is not required: a rule with no argument called `output_mask` passes.
    """
    if not _takes(rule, "output_mask") or _started(rule, _initial()) is _RANDOM:
        return
    whole, rule = _started(rule, _initial()[:-1]), _started(rule, _initial())
    votes, kept = _votes(), _OUTPUTS - 1
    mask = jnp.broadcast_to(jnp.arange(_OUTPUTS) < kept, (_BATCH, _OUTPUTS))
    route = jax.jit(lambda votes, mask: rule(votes, output_mask=mask))
    padded = votes.at[:, :, kept:].set(jnp.nan)
    routed, fewer = route(padded, mask), jax.jit(whole)(votes[:, :, :kept])
    _same(routed, jax.tree.map(_padded_like, fewer, routed))
    gradient = jax.jit(jax.grad(lambda x, mask: sum(each.sum() for each in route(x, mask))))
    _finite(gradient(padded, mask), "in the gradient, from a masked output")
    nothing = jnp.zeros_like(mask)
    _require(not any(x.any() for x in route(votes, nothing)), "all masked, but not all zero")
    _finite(gradient(votes, nothing), "in the gradient, with every output masked")


def check_finite_gradients(rule: Rule) -> None:
    """Values and gradients are finite at zero, at equal votes, and at very small and large ones."""
    total = jax.jit(jax.value_and_grad(lambda x: _scalar(_keyed(rule)(x))))
    votes = _votes()
    cases = {"zero": 0 * votes, "equal": 0 * votes + 1, "tiny": 1e-20 * votes, "large": 1e4 * votes}
    for name, case in cases.items():
        _finite(total(case), f"at {name} votes")


def check_dtypes(rule: Rule) -> None:
    """Half-precision votes give results of their own type, computed in at least float32."""
    route = jax.jit(_keyed(rule))
    for dtype in (jnp.bfloat16, jnp.float16):
        votes = _votes().astype(dtype)
        routed = route(votes)
        _require({x.dtype for x in routed} == {votes.dtype}, f"{votes.dtype} became another type")
        _same(routed, route(votes.astype(jnp.float32)), tolerance=2e-2)
        _finite(route(100 * votes), f"at large {votes.dtype} votes")


def check_jit_and_vmap(rule: Rule) -> None:
    """Compiling changes nothing, and mapping over examples is the same as a batch."""
    votes, keyed = _votes(), _keyed(rule)
    _same(keyed(votes), jax.jit(keyed)(votes))
    if (rule := _started(rule, _initial())) is not _RANDOM:
        _same(jax.jit(jax.vmap(rule))(votes), jax.jit(rule)(votes))


def check_gates(rule: Rule) -> None:
    """A gate of 0 is as good as dropping the input, and a gate of 2 as good as repeating it."""
    if not _takes(rule, "gates") or (rule := _started(rule, _initial())) is _RANDOM:
        return
    gates = np.array([0, 2] + [1] * (_INPUTS - 2))
    routed = jax.jit(functools.partial(rule, gates=gates.astype(np.float32)))(_votes())
    poses, activations, couplings = jax.jit(rule)(_votes().at[:, 0].set(_votes()[:, 1]))
    _same(routed, (poses, activations, couplings * gates[None, :, None]))


def check_initial_poses(rule: Rule) -> None:
    """Initial poses, `[J, E]` for all examples or `[..., J, E]` for each, steer the result."""
    if _takes(rule, "initial"):
        route = jax.jit(lambda initial: _keyed(rule)(_votes(), initial=initial))
        routed = route(_initial())
        _same(route(jnp.stack([_initial()] * _BATCH)), routed)
        _require(_differ(route(-_initial()), routed), "the initial poses have no effect")


def check_key(rule: Rule) -> None:
    """All chance is the key's: the same one repeats the result, and another changes it."""
    _same(_keyed(rule)(_votes()), _keyed(rule)(_votes()), 0)
    if _takes(rule, "key"):
        _require(_differ(*(_keyed(rule, x)(_votes()) for x in (0, 1))), "the key has no effect")


def check_params(rule: Rule) -> None:
    """Each of the bound `params` gets a finite gradient that is not zero."""
    if (params := getattr(rule, "keywords", {}).get("params")) is None:
        return
    gradients = jax.jit(jax.grad(lambda x: _scalar(_keyed(rule)(_votes(), params=x))))(params)
    _finite(gradients, "in the gradient of the parameters")
    for path, gradient in jax.tree.leaves_with_path(gradients):
        _require(gradient.any(), f"params{jax.tree_util.keystr(path)} gets no gradient")


def check_votes_need_not_be_stored(rule: Rule) -> None:
    """A rule that takes `Votes` has the same results and gradients as for their array."""
    if not takes_votes(rule):
        return
    poses, weights = _votes()[:, :, 0, :2], jnp.moveaxis(_votes(), 0, 2) / 2

    @functools.partial(jax.jit, static_argnums=0)
    def results(make: Callable[..., Any], weights: jax.Array, mask: jax.Array | None) -> Any:
        routed, backward = jax.vjp(lambda x: _keyed(rule)(make(x, weights), mask=mask), poses)
        return routed, backward(jax.tree.map(jnp.cos, routed))[0]

    for case in ((weights, None), (weights[0], poses[..., 0] > 0)):
        (routed, gradient), (expected, wanted) = (
            results(x, *case) for x in (votes_of, compute_votes)
        )
        _same(routed, expected)
        _require(abs(gradient - wanted).max() <= 1e-3 * abs(wanted).max(), "the gradients differ")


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
    check_gates,
    check_initial_poses,
    check_key,
    check_params,
    check_votes_need_not_be_stored,
)
"""Each takes a rule, and raises if it fails."""


def check_rule(rule: Rule, params_init: Callable[..., Any] | None = None) -> None:
    """Runs all `CHECKS`, and raises one `AssertionError` that names each that fails.

    `params_init` is as for `register_rule`.
    """
    failures = []
    if params_init:
        params = params_init(jax.random.key(0), (_INPUTS, _OUTPUTS, _SIZE))
        rule = functools.partial(rule, params=params)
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


def _initial() -> jax.Array:
    return _votes()[0, 0] + _votes()[1, 1]


def _takes(rule: Rule, name: str) -> bool:
    return name in inspect.signature(rule).parameters


def _keyed(rule: Rule, seed: int = 0) -> Rule:
    return functools.partial(rule, key=jax.random.key(seed)) if _takes(rule, "key") else rule


def _started(rule: Rule, initial: jax.Array) -> Rule:
    """The rule from these poses, or `_RANDOM` if chance still breaks its symmetries."""
    if _takes(rule, "initial"):
        rule = functools.partial(rule, initial=initial)
    votes = _votes()[:, :, : len(initial)]
    is_random = _takes(rule, "key") and _differ(*(_keyed(rule, x)(votes) for x in (0, 1)))
    return _RANDOM if is_random else _keyed(rule)


def _differ(first: Routed, second: Routed) -> bool:
    return not all(map(np.array_equal, first, second))


def _scalar(routed: Routed) -> Any:
    return sum(jnp.sin(each).sum() for each in routed)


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
