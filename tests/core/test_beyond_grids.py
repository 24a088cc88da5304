"""Gates, averages, segments and equilibria, against float64 loops."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax import compute_votes, layers, routing, testing
from tests import reference
from tests.helpers import assert_close, assert_finite, normal

POSES, WEIGHTS = normal(2, 9, 2), normal(9, 3, 2, 4) / 2
VOTES = np.einsum("nid,ijde->nije", POSES, WEIGHTS)
GATES, MASK = np.abs(normal(2, 9)), normal(2, 9, seed=1) > -0.7


@pytest.mark.parametrize(("has_gates", "average"), [(True, False), (False, True), (True, True)])
def test_gates_and_averages(has_gates, average):
    options = {"mask": MASK, "gates": GATES if has_gates else None}
    own = {name: None if x is None else x[1] for name, x in options.items()}
    expected = reference.dynamic_routing(VOTES[1], 3, average=average, **own)
    for routed in (
        capsjax.dynamic_routing(VOTES, average=average, **options),
        capsjax.fused_dynamic_routing(POSES, WEIGHTS, average=average, **options),
    ):
        assert_close([x[1] for x in routed], expected, 1e-4)


@pytest.mark.parametrize("name", ["dynamic", "uniform", "attention", "equilibrium"])
def test_an_average_is_the_same_for_a_set_that_is_repeated(name):
    rule = functools.partial(getattr(routing, f"{name}_routing"), average=True)
    assert_close(rule(VOTES.repeat(8, 1))[:2], rule(VOTES)[:2], 1e-4)


def test_the_root_of_the_size_keeps_noise_as_long_in_a_large_set():
    routed = (capsjax.uniform_routing(normal(64, n, 3, 4), average=0.5) for n in (8, 512))
    assert np.ptp([x.activations.mean() for x in routed]) < 0.05


def test_a_large_set_does_not_saturate_the_layer():
    layer, members = layers.SetCapsules(4, 8), normal(16, 512, 32) + normal(16, 1, 32)
    variables = layer.init(jax.random.key(0), members)
    few, many = (layer.apply(variables, members[:, :n]).activations.mean() for n in (64, 512))
    assert abs(few - many) < 0.02 and many < 0.9


@pytest.mark.parametrize("router", [layers.DynamicRouter, layers.EMRouter])
@pytest.mark.parametrize(
    "make",
    [
        layers.GridCapsules,
        functools.partial(layers.ConvCapsules, padding="SAME", stride=2),
        functools.partial(layers.TransposedConvCapsules, kernel_size=3),
    ],
)
def test_a_masked_part_of_a_grid_has_no_effect_and_is_as_good_as_a_closed_gate(make, router):
    layer, poses = make(2, 4, router(2)), normal(1, 4, 4, 2, 3)
    mask = normal(1, 4, 4, 1) > -1.1
    variables = layer.init(jax.random.key(0), poses)
    apply = jax.jit(lambda poses, **x: layer.apply(variables, poses, **x))
    masked = apply(np.where(mask[..., None], poses, np.nan), mask=mask)
    closed = apply(poses, gates=mask.astype(np.float32))
    assert_close((masked.poses, masked.couplings), (closed.poses, closed.couplings), 1e-4)
    assert not np.allclose(masked.poses, apply(poses).poses, atol=1e-3)


@pytest.mark.parametrize("average", [False, True])
def test_each_segment_is_routed_as_if_alone(average):
    ids = np.array([2, 0, 0, -1, 2, 2, 4, 0, 2])
    votes = np.where(((ids < 0) | (ids > 3))[:, None, None], np.nan, VOTES[0])
    options = {"average": average, "temperature": 0.5}
    route = functools.partial(routing.segment_routing, gates=GATES[0], **options)
    poses, lengths, couplings = route(votes, ids, 4)
    for segment in (0, 2):
        own = ids == segment
        expected = reference.dynamic_routing(votes[own], 3, gates=GATES[0, own], **options)
        assert_close((poses[segment], lengths[segment], couplings[own]), expected, 1e-4)
    assert not poses[1::2].any() and not couplings[3::3].any()
    assert_finite(jax.grad(lambda x: route(x, ids, 4).activations.sum())(votes))


def test_segment_ids_may_be_bytes():
    assert routing.segment_routing(VOTES[0], np.full(9, 255, np.uint8), 256).poses[255].any()


def test_segment_ids_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"whole numbers \[I\]"):
        routing.segment_routing(VOTES[0], np.zeros(8, int), 2)


def test_an_equilibrium_and_both_its_derivatives():
    def score(poses):
        return routing.equilibrium_routing(routing.votes_of(poses, WEIGHTS)).activations[0]

    def exact(poses):
        return reference.equilibrium_routing(np.einsum("id,ijde->ije", poses, WEIGHTS))[1][0]

    assert_close(
        routing.equilibrium_routing(VOTES[0]), reference.equilibrium_routing(VOTES[0]), 1e-3
    )
    direction = normal(9, 2).astype(float)
    slope = (exact(POSES[0] + 1e-6 * direction) - exact(POSES[0] - 1e-6 * direction)) / 2e-6
    assert_close(jnp.vdot(jax.jit(jax.grad(score))(POSES[0]), direction), slope, 2e-3)
    assert_close(jax.jvp(score, (POSES[0],), (direction.astype(np.float32),))[1], slope, 2e-3)


def test_an_equilibrium_conforms_and_its_memory_does_not_grow():
    testing.check_rule(routing.equilibrium_routing)

    def memory(most):
        route = functools.partial(routing.equilibrium_routing, most_iterations=most)
        gradient = jax.jit(jax.grad(lambda x: route(x).activations.sum()))
        return gradient.lower(VOTES).compile().memory_analysis().temp_size_in_bytes

    assert memory(5000) == memory(5)


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS[0]], ids=["own", "shared"])
@pytest.mark.parametrize("mask", [None, MASK], ids=["all", "masked"])
def test_the_operations_are_their_equations(weights, mask):
    kept = np.ones((2, 9, 1)) if mask is None else mask[..., None]
    votes = np.asarray(compute_votes(POSES, weights), float) * kept[..., None]
    lazy = routing.votes_of(np.where(kept, POSES, np.nan), weights)
    query, shares = normal(2, 3, 4), np.abs(normal(2, 9, 3)) * kept
    agreement = (votes * query[:, None]).sum(-1)
    couplings = kept * np.apply_along_axis(reference.softmax, -1, agreement + shares)

    def pooled(shares, values=votes):
        return (shares[..., None] * values).sum(1)

    means = pooled(shares) / shares.sum(1)[..., None]
    variances = pooled(shares, (votes - means[:, None]) ** 2) / shares.sum(1)[..., None]
    assert_close(routing.agree(lazy, query, mask=mask), agreement)
    assert_close(routing.pool(lazy, shares, mask=mask), pooled(shares))
    assert_close(routing.pool(lazy, 0.5, mask=mask), votes.sum(1) / 2)
    attended = routing.attend(lazy, query, prior=shares, mask=mask)
    assert_close(attended, (pooled(couplings), couplings.sum(1), couplings))
    assert_close(routing.moments(lazy, shares, mask=mask), (means, variances), 1e-4)
    squares = ((votes - query[:, None]) ** 2).sum(-1)
    assert_close(routing.distances(lazy, query, 2, mask=mask), squares / 2)
