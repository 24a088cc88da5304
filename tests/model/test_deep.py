"""The residual capsule network and its twin."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from capsjax.models import build_model
from capsjax.models.deep import DeepConvNet
from experiments.mnist import STUDY
from tests.helpers import assert_close, normal

SMALL = {"width": 4, "primary_types": 2, "primary_size": 4, "convolution": "lax"}


def built(shape=(28, 28, 1), **settings):
    config = STUDY.request(**{"model": "deep"} | SMALL | settings).config
    return build_model(config.network, shape, 3)


def shapes_of(model):
    variables = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *model.image_shape)))
    return {path: x.shape for path, x in flatten_dict(variables["params"], sep="/").items()}


def test_the_twin_has_the_same_stem():
    sizes = {"depth": 2, "stage_strides": (1, 2, 2)}
    capsules, twin = shapes_of(built(**sizes)), shapes_of(built(model="deep_cnn", **sizes))
    assert capsules.keys() ^ twin.keys() == {"routed/weights", "logits/kernel", "logits/bias"}
    assert all(twin[path] == shape for path, shape in capsules.items() if path in twin)
    assert capsules["stage_2_1b/kernel"] == (3, 3, 16, 16)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("rule", ["dynamic", "uniform", "attention", "inverted", "em"])
def test_any_rule_routes_shared_or_unshared_weights(rule, shared):
    model = built(routing=rule, shared_weights=shared, reconstruction=True, decoder_sizes=(2,))
    assert shapes_of(model)["routed/weights"] == (2 if shared else 7 * 7 * 2, 3, 4, 16)
    outputs, _ = jax.eval_shape(model.init_with_output, jax.random.key(0), normal(5, 28, 28, 1))
    assert (outputs.couplings.shape, outputs.reconstructions.shape) == ((5, 98, 3), (5, 28, 28, 1))


@pytest.mark.parametrize("shared", [True, False])
def test_only_shared_weights_ignore_where_a_signals_event_is(shared):
    model = built((1, 96, 1), depth=0, shared_weights=shared)
    signals = np.zeros((2, 1, 96, 1), np.float32)
    signals[0, 0, 30:36], signals[1, 0, 50:56] = normal(6, 1), normal(6, 1)
    early, late = jax.jit(model.init_with_output)(jax.random.key(0), signals)[0].poses
    assert (np.abs(early - late).max() < 1e-4 * np.abs(early).max()) == shared


@pytest.mark.parametrize(("name", "output"), [("deep", "scores"), ("deep_cnn", "logits")])
def test_flip_at_test_averages_over_the_mirror_but_not_in_training(name, output):
    plain, both = (built((8, 8, 1), model=name, depth=0, flip_at_test=x) for x in (False, True))
    images, keys = normal(4, 8, 8, 1), jax.random.split(jax.random.key(0), 4)
    variables = jax.jit(both.init)(jax.random.key(0), images)

    def found(model, images, keys=None):
        apply = jax.jit(lambda x: model.apply(variables, x, keys=keys, mutable=["batch_stats"]))
        return getattr(apply(images)[0], output)

    own, mirrored = found(plain, images), found(plain, images[:, :, ::-1])
    assert np.abs(own - mirrored).max() > 0.01 * np.abs(own).max()
    assert_close(found(both, images), (own + mirrored) / 2)
    assert_close(found(both, images, keys), found(plain, images, keys))


def test_the_rules_options_reach_it():
    def couplings(**settings):
        model = built(depth=0, **settings)
        return jax.jit(model.init_with_output)(jax.random.key(0), normal(1, 28, 28, 1))[0].couplings

    assert_close(couplings(leaky=True, routing_iters=1), np.full((1, 98, 3), 1 / 4))
    assert couplings(routing_temperature=0.01).std() > 20 * couplings().std()


@pytest.mark.parametrize("training", [False, True])
def test_each_layers_outputs_can_be_captured_and_the_fused_passes_agree_with_them(training):
    model, images = DeepConvNet((8, 8, 1), 3, width=4), normal(4, 8, 8, 1)
    variables = jax.tree.map(lambda x: x + 0.1, jax.jit(model.init)(jax.random.key(0), images))
    keys = jax.random.split(jax.random.key(0), 4) if training else None

    def apply(**options):
        return jax.jit(lambda: model.apply(variables, images, keys=keys, **options))()

    fused, _ = apply(mutable=["batch_stats"])
    plain, captured = apply(mutable=["batch_stats", "intermediates"], capture_intermediates=True)
    assert {"stage_0_0a", "stage_0_0a_norm"} <= captured["intermediates"].keys()
    assert_close(fused.logits, plain.logits, 1e-4)
