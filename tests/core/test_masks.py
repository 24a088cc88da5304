"""What a mask may hold, and what the padding behind it may hold."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax import compute_votes, routing
from capsjax.errors import CapsjaxError
from capsjax.layers import EMRouter, FunctionRouter, InterestCapsules, RoutedCapsules, SetCapsules
from tests.array_rule import nearest_routing
from tests.helpers import assert_close, assert_finite, assert_identical, normal

# As many outputs as inputs, so that one array can be either mask.
POSES, WEIGHTS, MATRICES = normal(8, 3, 4), normal(3, 3, 4, 4), normal(3, 3, 2, 2)
VOTES = np.einsum("bid,ijde->bije", POSES, WEIGHTS)
KEEP = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [0, 1, 0]] * 2, bool)
PADDED = np.where(KEEP[..., None], POSES, np.nan)
ADDITIVE = np.where(KEEP, 0, -1e9)
RULES = {
    "dynamic": functools.partial(capsjax.dynamic_routing, iterations=2, bias=normal(3, 4)),
    "uniform": capsjax.uniform_routing,
    "attention": capsjax.attention_routing,
    "inverted": functools.partial(capsjax.inverted_routing, iterations=2, readout=normal(4)),
    "em": functools.partial(capsjax.em_routing, iterations=2),
}


def applied(module, inputs):
    def call(**masks):
        shapes = jax.eval_shape(module.init, jax.random.key(0), inputs)
        return module.apply(jax.tree.map(lambda x: normal(*x.shape), shapes), inputs, **masks)

    return call


WITH_BOTH_MASKS = {name: functools.partial(rule, VOTES) for name, rule in RULES.items()} | {
    "fused": functools.partial(capsjax.fused_dynamic_routing, POSES, WEIGHTS, 1),
    "fused, shared": functools.partial(capsjax.fused_dynamic_routing, POSES, WEIGHTS[0], 1),
    "trace": functools.partial(routing.trace_dynamic_routing, VOTES, 1),
    "layer": applied(RoutedCapsules(3, 4, EMRouter(1)), POSES),
    "set": applied(SetCapsules(3, 4, EMRouter(1)), POSES),
}
CALLS = WITH_BOTH_MASKS | {
    "pooling": functools.partial(capsjax.iterated_pooling, POSES, 1),
    "cluster": functools.partial(routing.cluster, POSES, normal(3, 2), 1),
    "interests": applied(InterestCapsules(iterations=1), POSES),
    "own rule": applied(FunctionRouter(1, function=nearest_routing), VOTES),
}
MISTAKES = [ADDITIVE, np.where(KEEP, 0, -np.inf), np.where(KEEP, 1, 0.1), 2.0 * KEEP]


@pytest.mark.parametrize(
    ("call", "name"),
    [*((call, "mask") for call in CALLS), *((call, "output_mask") for call in WITH_BOTH_MASKS)],
)
def test_other_values_than_0_and_1_are_refused_or_give_nan(call, name):
    route = jax.jit(lambda mask: CALLS[call](**{name: mask}))
    assert_finite(route(KEEP.astype(float)))
    for mask in MISTAKES:
        with pytest.raises(CapsjaxError, match=f"`{name}` must be(?s:.*)`{name} == 0`"):
            CALLS[call](**{name: mask})
        assert all(np.isnan(x).all() for x in jax.tree.leaves(route(mask)))


@pytest.mark.pure_jax
@pytest.mark.parametrize("name", ["mask", "output_mask"])
def test_masks_of_0_and_1_are_as_booleans(name):
    def route(mask):
        return capsjax.uniform_routing(VOTES, **{name: mask})

    expected = route(KEEP)
    assert_identical(route(ADDITIVE == 0), expected)
    assert_identical(route(KEEP.astype(int).tolist()), expected)
    for dtype in (np.int32, np.float32, jnp.bfloat16):
        assert_identical(route(KEEP.astype(dtype)), expected)
        assert_close(jax.jit(route)(KEEP.astype(dtype)), expected)


@pytest.mark.pure_jax
def test_a_wrong_mask_shows_under_vmap_and_in_the_gradient():
    def total(votes, mask):
        return capsjax.uniform_routing(votes, mask=mask).activations.sum()

    each = jax.jit(jax.vmap(total))
    assert_close(each(VOTES, KEEP.astype(float)).sum(), total(VOTES, KEEP))
    assert np.isnan(each(VOTES, ADDITIVE))[~KEEP.all(-1)].all()
    assert np.isnan(jax.jit(jax.grad(total))(VOTES, ADDITIVE)).any()
    with pytest.raises(CapsjaxError, match="holds -1e"):
        jax.jit(jax.grad(lambda votes: total(votes, ADDITIVE)))(VOTES)


def test_an_additive_mask_that_keeps_everything_is_named():
    with pytest.warns(UserWarning, match="all 0.0.*additive"):
        routed = capsjax.uniform_routing(VOTES, mask=jnp.where(np.ones(3, bool), 0, -1e9))
    assert not routed.activations.any()


@pytest.mark.pure_jax
@pytest.mark.parametrize(
    ("name", "vote", "weights"),
    [
        *((name, compute_votes, WEIGHTS) for name in RULES),
        ("uniform", compute_votes, WEIGHTS[0]),
        ("em", routing.compute_matrix_votes, MATRICES),
    ],
)
def test_padding_reaches_no_gradient_and_alone_activates_nothing(name, vote, weights):
    def total(poses, weights):
        routed = RULES[name](vote(poses, weights), mask=KEEP)
        return jnp.sin(routed.poses).sum() + routed.activations.sum(), routed

    gradient = jax.jit(jax.grad(total, (0, 1), has_aux=True))
    clean, routed = gradient(POSES, weights)
    for padding in (np.nan, np.inf):
        assert_close(gradient(np.where(KEEP[..., None], POSES, padding), weights)[0], clean)
    assert not any(x[2].any() for x in routed) and routed.activations[0].all()

    unmasked = PADDED.copy()
    unmasked[0, 0, 0] = np.nan
    (_, d_weights), routed = gradient(unmasked, weights)
    assert np.isnan(routed.activations[0]).all() and np.isnan(d_weights).any()


@pytest.mark.pure_jax
def test_the_votes_keep_every_transformation():
    def total(weights, poses=PADDED):
        return capsjax.uniform_routing(compute_votes(poses, weights), mask=KEEP).activations.sum()

    def plain(weights):
        votes = jnp.einsum("bid,ijde->bije", POSES, weights)
        return capsjax.uniform_routing(votes, mask=KEEP).activations.sum()

    def along_itself(function):
        return jax.jit(lambda w: jax.jvp(jax.value_and_grad(function), (w,), (w,)))

    assert_close(along_itself(total)(WEIGHTS), along_itself(plain)(WEIGHTS), 1e-4)
    exported = jax.export.export(jax.jit(total))(WEIGHTS, PADDED)
    restored = jax.export.deserialize(exported.serialize(vjp_order=1))
    assert_close(jax.grad(restored.call)(WEIGHTS, PADDED), jax.jit(jax.grad(plain))(WEIGHTS))
    (pulled,) = jax.linear_transpose(lambda x: compute_votes(x, WEIGHTS), POSES)(VOTES)
    assert_close(pulled, np.einsum("bije,ijde->bid", VOTES, WEIGHTS))


@pytest.mark.pure_jax
def test_the_weights_of_a_masked_output_may_be_nan():
    def total(poses, weights):
        votes = compute_votes(poses, weights)
        return capsjax.uniform_routing(votes, output_mask=KEEP[0]).activations.sum()

    gradient = jax.jit(jax.grad(total, (0, 1)))
    padded = np.where(KEEP[0, :, None, None], WEIGHTS, np.nan)
    assert_close(gradient(POSES, padded), gradient(POSES, WEIGHTS))


def test_a_layer_takes_no_activation_from_its_padding():
    layer = RoutedCapsules(3, 4, EMRouter(1))
    variables = jax.jit(layer.init)(jax.random.key(0), POSES)
    total = jax.grad(lambda *x: layer.apply(*x, mask=KEEP).activations.sum(), (0, 1))
    gradient = jax.jit(total)
    assert_close(gradient(variables, PADDED), gradient(variables, POSES))


def test_an_empty_set_gets_no_bias_in_fused_routing():
    routed = capsjax.fused_dynamic_routing(PADDED, WEIGHTS, 2, bias=normal(3, 4), mask=KEEP)
    assert_close(routed, RULES["dynamic"](VOTES, mask=KEEP))
    assert not routed.activations[2].any()


@pytest.mark.pure_jax
def test_a_trace_has_no_nan_from_its_padding():
    assert_finite(routing.trace_dynamic_routing(compute_votes(PADDED, WEIGHTS), 2, mask=KEEP))
