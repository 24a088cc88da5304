import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax import squash
from capsjax.layers import Conv, DynamicRouter, PrimaryCapsules, RoutedCapsules, mask_capsules
from capsjax.layers.norm import BatchNorm
from tests.helpers import assert_close, normal

KEY = jax.random.key(0)


def test_conv_takes_the_parameters_of_flaxs():
    images = normal(2, 9, 9, 3)
    variables = {"params": {"kernel": normal(3, 3, 3, 4), "bias": normal(4)}}
    expected = nn.Conv(4, (3, 3), 2, "SAME").apply(variables, images)
    assert_close(Conv(4, 3, 2, "SAME").apply(variables, images), expected)


def test_no_relu_precedes_the_primary_squash():
    conv = {"kernel": np.eye(2, dtype=np.float32)[None, None], "bias": np.zeros(2, np.float32)}
    capsules = PrimaryCapsules(1, 2, 1, 1).apply(
        {"params": {"conv": conv}}, jnp.array([[[-3.0, 4]]])
    )
    assert_close(capsules[0, 0, 0], np.array([-0.576923, 0.769231]))


def test_a_position_of_one_example_changes_only_its_own_capsules():
    layer, features = PrimaryCapsules(3, 4, 1, 1), normal(2, 5, 6, 7)
    variables = layer.init(KEY, features)
    nudged = features.copy()
    nudged[1, 2, 3] += 1
    changed = (layer.apply(variables, nudged) != layer.apply(variables, features)).any(-1)
    assert np.argwhere(changed).tolist() == [[1, 2, 3, kind] for kind in range(3)]


def test_the_mask_keeps_the_label_in_training_and_the_longest_otherwise():
    poses = jnp.array([[0.1, 0], [0, 0.8]])
    assert mask_capsules(poses, 0).tolist() == pytest.approx([0.1, 0, 0, 0])
    assert mask_capsules(poses).tolist() == pytest.approx([0, 0, 0, 0.8])
    assert mask_capsules(poses, jnp.ones(2)).tolist() == pytest.approx([0.1, 0, 0, 0.8])


def test_an_unfused_layer_agrees_and_has_forward_mode():
    poses = squash(normal(8, 12, 2))
    fused, plain = (
        RoutedCapsules(3, 4, DynamicRouter(2, bias_init=nn.initializers.ones, fused=fused))
        for fused in (True, False)
    )
    variables = fused.init(KEY, poses)
    routed, tangents = jax.jvp(lambda x: plain.apply(variables, x), (poses,), (poses,))
    assert_close(fused.apply(variables, poses), routed)
    assert tangents.poses.any()


@pytest.mark.parametrize("use_running_average", [False, True])
@pytest.mark.parametrize("channels", [3, 40])
def test_batch_norm_is_flaxs(use_running_average, channels):
    features = 2 + 3 * normal(2, 5, 3, 7, channels)
    variables = {
        "params": {"scale": normal(channels), "bias": normal(channels, seed=1)},
        "batch_stats": {"mean": normal(channels, seed=2), "var": 1 + normal(channels) ** 2},
    }

    def results(layer):
        def loss(params, features):
            outputs, changed = layer.apply(
                variables | {"params": params}, features, use_running_average, mutable="batch_stats"
            )
            return jax.numpy.sin(outputs).sum(), (outputs, changed)

        gradient = jax.grad(loss, (0, 1), has_aux=True)
        return jax.pmap(gradient, "devices", in_axes=(None, 0))(
            variables["params"], features[: jax.local_device_count()]
        )

    options = {"momentum": 0.8, "epsilon": 0.01, "axis_name": "devices"}
    assert_close(results(BatchNorm(**options)), results(nn.BatchNorm(**options)), 1e-4)


def test_a_convolutions_scale_may_be_an_array_or_traced():
    images, scales = normal(2, 5, 5, 2), normal(3)
    variables = Conv(3, 2).init(KEY, images)
    scaled = jax.jit(lambda scale: Conv(3, 2, scale=scale).apply(variables, images))
    assert_close(scaled(scales), Conv(3, 2).apply(variables, images) * scales[None, None, None])
