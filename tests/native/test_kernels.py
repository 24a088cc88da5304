"""Every kernel against plain JAX, on odd shapes. `test_builds.py` repeats this for other builds."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax

from capsjax import compute_votes, dynamic_routing, fused_dynamic_routing, squash
from capsjax.convolution.dispatch import fixed_kernels, fused_convolution
from capsjax.convolution.maps import Deferred, moments
from capsjax.convolution.on_cpu import Operands
from capsjax.routing.implicit import FreshVotes, SharedVotes, StoredVotes, votes_of
from capsjax.routing.passes import Options
from capsjax.routing.votes import compute_matrix_votes
from capsjax.routing.whole import fits_whole
from tests.helpers import assert_close, normal

# Around the sizes of vectors, blocks of registers and slabs.
CHANNELS = st.sampled_from([1, 2, 3, 7, 8, 17, 33, 70])
BATCHES = st.sampled_from([1, 3, 8, 9, 17, 35])
FEW = settings(max_examples=12)
NATIVE = "callback" if "CAPSJAX_TEST_EMULATED" in os.environ else "@capsjax("


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def both_ways(function, *arrays, is_native=None):
    def run(*arrays):
        outputs, backward = jax.vjp(function, *arrays)
        return outputs, backward(
            jax.tree.map(lambda x: normal(*x.shape, seed=5).astype(x.dtype), outputs)
        )

    lowered = jax.jit(run).lower(*arrays)
    assert is_native is None or (NATIVE in lowered.as_text()) == is_native
    return lowered.compile()(*arrays)


def fused(strides, padding, method, rectify=False, with_moments=False):
    options = {"method": method, "rectify": rectify, "with_moments": with_moments}
    return lambda *x: fused_convolution(Operands(*x), strides, padding, **options)


def plain(strides, padding, rectify=False, with_moments=False):
    def compute(maps, kernel, bias=None, skip=None):
        images = maps.values
        if maps.affine is not None:
            images = images * jnp.expand_dims(maps.affine[0], axes(images))
            images += jnp.expand_dims(maps.affine[1], axes(images))
        images = jax.nn.relu(images) if maps.rectify else images
        names = "DHW"[-len(strides) :]
        outputs = lax.conv_general_dilated(
            images,
            kernel,
            strides,
            padding if isinstance(padding, str) else [(padding, padding)] * len(strides),
            dimension_numbers=(f"N{names}C", f"{names}IO", f"N{names}C"),
        )
        outputs += 0 if bias is None else jnp.expand_dims(bias, axes(outputs))
        outputs += 0 if skip is None else skip
        outputs = jax.nn.relu(outputs) if rectify else outputs
        found = jnp.stack([outputs.mean(axes(outputs)), (outputs**2).mean(axes(outputs))])
        return outputs, found if with_moments else None

    return compute


def axes(maps):
    return tuple(range(maps.ndim - 1))


def affine(channels):
    """With whole numbers as inputs, it keeps every value well away from ReLU's kink."""
    return normal(2, channels, seed=3).round() + np.float32([[0], [0.5]])


@st.composite
def convolutions(draw):
    count = draw(st.sampled_from([1, 2, 2, 3]))
    margins, taps, strides = (
        draw(st.tuples(*[st.integers(*limits)] * count))
        for limits in [(0, (70, 13, 5)[count - 1]), (1, 7 if count < 3 else 3), (1, 3)]
    )
    sides = tuple(map(sum, zip(margins, taps, strict=True)))
    return (draw(st.integers(1, 4)), *sides), taps, strides


@pytest.mark.parametrize(("method", "tolerance"), [("patches", 1e-5), ("winograd", 2e-4)])
@FEW
@given(
    shapes=convolutions(),
    channels=st.tuples(CHANNELS, CHANNELS),
    padding=st.sampled_from(["VALID", "SAME", 2]),
    is_fused=st.booleans(),
)
@example(((1, 1, 52), (1, 12), (1, 1)), (70, 130), "SAME", True)
@example(((19, 12, 16), (3, 4), (2, 1)), (7, 17), "SAME", True)
@example(((3, 2, 16), (5, 2), (4, 5)), (2, 3), "SAME", False)
@example(((1, 40, 9, 10), (3, 3, 3), (1, 1, 1)), (33, 8), "SAME", True)
@example(((2, 5, 5), (1, 1), (2, 2)), (400, 390), "VALID", True)
def test_convolution(method, tolerance, shapes, channels, padding, is_fused):
    (sides, taps, strides), (inward, outward) = shapes, channels
    maps = Deferred(normal(*sides, inward).round(), affine(inward) if is_fused else None, is_fused)
    arrays = (maps, normal(*taps, *channels), normal(outward) if is_fused else None)
    ours = both_ways(fused(strides, padding, method, False, is_fused), *arrays, is_native=True)
    assert_close(ours, both_ways(plain(strides, padding, False, is_fused), *arrays), tolerance)


@pytest.mark.parametrize("method", ["patches", "winograd", "auto"])
@pytest.mark.parametrize("has_skip", [False, True])
def test_relu_and_parts_that_cut_an_example(method, has_skip):
    # Whole numbers and a bias of a half keep every output well away from the kink.
    images, kernel = normal(2, 101, 90, 5).round(), normal(3, 4, 5, 9).round()
    skip = normal(2, 101, 45, 9).round() if has_skip else None
    arrays = (Deferred(images), kernel, normal(9).round() + 0.5, skip)
    options = {"rectify": True, "with_moments": not has_skip}
    ours = both_ways(fused((1, 2), "SAME", method, **options), *arrays, is_native=True)
    assert_close(ours, both_ways(plain((1, 2), "SAME", **options), *arrays), 2e-4)


@pytest.mark.parametrize("method", ["patches", "winograd"])
@pytest.mark.parametrize("channels", [(19, 21), (70, 130)])
def test_a_prepared_kernel_gives_the_same_values_and_gradients(method, channels):
    arrays = (Deferred(normal(1, 9, 12, channels[0])), normal(3, 5, *channels))
    with fixed_kernels(True):
        compute = fused((2, 1), "SAME", method)
        assert str(jax.make_jaxpr(compute)(*arrays)).count("capsjax_native") == 2
        ours = both_ways(compute, *arrays, is_native=True)
    assert_close(ours, both_ways(plain((2, 1), "SAME"), *arrays), 2e-4)


@pytest.mark.parametrize(("method", "most"), [("exact", 3), ("winograd", 20)])
def test_how_far_a_nan_spreads(method, most):
    images = normal(2, 60, 60, 4)
    images[0, 30, 30, 1] = np.nan
    outputs = fused(1, "VALID", method, rectify=True)(Deferred(images), normal(3, 3, 4, 4))[0]
    examples, rows, columns, _ = np.nonzero(np.isnan(outputs))
    assert np.isnan(outputs[0, 28:31, 28:31]).all() and not examples.any()
    assert max(np.ptp(rows), np.ptp(columns)) < most


@FEW
@given(
    batch=BATCHES,
    sizes=st.tuples(*map(st.sampled_from, ([1, 5, 19, 70], [1, 3, 10], [1, 6, 8, 19], [1, 7, 16]))),
    iterations=st.integers(1, 4),
    has_prior=st.booleans(),
    leaky=st.booleans(),
    stop_gradient=st.booleans(),
)
@example(35, (70, 10, 8, 16), 3, True, False, False)
def test_routing(batch, sizes, iterations, has_prior, leaky, stop_gradient):
    inputs, outputs, depth, width = sizes
    weights = normal(*sizes) / np.float32(np.sqrt(inputs * depth * width) / 2)
    prior = normal(batch, inputs, outputs) if has_prior else None
    arrays = (normal(batch, inputs, depth), weights, prior)
    options = {"iterations": iterations, "leaky": leaky, "stop_gradient": stop_gradient}
    ours = both_ways(
        lambda u, w, b: fused_dynamic_routing(u, w, prior=b, **options), *arrays, is_native=True
    )
    plain = both_ways(
        lambda u, w, b: dynamic_routing(compute_votes(u, w), prior=b, **options), *arrays
    )
    if outputs == 1 and not leaky:  # the prior's gradient is then zero, but for rounding
        ours, plain = ((routed, gradients[:2]) for routed, gradients in (ours, plain))
    assert_close(ours, plain, 2e-4)


@FEW
@given(
    sizes=st.tuples(*map(st.sampled_from, ([1, 4, 19], [1, 3, 13], [1, 6, 8], [1, 7, 16]))),
    iterations=st.integers(1, 4),
    leaky=st.booleans(),
)
@example((16, 4, 8, 16), 3, False)
def test_routing_of_many_small_problems(sizes, iterations, leaky):
    inputs, _, depth, width = sizes
    weights = normal(*sizes) / np.float32(np.sqrt(inputs * depth * width) / 2)
    arrays, options = (
        (normal(261, inputs, depth), weights),
        {"iterations": iterations, "leaky": leaky},
    )
    arrays[0][7] = 0
    assert fits_whole(*arrays)
    ours = both_ways(lambda *x: fused_dynamic_routing(*x, **options), *arrays, is_native=True)
    plain = both_ways(lambda *x: dynamic_routing(compute_votes(*x), **options), *arrays)
    assert_close(ours, plain, 2e-4)


@FEW
@given(
    batch=st.integers(1, 3),
    sizes=st.tuples(*map(st.sampled_from, ([1, 19, 128, 300], [1, 3], [1, 6, 16, 35], [2, 7, 30]))),
    leaky=st.booleans(),
)
@example(3, (81, 8, 16, 10), False)
def test_routing_on_shared_weights(batch, sizes, leaky):
    positions, types, depth, outputs = sizes
    weights = normal(types, outputs, depth, 5) / np.float32(np.sqrt(positions * types * depth) / 2)
    arrays = (normal(batch, positions, types, 1, depth), weights)
    route = functools.partial(dynamic_routing, leaky=leaky, temperature=0.3)
    ours = both_ways(lambda *x: route(SharedVotes(*x)), *arrays, is_native=True)
    assert_close(ours, both_ways(lambda *x: route(SharedVotes(*x).array()), *arrays), 2e-4)


@pytest.mark.parametrize("batch", [(), (1,)])
def test_a_lone_example_of_a_large_layer(batch):
    arrays = (normal(*batch, 210, 8), normal(210, 10, 8, 16) / 80)
    ours = both_ways(fused_dynamic_routing, *arrays)
    assert_close(ours, both_ways(lambda *x: dynamic_routing(compute_votes(*x)), *arrays), 1e-4)


@pytest.mark.parametrize("extreme", [-np.inf, -200, 200])
def test_extreme_logits(extreme):
    poses, weights, prior = normal(3, 5, 2), normal(5, 4, 2, 3), normal(3, 5, 4)
    prior[:, :, 1] = extreme
    expected = dynamic_routing(compute_votes(poses, weights), prior=prior)
    assert_close(fused_dynamic_routing(poses, weights, prior=prior), expected)


def test_a_nan_stays_in_its_own_example():
    poses = normal(9, 5, 2)
    poses[4, 2, 0] = np.nan
    routed = fused_dynamic_routing(poses, normal(5, 4, 2, 3))
    assert np.isnan(routed.activations).all(-1).tolist() == [n == 4 for n in range(9)]


@FEW
@given(pixels=pairs(1, 40), channels=CHANNELS, rectify=st.booleans(), has_skip=st.booleans())
def test_moments_and_activation(pixels, channels, rectify, has_skip):
    values, skip = (normal(2, *pixels, channels, seed=seed).round() for seed in (0, 1))
    arrays = Deferred(values, affine(channels), rectify), skip if has_skip else None

    def plainly(maps, skip):
        factor, offset = maps.affine[:, None, None, None]
        outputs = maps.values * factor + offset + (0 if skip is None else skip)
        found = jnp.stack([(maps.values**power).mean((0, 1, 2)) for power in (1, 2)])
        return jax.nn.relu(outputs) if rectify else outputs, found

    ours = both_ways(lambda x, y: (x.array(y), moments(x.values)), *arrays, is_native=True)
    assert_close(ours, both_ways(plainly, *arrays))


@FEW
@given(
    sides=pairs(3, 12),
    channels=CHANNELS,
    window=st.sampled_from([(2, 2, 0), (3, 2, 1), (3, 1, 2)]),
    is_fused=st.booleans(),
)
def test_max_pooling(sides, channels, window, is_fused):
    maps = Deferred(
        normal(3, *sides, channels), normal(2, channels) if is_fused else None, is_fused
    )
    side, stride, margin = window

    def plainly(maps):
        sizes, strides = ((1, x, x, 1) for x in (side, stride))
        pads = [(0, 0), (margin, margin), (margin, margin), (0, 0)]
        return lax.reduce_window(maps.in_jax(), -np.inf, lax.max, sizes, strides, pads)

    ours = both_ways(lambda x: x.max_pooled(*window), maps, is_native=True)
    assert_close(ours, both_ways(plainly, maps))
    maps = Deferred(maps.values.round())  # with many ties
    mapped = both_ways(
        lambda x: jax.vmap(lambda y: Deferred(y[None]).max_pooled(*window)[0])(x.values), maps
    )
    assert_close(both_ways(lambda x: x.max_pooled(*window), maps), mapped)
    maps.values[1, 1, 1, 0] = np.nan
    assert np.isnan(maps.max_pooled(*window)).any((1, 2, 3)).tolist() == [False, True, False]


@pytest.mark.parametrize("size", [1, 3, 8, 16, 35])
def test_squash_at_any_length(size):
    lengths = np.float32([0, 1e-15, 1e-3, 0.5, 1, 30, 1e18, 1e31])
    capsules = normal(601, len(lengths), size) * lengths[None, :, None]
    ours = both_ways(squash, capsules, is_native=True)
    with jax.enable_x64():
        exact = both_ways(squash, capsules.astype(float), is_native=False)
    for k, length in enumerate(lengths):  # each is held to its own scale
        slope = min(length, 1 / max(length, 1e-30))
        np.testing.assert_allclose(ours[0][:, k], np.asarray(exact[0])[:, k], 2e-6, 1e-37)
        scale = max(slope, np.abs(np.asarray(exact[1][0])[:, k]).max())
        np.testing.assert_allclose(ours[1][0][:, k], np.asarray(exact[1][0])[:, k], 0, 1e-5 * scale)


@FEW
@given(
    batch=BATCHES,
    inputs=st.sampled_from([2, 5, 19]),
    outputs=st.sampled_from([1, 3, 8]),
    sizes=st.sampled_from([(1, 1), (5, 7), (19, 16), 2, 3, 4]),
)
@example(35, 19, 8, 4)
def test_votes_that_are_never_stored(batch, inputs, outputs, sizes):
    matrix = isinstance(sizes, int)
    depth, size = (sizes**2, sizes**2) if matrix else sizes
    weights = normal(inputs, outputs, *((sizes, sizes) if matrix else sizes))
    shares, query = normal(batch, inputs, outputs), normal(batch, outputs, size)

    def uses(make, poses, weights, shares, query):
        votes = make(poses, weights)
        distances = votes.distances(query, 1 + query**2)
        return (
            votes.pool(shares),
            votes.agree(query),
            votes.moments(shares**2, (shares**2).sum(-2)),
            distances,
            votes.attend(query / 4, shares, Options(leaky=matrix)),
            votes.array(),
        )

    def stored(*arrays):
        return StoredVotes((compute_matrix_votes if matrix else compute_votes)(*arrays))

    arrays = (normal(batch, inputs, depth), weights, shares, query)
    make = functools.partial(votes_of, matrix=matrix)
    assert isinstance(make(*map(jax.numpy.asarray, arrays[:2])), FreshVotes)
    ours = both_ways(functools.partial(uses, make), *arrays, is_native=True)
    assert_close(ours, both_ways(functools.partial(uses, stored), *arrays), 1e-4)
