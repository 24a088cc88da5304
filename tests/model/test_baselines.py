import flax.linen as nn
import jax
import numpy as np
import pytest

from capsjax.analysis.layers import layer_table
from capsjax.models import ConvNet, NetworkConfig, build_model, convnet
from tests.helpers import assert_close, assert_identical, normal


def table(pixels, **settings):
    model = build_model(NetworkConfig(**settings), (pixels, pixels, 1), 10)
    return layer_table(lambda key: model.init(key, np.zeros((1, pixels, pixels, 1), np.float32)))


def parameters(pixels, **settings):
    return sum(layer["parameters"] for layer in table(pixels, **settings))


def test_the_papers_parameter_counts():
    assert parameters(28, model="cnn") == 35_445_522
    assert parameters(36, model="multimnist_cnn") == 24_563_978
    assert parameters(40, model="affnist_cnn") == pytest.approx(parameters(40), rel=0.02)


def test_the_layer_table_is_the_papers():
    assert [(x["name"], x["output"], x["parameters"]) for x in table(28, reconstruction=False)] == [
        ("conv", [20, 20, 256], 20_992),
        ("primary/conv", [6, 6, 256], 5_308_672),
        ("routed", [10, 16], 1_474_560),
    ]


def test_baselines_shrink_with_the_capsnet():
    widths = [layer["output"][-1] for layer in table(28, model="cnn", conv_channels=64)]
    assert widths == [64, 64, 32, 82, 48, 10]


def test_pooling_is_flaxs():
    features = normal(2, 7, 6, 3)
    assert_identical(convnet._max_pool(features), nn.max_pool(nn.relu(features), (2, 2), (2, 2)))


def test_dropout_follows_each_examples_key_and_only_in_training():
    model, images = ConvNet(channels=(2,), kernels=(3,), dense_sizes=(32,)), normal(4, 5, 5, 1)
    variables = jax.jit(model.init)(jax.random.key(0), images)
    keys, apply = jax.random.split(jax.random.key(1), 4), jax.jit(model.apply)
    trained = apply(variables, images, keys=keys).logits
    assert_close(apply(variables, images[2:], keys=keys[2:]).logits, trained[2:])
    assert not np.allclose(apply(variables, images).logits, trained)
