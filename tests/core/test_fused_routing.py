"""Fused routing against its plain twin."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax import compute_votes, dynamic_routing, fused_dynamic_routing, native, squash
from capsjax.routing import blocks, votes_of
from tests import reference
from tests.helpers import assert_close, assert_finite, normal

# 19 inputs do not divide into blocks.
ARRAYS = {"poses": normal(2, 4, 19, 2), "weights": normal(19, 3, 2, 4) / 2}
OPTIONS = {"bias": normal(3, 4), "prior": normal(4, 19, 3)}
MASK = normal(2, 4, 19) > -0.5


def plain(poses, weights, iterations=3, **options):
    return dynamic_routing(compute_votes(poses, weights), iterations, **options)


def outputs_and_gradients(route, arrays, **options):
    """All three outputs, and the gradients that they send to every array."""

    def both_ways(arrays):
        routed, backward = jax.vjp(lambda x: route(**x, **options), arrays)
        return routed, backward(
            jax.tree.map(lambda x: normal(*x.shape, seed=7).astype(x.dtype), routed)
        )

    return jax.jit(both_ways)(arrays)


@pytest.fixture(params=["default", pytest.param("jax", marks=pytest.mark.pure_jax)])
def kernels(request, monkeypatch):
    """This machine's own passes, or those in JAX with small blocks."""
    if request.param == "jax":
        monkeypatch.setattr(native, "applies", lambda *_: False)
        monkeypatch.setattr(blocks, "BLOCK_VOTES", dict.fromkeys(blocks.BLOCK_VOTES, 1))
        jax.clear_caches()
    yield
    if request.param == "jax":
        jax.clear_caches()


CASES = [
    ({}, {"iterations": 1, "leaky": True}),
    ({}, {"iterations": 4}),
    ({"bias": OPTIONS["bias"]}, {"iterations": 2, "stop_gradient": True}),
    (OPTIONS, {"iterations": 1}),
    (OPTIONS | {"temperature": 0.6}, {"iterations": 3}),
    (OPTIONS, {"iterations": 3, "leaky": True, "mask": MASK}),
    (OPTIONS, {"iterations": 2, "stop_gradient": True, "mask": MASK}),
    ({"poses": normal(8, 5, 17), "weights": normal(5, 2, 17, 16) / 8}, {}),  # large capsules
]


def assert_as_plain(results, *arguments):
    """Compares `results(route, *arguments)`. The plain ones serve both kinds of `kernels`."""
    assert_close(results(fused_dynamic_routing, *arguments), plainly(results, *arguments), 1e-4)


@functools.cache
def plainly(results, *arguments):
    return results(plain, *arguments)


def in_case(route, case):
    extras, options = CASES[case]
    return outputs_and_gradients(route, ARRAYS | extras, **options)


@pytest.mark.parametrize("case", range(len(CASES)))
def test_same_values_and_gradients(kernels, case):
    assert_as_plain(in_case, case)


@pytest.mark.parametrize("batch", [(), (1,), (0,), (9,)])
def test_any_batch_shape_matches_the_float64_loop(kernels, batch):
    poses = normal(*batch, 19, 2)
    routed = fused_dynamic_routing(poses, ARRAYS["weights"])
    assert routed.couplings.shape == (*batch, 19, 3)
    for index in np.ndindex(batch):
        votes = np.einsum("id,ijde->ije", poses[index], ARRAYS["weights"])
        assert_close([x[index] for x in routed], reference.dynamic_routing(votes, 3), 1e-4)


def test_gradient_matches_finite_differences_in_float64():
    with jax.enable_x64():
        poses, weights = normal(8, 2, 2).astype(float), normal(2, 2, 2, 2).astype(float)
        score = jax.jit(lambda w: fused_dynamic_routing(poses, w).activations[:, 0].sum())
        assert_close(jax.grad(score)(weights), reference.finite_differences(score, weights), 1e-7)


def with_a_gain(route):
    def scaled(gain, **arrays):
        return route(**arrays, iterations=2, activation=lambda total: squash(gain * total))

    return outputs_and_gradients(scaled, ARRAYS | {"gain": 1.5})


def test_an_activation_may_close_over_trained_values(kernels):
    assert_as_plain(with_a_gain)


def test_padding_may_hold_nan(kernels):
    arrays = ARRAYS | {"poses": np.where(MASK[..., None], ARRAYS["poses"], np.nan)}
    assert_finite(outputs_and_gradients(fused_dynamic_routing, arrays, iterations=2, mask=MASK))


def test_bfloat16_is_kept(kernels):
    half = jax.tree.map(lambda x: jnp.asarray(x, jnp.bfloat16), ARRAYS)
    results = outputs_and_gradients(fused_dynamic_routing, half)
    assert {x.dtype for x in jax.tree.leaves(results)} == {jnp.dtype(jnp.bfloat16)}
    assert_close(results, outputs_and_gradients(plain, ARRAYS), 0.1)


def gradients_under(route, transformation):
    def loss(weights, bias, poses):
        return route(poses, weights, 2, bias=bias).activations[..., 0].sum()

    arguments = (ARRAYS["weights"], OPTIONS["bias"], normal(2, 8, 19, 2))
    gradient = jax.grad(loss, (0, 1, 2))
    if transformation == "shard_map":
        mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("batch",))
        specs = (jax.P(), jax.P(), jax.P("batch"))
        return jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=specs, out_specs=specs))(
            *arguments
        )
    if transformation == "second":
        return jax.jit(jax.grad(lambda *x: (gradient(*x)[2] ** 2).sum()))(*arguments)
    return jax.jit(jax.vmap(gradient, (None, None, 0)))(*arguments)


@pytest.mark.parametrize("transformation", ["vmap", "shard_map", "second"])
def test_gradients_compose_with_other_transformations(kernels, transformation):
    assert_as_plain(gradients_under, transformation)


def loss(poses, weights):
    return fused_dynamic_routing(poses, weights).activations.sum()


GRADIENT = jax.grad(loss, (0, 1))
# Each with the most that it may take, as a share of the votes: natively, and in JAX.
MEMORY = {
    "grad": (GRADIENT, 0.02, 0.75),
    "vmap": (jax.grad(lambda *x: jax.vmap(loss, (0, None))(*x).sum(), (0, 1)), 0.02, 0.75),
    "attend": (jax.grad(lambda *x: dynamic_routing(votes_of(*x)).poses.sum(), (0, 1)), 0.5, 0.75),
    "jvp": (lambda *x: jax.jvp(loss, x, x), 0.75, 0.75),
}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators take larger blocks")
@pytest.mark.parametrize("name", MEMORY)
def test_the_papers_layer_never_holds_its_votes(kernels, name):
    function, natively, in_jax = MEMORY[name]
    shapes = [jax.ShapeDtypeStruct(x, jnp.float32) for x in [(128, 1152, 8), (1152, 10, 8, 16)]]
    taken = jax.jit(function).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    share = natively if native.applies(jnp.float32) else in_jax
    assert taken < share * 128 * 1152 * 10 * 16 * 4
