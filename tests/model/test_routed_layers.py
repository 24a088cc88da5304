"""Convolutional capsules, sets, and every rule inside the layers."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from capsjax import compute_votes, dynamic_routing, length, margin_loss, squash
from capsjax.errors import CapsjaxError
from capsjax.layers import (
    ROUTERS,
    ConvCapsules,
    DynamicRouter,
    FunctionRouter,
    GridCapsules,
    RoutedCapsules,
    SetCapsules,
)
from capsjax.routing import Windows, add_coordinates, compute_matrix_votes, uniform_routing
from tests.helpers import assert_close, assert_finite, normal

KEY = jax.random.key(0)
RULES = ["dynamic", "uniform", "attention", "inverted", "em"]


@pytest.mark.parametrize("rule", RULES)
def test_parents_at_different_positions_compete_for_a_child(rule):
    layer = ConvCapsules(
        1, 2, ROUTERS[rule](2), weights_init=nn.initializers.ones, kernel_size=(1, 2)
    )
    routed, _ = jax.jit(layer.init_with_output)(KEY, np.ones((1, 3, 1, 2), np.float32))
    assert_close(routed.couplings[0, :, :, 0], np.array([[1, 0.5], [0.5, 1]]))


def test_the_competition_is_a_softmax_over_all_of_a_childs_parents():
    windows, logits = Windows((5, 6), (3, 2), 2), 3 * normal(2, 3, 12, 4)
    children = np.asarray(windows.gather(np.arange(60).reshape(5, 6, 2, 1)))[..., 0]
    assert children[1, 2].tolist() == [32, 33, 34, 35, 44, 45, 46, 47, 56, 57, 58, 59]
    totals = np.bincount(children.ravel(), np.exp(logits).sum(-1).ravel())
    assert_close(jax.jit(windows.softmax)(logits), np.exp(logits) / totals[children][..., None])


@pytest.mark.parametrize("rule", RULES)
def test_a_set_of_any_length_ignores_its_order_and_its_padding(rule):
    layer, members = SetCapsules(3, 4, ROUTERS[rule](2)), normal(2, 5, 6)
    padded = np.concatenate([members[:, ::-1], np.full((2, 4, 6), np.nan, np.float32)], 1)

    def total(variables):
        routed = layer.apply(variables, padded, mask=np.arange(9) < 5)
        return routed.activations.sum(), routed

    expected, variables = jax.jit(layer.init_with_output)(KEY, members)
    gradients, routed = jax.jit(jax.grad(total, has_aux=True))(variables)
    assert_close(routed[:2], expected[:2], 1e-4)
    assert_finite(gradients)


LAYERS = {
    "all pairs": (RoutedCapsules, (2, 7, 4), {"mask": np.arange(7) < 5}),
    "windows": (functools.partial(ConvCapsules, kernel_size=2), (2, 3, 4, 2, 4), {}),
    "grid": (GridCapsules, (2, 3, 2, 2, 4), {}),
    "set": (SetCapsules, (2, 7, 4), {"mask": np.arange(7) < 5}),
}


def storing(router):
    """The same router, but with a `__call__` of its own, which must be given an array."""

    class Storing(type(router)):
        def __call__(self, votes, **context):
            assert isinstance(votes, jax.Array)
            return super().__call__(votes, **context)

    return Storing(2, **({"fused": False} if isinstance(router, DynamicRouter) else {}))


@pytest.mark.parametrize(
    ("name", "rule", "matrix"),
    [
        *((name, rule, rule == "em") for name in LAYERS for rule in ("dynamic", "attention", "em")),
        ("windows", "inverted", True),
        ("grid", "uniform", True),
        ("all pairs", "dynamic", True),
    ],
)
def test_votes_that_are_not_stored_give_the_same_results(name, rule, matrix):
    make, shape, context = LAYERS[name]
    poses, router = normal(*shape), ROUTERS[rule](2)
    layers = [make(3, 4, each, matrix=matrix) for each in (router, storing(router))]
    variables = jax.jit(layers[0].init)(KEY, poses)

    def results(layer):
        def total(variables, poses):
            routed = layer.apply(variables, poses, **context)
            return sum(jax.numpy.sin(3 * x).sum() for x in routed), routed

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))(variables, poses)

    assert_close(*map(results, layers), 2e-4)


@pytest.mark.parametrize("make", [RoutedCapsules, SetCapsules])
def test_a_rules_own_mask_hides_nan_from_votes_that_are_not_stored(make):
    mask, poses = np.arange(7) < 5, normal(2, 7, 4)
    layer = make(3, 4, FunctionRouter(function=functools.partial(uniform_routing, mask=mask)))
    padded = np.where(mask[:, None], poses, np.nan)
    variables = layer.init(KEY, poses)
    assert_close(layer.apply(variables, padded), layer.apply(variables, poses))


def test_a_grids_votes_are_those_of_its_shared_matrices_and_its_coordinates():
    poses = normal(2, 3, 2, 5, 4)
    layer = GridCapsules(3, 4, DynamicRouter(2), matrix=True)
    variables = layer.init(KEY, poses)
    votes = add_coordinates(compute_matrix_votes(poses, variables["params"]["weights"]))
    assert_close(layer.apply(variables, poses), dynamic_routing(votes.reshape(2, 30, 3, 4), 2))


def test_shared_weights_need_less_memory_than_their_votes_would():
    layer, poses = SetCapsules(10, 64), jax.ShapeDtypeStruct((8, 2000, 16), np.float32)
    variables = jax.eval_shape(layer.init, KEY, poses)
    gradient = jax.jit(jax.grad(lambda *x: layer.apply(*x).activations.sum()))
    memory = gradient.lower(variables, poses).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * (8 * 2000 * 10 * 64) / 3


def test_the_uniform_shortcut_is_uniform_routing():
    poses = normal(2, 7, 3)
    routed, variables = RoutedCapsules(4, 5, ROUTERS["uniform"]()).init_with_output(KEY, poses)
    assert_close(routed, uniform_routing(compute_votes(poses, variables["params"]["weights"])))


def test_a_rule_that_cannot_serve_a_layer_is_told_what_it_lacks():
    layer = ConvCapsules(2, 2, FunctionRouter(function=lambda votes: uniform_routing(votes)))
    with pytest.raises(CapsjaxError, match="needs a routing rule that takes `softmax`"):
        jax.eval_shape(layer.init, KEY, normal(3, 3, 1, 2))


def test_a_stack_of_four_routed_layers_stays_alive_and_trains():
    class Stack(nn.Module):
        @nn.compact
        def __call__(self, poses):
            lengths = []
            for _ in range(3):
                poses = ConvCapsules(4, 4, DynamicRouter(2), kernel_size=(1, 2))(poses).poses
                lengths.append(length(poses).mean())
            return GridCapsules(4, 4, DynamicRouter(2), gain=1, coordinates=False)(poses), lengths

    poses, labels, optimizer = squash(normal(16, 1, 5, 4, 4)), np.arange(16) % 4, optax.adam(3e-2)

    @jax.jit
    def step(variables, state):
        def loss(variables):
            routed, lengths = Stack().apply(variables, poses)
            return margin_loss(routed.activations, labels).mean(), (routed, lengths)

        gradients, outputs = jax.grad(loss, has_aux=True)(variables)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(variables, updates), state, gradients, *outputs

    variables = jax.jit(Stack().init)(KEY, poses)
    variables, state, gradients, routed, lengths = step(variables, optimizer.init(variables))
    assert min(*lengths, routed.activations.mean()) > 0.01
    assert np.abs(gradients["params"]["ConvCapsules_0"]["weights"]).max() > 1e-5
    for _ in range(300):
        variables, state, _, routed, _ = step(variables, state)
    assert (routed.activations.argmax(-1) == labels).all()
