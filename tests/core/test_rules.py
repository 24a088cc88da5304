"""The later routing rules against float64 loops, and the conformance suite."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax import routing, testing
from capsjax.layers import ROUTERS, FunctionRouter, RoutedCapsules, SetCapsules
from examples.new_rule import sinkhorn_routing
from examples.slot_attention import slot_attention, slot_params
from tests import reference
from tests.helpers import assert_close, assert_finite, normal

VOTES = normal(2, 12, 3, 4)
EM = {
    "iterations": 3,
    "activations": np.linspace(0.2, 1, 12),
    "beta_a": normal(3),
    "beta_u": normal(3, seed=1),
    "inverse_temperature": 0.5,
    "variance_floor": 1e-4,
    "normalize_mass": False,
    "assignment_temperature": 1,
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform", {}),
        ("attention", {"offsets": normal(12, 3)}),
        ("inverted", {"iterations": 1, "readout": normal(4)}),
        ("inverted", {"iterations": 3, "readout": normal(4)}),
        ("em", EM),
        ("em", EM | {"normalize_mass": True, "assignment_temperature": 4, "variance_floor": 0.1}),
    ],
)
def test_values_and_gradients_match_the_float64_loop(name, options):
    ours, theirs = (
        functools.partial(getattr(module, f"{name}_routing"), **options)
        for module in (capsjax, reference)
    )

    def first_activation(votes):
        routed = ours(votes)
        return routed.activations[1, 0], routed

    gradient, routed = jax.jit(jax.grad(first_activation, has_aux=True))(VOTES)
    votes = VOTES[1].astype(float)
    assert_close([np.asarray(x)[1] for x in routed], theirs(votes), 1e-4)
    assert_close(gradient[1], reference.finite_differences(lambda x: theirs(x)[1][0], votes), 1e-3)


@pytest.mark.parametrize("name", ["dynamic", "uniform", "attention", "inverted", "em"])
def test_the_built_in_rules_conform(name):
    assert name in ROUTERS.names()
    testing.check_rule(getattr(capsjax, f"{name}_routing"))


def test_the_example_of_a_new_rule_conforms():
    testing.check_rule(sinkhorn_routing)


def test_sinkhorn_evens_the_loads_that_dynamic_routing_leaves_uneven():
    votes = VOTES / 4 + np.float32([0.3, 0, 0])[None, None, :, None]
    loads = [
        rule(votes, 8).couplings.sum(-2) for rule in (sinkhorn_routing, routing.dynamic_routing)
    ]
    assert np.ptp(loads[0]) < np.ptp(loads[1]) / 3


def test_slot_attention_conforms():
    testing.check_rule(slot_attention, slot_params)


def test_a_layer_gives_a_rule_its_parameters_a_key_and_initial_poses():
    layer = SetCapsules(3, 4, FunctionRouter(function=slot_attention, params_init=slot_params))
    variables = layer.init(jax.random.key(0), members := normal(2, 9, 5))
    assert variables["params"]["router"]["rule"]["query"].shape == (4, 4)

    def poses(seed, **more):
        return layer.apply(variables, members, rngs={"routing": jax.random.key(seed)}, **more).poses

    assert not np.allclose(poses(1), poses(2))
    assert_close(poses(1, initial=normal(3, 4)), poses(2, initial=normal(3, 4)), 0)
    assert_close(*(layer.apply(variables, members) for _ in range(2)), 0)


def test_only_a_rule_that_asks_for_it_gets_votes_that_are_not_stored():
    seen = []

    def on_arrays(votes, mask=None):
        seen.append(isinstance(votes, routing.Votes))
        return capsjax.uniform_routing(votes)

    def on_votes(votes: routing.Votes):
        return on_arrays(votes)

    for rule in (on_arrays, on_votes):
        layer = RoutedCapsules(3, 4, FunctionRouter(function=rule))
        layer.apply({"params": {"weights": normal(5, 3, 2, 4)}}, normal(2, 5, 2))
    assert seen == [False, True]


def deaf(votes: routing.Votes, *, mask=None, gates=None, initial=None, key=None, params=None):
    return capsjax.uniform_routing(votes if isinstance(votes, jax.Array) else 2 * votes.array())


@pytest.mark.parametrize("check", testing.CHECKS[-5:], ids=lambda x: x.__name__)
def test_a_rule_that_ignores_what_it_takes_fails(check):
    with pytest.raises(AssertionError):
        check(functools.partial(deaf, params={"unused": jnp.ones(2)}))


def test_the_suite_catches_a_softmax_on_the_wrong_axis():
    wrong = functools.partial(
        capsjax.dynamic_routing, softmax=functools.partial(jax.nn.softmax, axis=-2)
    )
    assert_close(wrong(reference.VOTES).activations, np.array([0.539723, 0.221995]))
    with pytest.raises(AssertionError, match="is the softmax over the outputs"):
        testing.check_couplings_share_each_input(wrong)


def faulty(change):
    return lambda votes, mask=None: capsjax.uniform_routing(change(votes))


@pytest.mark.parametrize(
    ("check", "change"),
    [
        (testing.check_shapes, lambda x: x[..., 1:]),
        (testing.check_batch_independence, lambda x: x / x.std()),
        (testing.check_input_permutation, lambda x: x.cumsum(1)),
        (testing.check_output_permutation, lambda x: x.cumsum(2)),
        (testing.check_mask, lambda x: x),
        (testing.check_finite_gradients, lambda x: x * jnp.sqrt(jnp.square(x).sum())),
        (testing.check_dtypes, lambda x: x.astype(jnp.float32)),
        (testing.check_jit_and_vmap, lambda x: x / len(x)),
    ],
    ids=lambda x: x.__name__,
)
def test_every_check_can_fail(check, change):
    with pytest.raises(AssertionError):
        check(faulty(change))


def test_the_suite_catches_padding_that_reaches_only_the_gradient():
    def rule(votes, mask=None):
        squares = votes * votes
        squares = squares if mask is None else jnp.where(mask[..., None, None], squares, 0)
        return capsjax.uniform_routing(squares, mask=mask)

    with pytest.raises(AssertionError, match="in the gradient"):
        testing.check_mask(rule)


def test_a_rule_of_one_pass_has_a_trace_of_one():
    assert routing.trace_routing(capsjax.uniform_routing, VOTES).poses.shape == (1, 2, 3, 4)


def test_the_suite_names_each_check_that_fails():
    with pytest.raises(AssertionError, match=r"(?s)check_shapes: .*check_mask: "):
        testing.check_rule(lambda votes: None)


def test_em_survives_a_single_input_and_silent_ones():
    def total(votes, activations):
        return sum(x.sum() for x in capsjax.em_routing(votes, activations=activations))

    both_ways = jax.jit(jax.value_and_grad(total, (0, 1)))
    assert_finite([both_ways(VOTES[0, :1], activation) for activation in (0.0, 1.0)])


def test_matrix_votes_are_products_of_matrices():
    poses, weights = normal(2, 5, 4, 4), normal(5, 3, 4, 4)
    votes = routing.compute_matrix_votes(poses.reshape(2, 5, 16), weights)
    assert_close(votes[1, 4, 2].reshape(4, 4), poses[1, 4] @ weights[4, 2])


def test_the_spread_loss_sums_over_rivals():
    activations = np.array([[0.5, 0.4, 0.1], [0.5, 0.4, 0.1]])
    losses = capsjax.spread_loss(activations, np.array([0, 2]), margin=0.5)
    assert_close(losses, np.array([0.4**2 + 0.1**2, 0.9**2 + 0.8**2]))


def test_iterated_pooling_matches_the_loop_and_ignores_padding():
    vectors, lengths = normal(3, 7, 4), np.array([[7], [4], [0]])
    mask = np.arange(7) < lengths
    pooled = jax.jit(capsjax.iterated_pooling)(
        np.where(mask[..., None], vectors, np.nan), mask=mask
    )
    expected = [reference.iterated_pooling(vectors[k, :n], 3) for k, n in enumerate((7, 4))]
    assert_close(pooled, np.array([*expected, np.zeros(4)]))


def test_a_prior_lets_routing_cluster():
    groups = np.arange(30) % 2
    vectors = np.array([[1, 0, 1], [-1, 0, -1]])[groups] + 0.2 * normal(30, 3)
    cluster = jax.jit(routing.cluster, static_argnums=2)
    found = np.asarray(cluster(vectors, 0.1 * normal(30, 2), 10).couplings).argmax(-1)
    assert (found ^ found[0] == groups).all()
    assert_close(cluster(vectors, np.zeros((30, 2)), 10).couplings, np.full((30, 2), 0.5))
