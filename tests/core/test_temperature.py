"""The temperature of dynamic routing, on every path."""

import jax
import numpy as np
import pytest

from capsjax import compute_votes, dynamic_routing, fused_dynamic_routing, squash
from capsjax.layers import DynamicRouter, RoutedCapsules
from capsjax.routing import trace_dynamic_routing
from tests import reference
from tests.helpers import assert_close, normal

POSES, WEIGHTS, PRIOR = normal(8, 5, 2), normal(5, 3, 2, 4), normal(5, 3)
PRIOR[0, 1] = -np.inf
VOTES = np.einsum("id,ijde->ije", POSES[0], WEIGHTS)


def plain(poses, weights, **options):
    return dynamic_routing(compute_votes(poses, weights), **options)


@pytest.mark.parametrize(
    ("route", "batch"), [(plain, 1), (fused_dynamic_routing, 1), (fused_dynamic_routing, 8)]
)
def test_a_learned_temperature_matches_the_float64_loop(route, batch):
    def ours(temperature):
        routed = route(POSES[:batch], WEIGHTS, prior=PRIOR, leaky=True, temperature=temperature)
        return routed.activations[0, 0], [x[0] for x in routed]

    def theirs(temperature):
        return reference.dynamic_routing(VOTES, 3, prior=PRIOR, leaky=True, temperature=temperature)

    gradient, routed = jax.jit(jax.grad(ours, has_aux=True))(0.7)
    assert_close(routed, theirs(0.7), 1e-4)
    expected = reference.finite_differences(lambda x: theirs(x)[1][0], np.array(0.7))
    assert_close(gradient, expected, 1e-3)


def test_the_softmax_of_a_traces_logits_is_still_its_couplings():
    trace = trace_dynamic_routing(VOTES, prior=PRIOR, temperature=2.5)
    assert_close(jax.nn.softmax(trace.logits), trace.couplings)


def test_a_router_hands_its_temperature_on():
    layer = RoutedCapsules(3, 4, DynamicRouter(temperature=3))
    routed = layer.apply({"params": {"weights": WEIGHTS}}, POSES)
    assert_close([x[0] for x in routed], reference.dynamic_routing(VOTES, 3, temperature=3), 1e-4)


@pytest.mark.parametrize("route", [plain, fused_dynamic_routing])
@pytest.mark.parametrize("temperature", [0, -1.0, np.float32(0), np.nan, np.ones(3)])
def test_a_temperature_must_be_one_positive_number(route, temperature):
    with pytest.raises(ValueError, match="`temperature` must be"):
        route(POSES, WEIGHTS, temperature=temperature)


def test_the_mean_first_logit_is_fixed_by_the_outputs_length():
    """The law in docs/capsules.md, by which no initialisation makes the mean logit large."""
    inputs, outputs, _ = VOTES.shape
    trace = trace_dynamic_routing(VOTES, iterations=2)
    lengths = trace.activations[0]
    unsquashed = np.sqrt(lengths / (1 - lengths))
    assert_close(trace.logits[1].mean(0), outputs / inputs * unsquashed * lengths, 1e-5)


def test_a_temperature_is_longer_votes_with_a_smaller_sum():
    scaled = dynamic_routing(16 * VOTES, activation=lambda total: squash(total / 16))
    assert_close(dynamic_routing(VOTES, temperature=1 / 16), scaled, 1e-5)
