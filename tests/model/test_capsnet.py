import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from capsjax import margin_loss
from capsjax.analysis import probes
from capsjax.data import Preprocessing
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.layers import RoutedCapsules
from capsjax.models import MODELS, CapsNet, NetworkConfig, build_model
from tests import reference
from tests.helpers import TINY, assert_close, normal

KEY = jax.random.key(0)


def parameter_counts(model, shape):
    params = jax.eval_shape(model.init, KEY, jnp.zeros((1, *shape)))["params"]
    return {name: sum(x.size for x in jax.tree.leaves(part)) for name, part in params.items()}


def test_the_papers_parameter_counts():
    counts = parameter_counts(CapsNet(), (28, 28, 1))
    assert counts == {
        "conv": 20_992,
        "primary": 5_308_672,
        "routed": 1_474_560,
        "decoder": 1_411_344,
    }
    assert sum(counts.values()) == 8_215_568
    assert sum(parameter_counts(CapsNet(reconstruction=False), (28, 28, 1)).values()) == 6_804_224
    assert sum(parameter_counts(CapsNet((36, 36, 1)), (36, 36, 1)).values()) == 11_361_808


def test_no_batch_or_image_size_is_built_in():
    model, images = CapsNet((20, 30, 3), 4, **TINY), normal(9, 20, 30, 3)
    variables = jax.jit(model.init)(KEY, images[:4])
    whole = jax.jit(model.apply)(variables, images)
    assert whole.reconstructions.shape == (9, 20, 30, 3)
    for rows in (slice(1), slice(3), slice(7), 5):
        part = jax.jit(model.apply)(variables, images[rows])
        assert_close(part, jax.tree.map(lambda x, rows=rows: x[rows], whole), 1e-4)


def test_the_fast_path_has_the_plain_ones_loss_and_gradients():
    fast = CapsNet(conv_channels=8, primary_types=2, decoder_sizes=(8,), convolution="winograd")
    images, labels = normal(8, 28, 28, 1), np.arange(8)
    variables = jax.jit(fast.init)(KEY, images)

    def loss(model, variables):
        outputs = model.apply(variables, images, labels)
        return margin_loss(outputs.scores, labels).sum() + outputs.reconstructions.mean()

    results = (
        jax.jit(jax.value_and_grad(loss, 1), static_argnums=0)(model, variables)
        for model in (fast, fast.clone(fused=False, convolution="lax"))
    )
    assert_close(*results, 5e-4)


@pytest.mark.parametrize("leaky", [False, True])
def test_the_official_variant_follows_the_authors_code(leaky):
    model, images = (
        CapsNet(conv_channels=32, primary_types=4, official=True, leaky=leaky),
        normal(1, 28, 28, 1),
    )
    params = jax.jit(model.init)(KEY, images)["params"]
    primary = params["primary"]["conv"]
    assert_close(params["routed"]["router"]["bias"], np.full((10, 16), 0.1))
    for kernel, deviation in [(params["conv"]["kernel"], 0.05), (primary["kernel"], 0.1)]:
        assert 1.95 * deviation < np.abs(kernel).max() <= 2 * deviation

    def convolve(x, kernel, stride):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout
        )

    features = jax.nn.relu(convolve(images, params["conv"]["kernel"], 1))
    first = convolve(features, primary["kernel"], 2)[0, 0, 0, :8] / (4 + leaky) + 0.1
    grid = model.apply({"params": params}, images, method="primary_capsules")
    assert_close(grid[0, 0, 0, 0], reference.squash(np.asarray(first)), 1e-4)


@pytest.mark.parametrize(("classes", "pixels"), [(2, 28), (10, 28), (100, 28), (10, 64)])
def test_lengths_start_moderate_and_32_examples_are_learnt(classes, pixels):
    sizes = {"conv_channels": 8, "primary_types": 2, "primary_size": 4, "class_size": 8}
    fused = classes > 10  # otherwise its compilation takes longer than it saves
    model = CapsNet((pixels, pixels, 1), classes, reconstruction=False, fused=fused, **sizes)
    coarse = np.random.default_rng(0).random((32, pixels // 4, pixels // 4, 1), np.float32)
    images, labels = coarse.repeat(4, 1).repeat(4, 2) ** 4, np.arange(32) * 7 % classes
    optimizer = optax.adam(5e-3)
    is_large = classes > 10 or pixels > 28  # then faster code repays its slower compilation

    @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": int(is_large)})
    def step(variables, state):
        def loss(variables):
            scores = model.apply(variables, images).scores
            return margin_loss(scores, labels).mean(), scores

        gradients, scores = jax.grad(loss, has_aux=True)(variables)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(variables, updates), state, scores

    variables = jax.jit(model.init)(KEY, images)
    variables, state, scores = step(variables, jax.jit(optimizer.init)(variables))
    assert 0.01 < np.asarray(scores).mean() < 0.5
    for _ in range(300):
        variables, state, scores = step(variables, state)
        if (np.asarray(scores).argmax(-1) == labels).all():
            return
    pytest.fail("32 examples were not learnt")


def test_the_routing_gain_scales_the_first_routing_weights_alone():
    def initial(**settings):
        model = build_model(NetworkConfig().override(**TINY, **settings), (28, 28, 1), 10)
        return jax.jit(model.init)(KEY, jnp.zeros((1, 28, 28, 1)))["params"]

    usual = initial()
    usual["routed"]["weights"] *= 16
    assert_close(initial(routing_gain=8.0), usual, 1e-6)


def test_small_or_unexpected_images_are_explained():
    with pytest.raises(CapsjaxError, match=r"16×16 .* at least 17 pixels"):
        parameter_counts(CapsNet((16, 16, 1)), (16, 16, 1))
    with pytest.raises(ValueError, match=r"\(28, 28, 1\), but got images \(1, 32, 32, 3\)"):
        parameter_counts(CapsNet(), (32, 32, 3))


def test_only_a_model_that_sows_its_routing_is_traced():
    class Unsown(nn.Module):
        routing_iters: int = 3

        @nn.compact
        def __call__(self, images):
            return RoutedCapsules(2, 4)(images[..., 0])

    def run_of(model):
        variables = jax.eval_shape(model.init, jax.random.key(0), jnp.ones((1, 28, 28, 1)))
        return Run(model, variables, {}, [], Preprocessing((28, 28, 1)))

    assert probes.has_routing(run_of(CapsNet()))
    assert not probes.has_routing(run_of(Unsown()))


def test_models_are_found_by_name(monkeypatch):
    monkeypatch.setattr(MODELS, "_entries", dict(MODELS._entries))
    MODELS.register("mine")(lambda config, shape, classes: CapsNet(shape, classes, conv_channels=1))
    assert build_model(NetworkConfig(model="mine"), (28, 28, 1), 3).conv_channels == 1
    assert build_model(NetworkConfig(routing_iters=5), (28, 28, 1), 3).routing_iters == 5
    with pytest.raises(CapsjaxError, match=r"no model called 'other'.*capsnet"):
        build_model(NetworkConfig(model="other"), (28, 28, 1), 3)
