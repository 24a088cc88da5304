import jax
import pytest

from capsjax import dynamic_routing
from capsjax.routing import trace_dynamic_routing, trace_routing
from tests import reference
from tests.helpers import assert_close, normal

pytestmark = pytest.mark.pure_jax


def test_every_iteration_matches_the_float64_loop():
    votes, prior = normal(2, 5, 3, 4), normal(5, 3)
    trace = trace_dynamic_routing(votes, 3, prior=prior)
    for index in range(3):
        expected = reference.dynamic_routing(votes[1], index + 1, prior=prior)
        assert_close([x[index, 1] for x in trace[:3]], expected, 1e-4)
    assert_close(trace.logits[0, 1], prior)
    assert_close(trace.logits[1, 1] - prior, (votes[1] * trace.poses[0, 1][None]).sum(-1))


@pytest.mark.parametrize(
    "trace", [trace_dynamic_routing, lambda x: trace_routing(dynamic_routing, x)]
)
def test_the_logits_give_the_couplings(trace):
    traced = trace(normal(5, 3, 4))
    assert_close(jax.nn.softmax(traced.logits), traced.couplings)
