import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from capsjax import Routed, compute_votes, dynamic_routing
from tests import reference
from tests.helpers import assert_close, assert_finite, assert_identical, normal
from tests.reference import VOTES

pytestmark = pytest.mark.pure_jax

seeds = st.integers(0, 2**31)


@pytest.mark.parametrize(
    ("iterations", "lengths", "couplings"),
    [
        (1, [0.714286, 0.200000], [0.5, 0.5, 0.5]),
        (2, [0.815413, 0.150057], [0.617188, 0.706331, 0.668965]),
        (3, [0.869042, 0.071650], [0.750369, 0.858234, 0.830051]),
    ],
)
def test_worked_example(iterations, lengths, couplings):
    routed = dynamic_routing(VOTES, iterations)
    assert_allclose(routed.activations, lengths, atol=1e-6)
    assert_allclose(routed.couplings[:, 0], couplings, atol=1e-6)


@pytest.mark.parametrize(
    ("stop_gradient", "expected"), [(False, [0.098351, -0.177008]), (True, [0.062766, 0])]
)
def test_gradient_flows_through_the_couplings_unless_stopped(stop_gradient, expected):
    jacobian = jax.jacrev(lambda x: dynamic_routing(x, stop_gradient=stop_gradient).activations)
    assert_allclose(jacobian(VOTES)[:, 0, 0, 0], expected, atol=1e-6)


@given(seeds, st.sampled_from([1, 4]), st.booleans(), st.booleans())
def test_matches_the_float64_loop(seed, iterations, leaky, with_options):
    votes, options = normal(6, 3, 4, seed=seed), {}
    if with_options:
        mask = normal(6, seed=seed) > -0.5
        options = {"bias": normal(3, 4, seed=seed), "prior": normal(6, 3, seed=seed), "mask": mask}
    expected = reference.dynamic_routing(votes, iterations, leaky=leaky, **options)
    assert_close(dynamic_routing(votes, iterations, leaky=leaky, **options), expected, 1e-4)


@given(seeds)
def test_permutations_and_rotations_carry_through(seed):
    random = np.random.default_rng(seed)
    votes, inputs, outputs = (
        normal(6, 3, 4, seed=seed),
        random.permutation(6),
        random.permutation(3),
    )
    rotation = np.linalg.qr(normal(4, 4, seed=seed))[0]
    routed = dynamic_routing(votes)
    changed = dynamic_routing(votes[inputs][:, outputs] @ rotation)
    assert_close(changed.poses, routed.poses[outputs] @ rotation, 1e-4)
    assert_close(changed.couplings, routed.couplings[inputs][:, outputs], 1e-4)
    assert_close(routed.couplings.sum(-1), np.ones(6))


def test_gradients_match_finite_differences():
    arguments = {"votes": normal(4, 3, 2), "bias": normal(3, 2), "prior": normal(4, 3)}
    weights = (normal(3, 2, seed=1), normal(3, seed=1), normal(4, 3, seed=1))

    def total(route, arguments):
        routed = route(iterations=3, leaky=True, **arguments)
        return sum((x * weight).sum() for x, weight in zip(routed, weights, strict=True))

    gradients = jax.grad(lambda x: total(dynamic_routing, x))(arguments)
    for name, value in arguments.items():
        expected = reference.finite_differences(
            lambda x, name=name: total(reference.dynamic_routing, arguments | {name: x}), value
        )
        assert_close(gradients[name], expected, 1e-4)


def test_examples_and_calls_share_nothing():
    batch = normal(2, 4, 3, 2, 2)
    batch[1, 2] = VOTES
    first, second = dynamic_routing(batch), dynamic_routing(batch)
    assert_identical(first, second)
    assert_close([x[1, 2] for x in first], dynamic_routing(VOTES))
    assert dynamic_routing(batch[:0]).poses.shape == (0, 4, 2, 2)


def test_padding_is_ignored_whatever_it_holds():
    padded = np.concatenate([VOTES, np.full((2, 2, 2), np.nan, np.float32)])
    mask = np.arange(5) < 3
    routed = dynamic_routing(padded, mask=mask)
    assert_close(routed.poses, dynamic_routing(VOTES).poses)
    assert not routed.couplings[3:].any()
    assert_finite(jax.grad(lambda x: dynamic_routing(x, mask=mask).poses.sum())(padded))
    assert not dynamic_routing(padded, mask=np.zeros(5, bool)).poses.any()


def test_a_prior_broadcasts_and_may_forbid_a_pair():
    routed = dynamic_routing(VOTES, prior=jnp.array([0, -jnp.inf]))
    assert routed.couplings.tolist() == [[1, 0]] * 3


def test_the_activation_can_be_replaced():
    assert_close(dynamic_routing(VOTES, 1, activation=lambda x: x).poses, VOTES.sum(0) / 2)


@pytest.mark.parametrize("scale", [0, 1e4])
@pytest.mark.parametrize("leaky", [False, True])
def test_extreme_votes_have_finite_gradients(scale, leaky):
    assert_finite(
        jax.grad(lambda x: dynamic_routing(x, leaky=leaky).activations.sum())(scale * VOTES)
    )


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_kept_but_summed_wide(dtype):
    votes = jnp.asarray(normal(2000, 3, 4) / 10 + 0.002, dtype)
    routed = dynamic_routing(votes)
    assert {x.dtype for x in routed} == {jnp.dtype(dtype)}
    assert_close(routed, dynamic_routing(votes.astype(jnp.float32)), 1e-2)


def test_float64_is_kept():
    with jax.enable_x64():
        routed = dynamic_routing(VOTES.astype(float))
        assert_close(routed, reference.dynamic_routing(VOTES, 3), 1e-13)


def test_composes_with_the_mapping_transformations():
    batch = normal(2, 3, 2, 2)
    expected = dynamic_routing(batch)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("batch",))
    sharded = jax.shard_map(
        dynamic_routing, mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P("batch")
    )
    pmapped = [jax.pmap(dynamic_routing)] * (jax.local_device_count() >= len(batch))
    for mapped in (jax.vmap(dynamic_routing), *pmapped, jax.jit(sharded)):
        routed = mapped(batch)
        assert isinstance(routed, Routed)
        assert_close(routed, expected)


def test_forward_mode_and_second_derivatives():
    def score(votes):
        return dynamic_routing(votes).activations[0]

    direction = normal(3, 2, 2)
    assert_close(
        jax.jvp(score, (VOTES,), (direction,))[1], (jax.grad(score)(VOTES) * direction).sum()
    )
    slope = (
        jax.grad(score)(VOTES + 0.01 * direction) - jax.grad(score)(VOTES - 0.01 * direction)
    ) / 0.02
    assert_close(np.tensordot(jax.jit(jax.hessian(score))(VOTES), direction, 3), slope, 1e-2)


def test_the_iteration_is_a_loop_not_copies():
    short, long = (str(jax.make_jaxpr(lambda x, n=n: dynamic_routing(x, n))(VOTES)) for n in (3, 9))
    assert "scan" in short
    assert len(short) == len(long)


def test_votes_are_products_of_poses_and_matrices():
    poses, weights = normal(2, 5, 3), normal(5, 4, 3, 6)
    assert_close(compute_votes(poses, weights)[1, 2, 3], poses[1, 2] @ weights[2, 3])
    with pytest.raises(ValueError, match=r"\(2, 5, 3\) and \(5, 4, 6, 3\)"):
        compute_votes(poses, weights.swapaxes(2, 3))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"votes": VOTES[0]}, ValueError, r"votes \[..., I, J, E\], but got \(2, 2\)"),
        ({"iterations": 0}, ValueError, "at least 1"),
        ({"iterations": 2.0}, TypeError, "Python int"),
        ({"bias": np.ones(2)}, ValueError, r"bias.*\(2, 2\), but got \(2,\)"),
        ({"prior": np.ones((2, 3))}, ValueError, r"prior.*\(3, 2\), but got \(2, 3\)"),
        ({"mask": np.ones((4, 3))}, ValueError, r"mask.*\(3,\), but got \(4, 3\)"),
    ],
)
def test_wrong_arguments_are_shown(options, error, message):
    with pytest.raises(error, match=message):
        dynamic_routing(**{"votes": VOTES} | options)


def test_weights_in_place_of_iterations_point_to_compute_votes():
    with pytest.raises(TypeError, match=r"an array \(6, 3, 8, 4\)\. .*`compute_votes`"):
        dynamic_routing(np.ones((2, 6, 8)), np.ones((6, 3, 8, 4)))
