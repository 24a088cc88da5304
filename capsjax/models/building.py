"""What a model is written with: fields that become its flags, a routing rule and a decoder."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import flax.linen as nn
from flax.core import FrozenDict
from flax.typing import Dtype
from jax import Array

from capsjax.layers import Decoder, Router, make_router
from capsjax.models.network import (
    MODELS,
    RULE_TUNING,
    SHARED,
    ImageShape,
    ModelSpec,
    NetworkConfig,
)
from capsjax.registry import keyword_options

M = TypeVar("M", bound=type[nn.Module])

_NO_FLAGS = (
    "image_shape",
    "classes",
    "routing_options",
    "axis_name",
    "takes_tokens",
    "parent",
    "name",
)


class WithRouting(nn.Module, kw_only=True):
    """A base for a model that routes by any rule.

    Attributes:
        routing: the name of the rule, in `capsjax.layers.ROUTERS`.
        routing_iters: its iterations.
        routing_options: its own options, such as `temperature`.
        rule_tuning: the flags of a run that go into those too, if the rule reads them.
    """

    routing: str = "dynamic"
    routing_iters: int = 3
    routing_options: Mapping[str, Any] = FrozenDict()
    rule_tuning: ClassVar[tuple[str, ...]] = RULE_TUNING

    @nn.nowrap
    def router(self, **options: Any) -> Router:
        """A new router for one layer, with these `options` over the model's."""
        return make_router(self.routing, self.routing_iters, {**self.routing_options, **options})


class WithDecoder(nn.Module):
    """A base for a model that redraws its input from one class capsule.

    Attributes:
        image_shape: `(H, W, C)`. A signal is an image of one row.
        reconstruction: whether there is a decoder.
        decoder_sizes: its hidden layers.
        dtype: of the computation. Parameters are float32.
    """

    image_shape: tuple[int, ...] = (28, 28, 1)
    _: dataclasses.KW_ONLY
    reconstruction: bool = True
    decoder_sizes: Sequence[int] = (512, 1024)
    dtype: Dtype | None = None

    def setup(self) -> None:
        self.decoder = Decoder(self.image_shape, self.decoder_sizes, self.dtype)

    def decode(self, poses: Array, targets: Array | None = None) -> Array:
        """Draws the targets' capsule of `[..., J, E]`, or else the longest."""
        return self.decoder(poses, targets)


def register_model(name: str, spec: ModelSpec | None = None) -> Callable[[M], M]:
    """A decorator that makes a Flax module the model `--model=name`. Its fields are its options.

    - `image_shape` and `classes` come from the data. The training loop sets `axis_name`, that of
      the devices that batch statistics are taken over.
    - One that is named as an option of `NetworkConfig` takes that flag, and sets its default for
      this model. The rest of those flags are refused.
    - Any other becomes a flag. Declare it with `option(...)` to give it help and bounds.
    """
    spec = spec or ModelSpec()

    def register(module: M) -> M:
        fields = {field.name: field.default for field in dataclasses.fields(module)}
        shared = [option for option in fields if option in SHARED]
        tuning = module.rule_tuning if issubclass(module, WithRouting) else ()

        def build(network: NetworkConfig, shape: ImageShape, classes: int, **own: Any) -> nn.Module:
            given = {"image_shape": shape, "classes": classes, **network.attributes(shared, tuning)}
            return module(**{key: x for key, x in given.items() if key in fields}, **own)

        # A module's `dtype` is no name, as the flag is, and so no default for that.
        defaults = {
            option: fields[option]
            for option in shared
            if option != "dtype" and fields[option] not in (SHARED[option], dataclasses.MISSING)
        }
        whole = dataclasses.replace(
            spec,
            options={**keyword_options(module, (*_NO_FLAGS, *shared)), **(spec.options or {})},
            reads=(*shared, *tuning, *(spec.reads or ())),
            defaults={**defaults, **spec.defaults},
        )
        MODELS.register(name, whole)(build)
        return module

    return register
