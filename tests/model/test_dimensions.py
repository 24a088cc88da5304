"""Layers on signals, images and volumes; padded and transposed capsule layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax import dynamic_routing
from capsjax.layers import (
    ROUTERS,
    Conv,
    ConvCapsules,
    DynamicRouter,
    FunctionRouter,
    GridCapsules,
    PrimaryCapsules,
    Stem,
    TransposedConvCapsules,
)
from capsjax.layers.norm import BatchNorm
from capsjax.routing import add_coordinates
from tests import reference
from tests.array_rule import nearest_routing
from tests.helpers import assert_close, assert_finite, normal

KEY = jax.random.key(0)


def shapes(layer, *input_shape):
    """Of the outputs and of the parameters."""
    results = jax.eval_shape(layer.init_with_output, KEY, np.zeros(input_shape, np.float32))
    outputs, variables = jax.tree.map(lambda x: x.shape, results)
    return outputs, variables["params"]


@pytest.mark.parametrize(("kernel", "stride"), [((4,), 2), ((2, 3, 3), (1, 2, np.int64(2)))])
def test_conv_takes_the_parameters_of_flaxs(kernel, stride):
    inputs = normal(2, *(5, 6, 7)[: len(kernel)], 3)
    variables = {"params": {"kernel": normal(*kernel, 3, 4), "bias": normal(4)}}

    def results(layer):
        total = jax.value_and_grad(lambda *x: jnp.sin(layer(*x)).sum(), (0, 1))
        return jax.jit(total)(variables, inputs)

    ours, theirs = Conv(4, kernel, stride, "SAME"), nn.Conv(4, kernel, stride, "SAME")
    assert_close(
        results(lambda *x: ours.apply(*x, rectify=True)),
        results(lambda *x: nn.relu(theirs.apply(*x))),
        1e-4,
    )


def test_primary_capsules_keep_the_grid_of_their_kernel():
    assert shapes(PrimaryCapsules(3, 4, (5,), 2), 2, 21, 6)[0] == (2, 9, 3, 4)
    assert shapes(PrimaryCapsules(3, 4, (1, 3, 3), (1, 2, 2)), 2, 4, 7, 9, 1)[0][1:4] == (4, 3, 4)


@pytest.mark.parametrize(
    ("sides", "halved", "kernel"),
    [
        ((21,), (11,), (9,)),
        ((1, 21), (1, 11), (1, 9)),
        ((6, 7), (3, 4), (3, 3)),
        ((4, 6, 7), (2, 3, 4), (3, 3, 3)),
    ],
)
def test_a_stem_halves_every_side(sides, halved, kernel):
    outputs, params = shapes(Stem((4,), dimensions=len(sides)), 5, *sides, 2)
    assert (outputs, params["Conv_0"]["kernel"]) == ((5, *halved, 4), (*kernel, 2, 4))


@pytest.mark.parametrize("shape", [(9, 3), (4, 9, 3), (2, 3, 4, 5, 3)])
def test_batch_norm_takes_any_number_of_axes(shape):
    features = 2 + 3 * normal(*shape)
    outputs, _ = jax.jit(lambda x: BatchNorm().init_with_output(KEY, x, False))(features)
    flat = features.reshape(-1, 3).astype(float)
    assert_close(outputs.reshape(-1, 3), (flat - flat.mean(0)) / np.sqrt(flat.var(0) + 1e-3), 1e-4)


@pytest.mark.parametrize(
    ("grid", "size", "entries"),
    [((5,), 4, [1]), ((2, 3, 2), 9, [2, 5, 8]), ((2, 1, 3), 4, [0, 1, 2])],
)
def test_a_grid_adds_a_coordinate_for_each_axis(grid, size, entries):
    poses, weights = normal(*grid, 2, 3), normal(2, 3, 3, size)
    bare = np.einsum("...bd,bjde->...bje", poses, weights)
    votes = bare.astype(float)
    for place in np.ndindex(grid):
        votes[place][..., entries] += np.add(place, 0.5) / grid
    assert_close(add_coordinates(bare, len(grid)), votes)
    layer = GridCapsules(3, size, dimensions=len(grid))
    routed = jax.jit(layer.apply)({"params": {"weights": weights}}, poses)
    assert_close(routed, reference.dynamic_routing(votes.reshape(-1, 3, size), 3), 1e-4)


def assert_matches_the_loop(layer, rule, grid, parents, pairs):
    """The values, and the derivative along one direction in the poses and the weights."""
    poses = normal(2, *grid, 2, 3) / 2
    params = jax.tree.map(
        lambda x: np.zeros(x, np.float32),
        shapes(layer, *poses.shape)[1],
        is_leaf=lambda x: isinstance(x, tuple),
    )
    weights = normal(*params["weights"].shape)
    probe = normal(*parents, layer.capsules, layer.size, seed=1)

    def ours(poses, weights):
        routed = layer.apply({"params": params | {"weights": weights}}, poses)
        outputs, activations, couplings = (x[1] for x in routed)
        return (outputs * probe).sum() + activations.sum(), (
            outputs,
            activations,
            couplings.sum(-2),
        )

    along = [normal(*x.shape, seed=2).astype(float) for x in (poses[1], weights)]

    def theirs(step):
        arrays = (poses[1] + step * along[0], weights + step * along[1])
        return reference.route_pairs(*arrays, parents, pairs, rule)

    def score(step):
        outputs, activations, _ = theirs(step)
        return (outputs * probe).sum() + activations.sum()

    (d_poses, d_weights), routed = jax.jit(jax.grad(ours, (0, 1), has_aux=True))(poses, weights)
    assert_close(routed, theirs(0), 1e-4)
    slope = np.vdot(d_poses[1], along[0]) + np.vdot(d_weights, along[1])
    assert_close(slope, reference.finite_differences(score, np.array(0.0)), 2e-3)


@pytest.mark.parametrize(
    ("rule", "grid", "kernel", "stride", "padding"),
    [
        ("dynamic", (7,), (4,), (2,), "SAME"),
        ("em", (5,), (3,), (1,), "SAME"),
        ("em", (4, 5), (3, 2), (2, 1), "SAME"),
        ("dynamic", (3, 4, 2), (2, 2, 1), (1, 2, 1), "VALID"),
        ("dynamic", (2, 3, 3), (2, 1, 3), (1, 2, 2), "SAME"),
    ],
)
def test_convolutional_capsules_match_the_float64_loop(rule, grid, kernel, stride, padding):
    layer = ConvCapsules(2, 4, ROUTERS[rule](2), kernel_size=kernel, stride=stride, padding=padding)
    parents, pairs = reference.window_pairs(grid, kernel, stride, padding)
    assert_matches_the_loop(layer, rule, grid, parents, pairs)


@pytest.mark.parametrize(
    ("rule", "grid", "kernel", "stride"),
    [
        ("dynamic", (4,), (4,), (2,)),
        ("dynamic", (1,), (9,), (2,)),
        ("em", (3,), (5,), (3,)),
        ("dynamic", (2, 3), (3, 3), (2, 3)),
        ("dynamic", (2, 2, 2), (2, 1, 3), (2, 1, 2)),
    ],
)
def test_transposed_capsules_match_the_float64_loop(rule, grid, kernel, stride):
    layer = TransposedConvCapsules(2, 4, ROUTERS[rule](2), kernel_size=kernel, stride=stride)
    parents = tuple(np.multiply(grid, stride))
    _, pairs = reference.window_pairs(parents, kernel, stride, "SAME")
    assert_matches_the_loop(layer, rule, grid, parents, [(b, a, tap) for a, b, tap in pairs])


@pytest.mark.parametrize("rule", ["uniform", "attention", "inverted", "nearest"])
def test_a_window_with_padding_routes_as_a_smaller_window_without(rule):
    router = FunctionRouter(2, nearest_routing) if rule == "nearest" else ROUTERS[rule](2)
    poses = normal(2, 2, 2, 4)
    options = {"capsules": 3, "size": 4, "router": router.for_any_inputs(), "stride": 2}
    padded = ConvCapsules(**options, kernel_size=(4,), padding="SAME")
    routed, variables = jax.jit(padded.init_with_output)(KEY, poses)
    inner = variables["params"] | {"weights": variables["params"]["weights"][2:6]}
    expected = jax.jit(ConvCapsules(**options, kernel_size=(2,)).apply)({"params": inner}, poses)
    couplings = np.pad(expected.couplings, [(0, 0), (0, 0), (2, 2), (0, 0)])
    assert_close(routed, expected._replace(couplings=couplings), 1e-4)


@pytest.mark.parametrize(
    ("router", "matrix"),
    [
        (ROUTERS["uniform"](), False),
        (ROUTERS["attention"](), False),
        (ROUTERS["inverted"](2), True),
        (DynamicRouter(2, bias_init=nn.initializers.ones), True),
        (FunctionRouter(2, nearest_routing), False),
    ],
    ids=["uniform", "attention", "inverted", "dynamic", "a user's"],
)
def test_any_router_serves_a_transposed_layer(router, matrix):
    layer = TransposedConvCapsules(3, 4, router, matrix=matrix, kernel_size=(3,))
    poses = normal(2, 3, 2, 4)
    stored, variables = jax.jit(layer.init_with_output)(KEY, poses)  # which makes the votes

    def total(variables):
        routed, sown = layer.apply(variables, poses, mutable="intermediates")
        return routed.activations.sum(), (routed, sown["intermediates"]["trace"][0])

    gradients, (routed, trace) = jax.jit(jax.grad(total, has_aux=True))(variables)
    assert_finite(gradients)
    assert_close([routed, trace.poses[-1]], [stored, stored.poses], 1e-4)
    assert_close(routed.couplings.sum((1, 2, 3)), np.full(2, 3 * 2))  # each child is shared out


def test_a_transposed_layer_with_one_tap_is_routing_at_each_position():
    poses, weights = normal(3, 2, 4, 3), normal(4, 2, 3, 5)
    layer = TransposedConvCapsules(2, 5, kernel_size=1, stride=1)
    routed = jax.jit(layer.apply)({"params": {"weights": weights}}, poses)
    assert_close(routed, dynamic_routing(np.einsum("hwid,ijde->hwije", poses, weights)), 1e-4)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Conv(2, 3, (1, 2, 2)), r"`stride` must be one number, or one for each axis of a 2-D"),
        (Conv(2, (3, 3, 3)), r"Expected images \[..., Z, H, W, C\]"),
        (Conv(2, (1, 1, 1, 1)), "must have 1, 2 or 3 axes"),
        (ConvCapsules(2, 2, kernel_size=(3,), stride=(1, 1)), "each axis of a 1-D kernel"),
        (ConvCapsules(2, 2), r"Expected an input \[..., H, W, B, D\]"),
        (ConvCapsules(2, 2, kernel_size=(9,)), "do not fit the grid"),
        (ConvCapsules(2, 2, kernel_size=(3,), padding="same"), "'VALID' or 'SAME'"),
        (TransposedConvCapsules(2, 2, kernel_size=(1,)), "so that every parent has a child"),
        (GridCapsules(2, 2, dimensions=4), "must be 1, 2 or 3"),
    ],
)
def test_shapes_that_do_not_fit_are_explained(layer, message):
    with pytest.raises(ValueError, match=message):
        shapes(layer, 5, 4, 3)
