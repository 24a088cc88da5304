"""A module's fields are its options."""

import flax.linen as nn
import jax.numpy as jnp
import pytest

from capsjax.config import option
from capsjax.errors import CapsjaxError
from capsjax.models import MODELS, NetworkConfig, WithRouting, build_model, register_model

pytestmark = pytest.mark.usefixtures("own_registries")


def test_fields_become_flags_or_take_the_shared_ones():
    @register_model("mine")
    class Mine(nn.Module):
        classes: int
        class_size: int = 5
        hidden: int = 100
        spans: tuple[int, ...] = option((1, 2), "Help.", at_least=1)
        dtype: jnp.dtype | None = None

    network = NetworkConfig(model="mine")
    assert build_model(network, (4, 4, 1), 3) == Mine(3, dtype=jnp.float32)
    changed = network.override(class_size=6, hidden=7, spans=[8], dtype="bfloat16")
    assert build_model(changed, (4, 4, 1), 3) == Mine(3, 6, 7, (8,), jnp.bfloat16)
    assert {"routing", "leaky", "conv_channels"} <= network.ignored().keys()
    assert not {"class_size", "hidden", "dtype"} & network.ignored().keys()
    with pytest.raises(CapsjaxError, match="--spans must be at least 1"):
        network.override(spans=(0,))


def test_a_routing_model_gets_its_rule_with_all_that_the_rule_reads():
    register_model("mine")(type("Mine", (WithRouting,), {}))
    network = NetworkConfig("mine", routing_iters=2, leaky=True).override(routing_temperature=0.5)
    router = build_model(network, (4, 4, 1), 3).router()
    assert (router.iterations, router.leaky, router.temperature) == (2, True, 0.5)
    assert build_model(network.override(routing="uniform"), (4, 4, 1), 3).routing_options == {}


@pytest.mark.parametrize("name", MODELS.names())
def test_a_built_in_models_first_arguments_are_its_shape_and_its_classes(name):
    kind = type(build_model(NetworkConfig(name), (28, 28, 1), 3))
    given = {"image_shape": (9, 9, 2), "classes": 3}
    given = {field: x for field, x in given.items() if hasattr(kind, field)}
    assert kind(*given.values()) == kind(**given)
