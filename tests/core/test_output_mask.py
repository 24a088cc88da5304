"""Masked outputs, under every rule and in the layers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax import native, routing, testing
from capsjax.layers import ROUTERS, DynamicRouter, RoutedCapsules, SetCapsules
from tests import reference
from tests.helpers import assert_close, assert_finite, normal

POSES, WEIGHTS = normal(8, 6, 2), normal(6, 4, 2, 4)
VOTES = np.einsum("bid,ijde->bije", POSES, WEIGHTS)
# No example has the last output, and the second has none at all.
KEPT = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 1, 0], [0, 1, 0, 0]] * 2, bool)
BIAS, PRIOR, READOUT = normal(4, 4), normal(6, 4), normal(4)


def with_nan(array, axis):
    """With NaN for the output that no example has."""
    array = array.copy()
    np.moveaxis(array, axis, 0)[-1] = np.nan
    return array


def assert_routes_the_kept(route, arrays, expected):
    """`expected(votes, kept)` routes one example to the outputs that it has."""

    def total(arrays):
        routed = route(*arrays, output_mask=KEPT)
        return sum(jnp.sin(x).sum() for x in routed), routed

    gradients, routed = jax.jit(jax.grad(total, has_aux=True))(arrays)
    assert_finite(gradients)
    for votes, kept, poses, activations, couplings in zip(
        VOTES, KEPT, *map(np.asarray, routed), strict=True
    ):
        assert not (poses[~kept].any() or activations[~kept].any() or couplings[:, ~kept].any())
        if kept.any():
            results = (poses[kept], activations[kept], couplings[:, kept])
            assert_close(results, expected(votes[:, kept].astype(float), kept), 2e-4)


@pytest.mark.pure_jax
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            functools.partial(capsjax.dynamic_routing, bias=with_nan(BIAS, 0), leaky=True),
            lambda votes, kept: reference.dynamic_routing(votes, 3, BIAS[kept], leaky=True),
        ),
        (capsjax.uniform_routing, lambda votes, _: reference.uniform_routing(votes)),
        (
            functools.partial(capsjax.attention_routing, offsets=with_nan(PRIOR, 1)),
            lambda votes, kept: reference.attention_routing(votes, PRIOR[:, kept]),
        ),
        (
            functools.partial(capsjax.inverted_routing, readout=READOUT),
            lambda votes, _: reference.inverted_routing(votes, 3, READOUT),
        ),
        (
            functools.partial(
                capsjax.em_routing,
                iterations=2,
                beta_a=with_nan(BIAS[0], 0),
                beta_u=with_nan(BIAS[1], 0),
                inverse_temperature=1,
                variance_floor=1e-4,
                assignment_temperature=1,
            ),
            lambda votes, kept: reference.em_routing(votes, 2, 1, *BIAS[:2, kept], 1, True),
        ),
    ],
    ids=["dynamic", "uniform", "attention", "inverted", "em"],
)
def test_the_other_outputs_are_routed_as_if_alone(rule, expected):
    assert_routes_the_kept(rule, [np.where(KEPT[:, None, :, None], VOTES, np.nan)], expected)


@pytest.mark.parametrize("is_native", [True, False])
def test_fused_routing_masks_outputs(is_native, monkeypatch):
    if not is_native:
        monkeypatch.setattr(native, "applies", lambda *_: False)

    def route(poses, weights, bias, prior, temperature, output_mask):
        options = {"bias": bias, "prior": prior, "temperature": temperature}
        # A new activation is traced afresh, so neither path is taken from the cache.
        options["activation"] = functools.partial(capsjax.squash)
        return capsjax.fused_dynamic_routing(poses, weights, output_mask=output_mask, **options)

    def expected(votes, kept):
        return reference.dynamic_routing(votes, 3, BIAS[kept], PRIOR[:, kept], temperature=0.5)

    arrays = [POSES, with_nan(WEIGHTS, 1), with_nan(BIAS, 0), with_nan(PRIOR, 1), 0.5]
    assert_routes_the_kept(route, arrays, expected)


@pytest.mark.parametrize(
    ("make", "router"),
    [
        (RoutedCapsules, DynamicRouter(2)),
        (RoutedCapsules, DynamicRouter(2, fused=False)),
        (RoutedCapsules, ROUTERS["uniform"]()),
        (RoutedCapsules, ROUTERS["em"](2)),
        (SetCapsules, DynamicRouter(2)),
        (SetCapsules, ROUTERS["attention"]()),
    ],
)
def test_a_layer_with_a_masked_output_is_a_smaller_layer(make, router):
    params = jax.jit(make(3, 4, router).init)(jax.random.key(0), POSES)["params"]
    expected = jax.jit(make(3, 4, router).apply)({"params": params}, POSES)
    larger = jax.tree.map(
        lambda x: np.insert(x, 3, np.nan, axis=1 if x.ndim == 4 else 0), jax.device_get(params)
    )

    def total(params, poses):
        routed = make(4, 4, router).apply({"params": params}, poses, output_mask=np.arange(4) < 3)
        return routed.activations.sum(), routed

    gradients, routed = jax.jit(jax.grad(total, (0, 1), has_aux=True))(larger, POSES)
    assert_finite(gradients)
    assert_close([routed.poses[:, :3], *(x[..., :3] for x in routed[1:])], expected, 1e-4)
    assert not routed.activations[:, 3].any()


@pytest.mark.pure_jax
def test_a_trace_has_logits_that_pass_over_masked_outputs():
    trace = routing.trace_dynamic_routing(with_nan(VOTES[0], 1), output_mask=KEPT[0])
    assert_close(jax.nn.softmax(trace.logits), trace.couplings)


@pytest.mark.pure_jax
@pytest.mark.parametrize(
    "rule", [capsjax.em_routing, functools.partial(capsjax.inverted_routing, readout=READOUT)]
)
def test_an_output_that_the_prior_closes_to_every_input_is_not_active(rule):
    prior = np.zeros((6, 4), np.float32)
    prior[:5, 1] = prior[:4, 2] = -np.inf
    route = jax.jit(lambda votes: rule(votes, prior=prior, mask=np.arange(6) < 5))
    assert (np.asarray(route(VOTES[0]).activations) > 0).tolist() == [True, False, True, True]


@pytest.mark.pure_jax
def test_the_check_catches_a_mask_that_only_hides_results():
    def rule(votes, output_mask=None):
        if output_mask is None:
            return capsjax.uniform_routing(votes)
        return capsjax.uniform_routing(jnp.where(output_mask[:, None, :, None], votes, 0))

    with pytest.raises(AssertionError, match="differ"):
        testing.check_output_mask(rule)


def test_a_mask_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match=r"\[..., J\] = \(8, 4\), but got \(6,\)"):
        capsjax.dynamic_routing(VOTES, output_mask=np.ones(6))
