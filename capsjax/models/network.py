"""The options that describe a network, and the registry that turns them into a module."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, ClassVar, Self, TypeVar

import flax.linen as nn
import jax.numpy as jnp
from flax.core import FrozenDict

from capsjax.config import Settings, option
from capsjax.convolution import METHODS
from capsjax.errors import CapsjaxError
from capsjax.layers import ROUTERS
from capsjax.models import sizing
from capsjax.models.backbones import BACKBONES, NONE, Weights
from capsjax.registry import Choosing, Registry, Spec

ImageShape = Any
"""That of one example as the model gets it, such as `(H, W, C)`."""
ModelBuilder = Callable[..., nn.Module]
"""`build(network, image_shape, classes, **options)`, where `network` is a `NetworkConfig`."""

C = TypeVar("C", bound=type[Choosing])

FROZEN = "frozen"
RULE_TUNING = ("leaky", "stop_gradient", "fused")
"""The options that a model hands on to its routing rule, if the rule has a use for them."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSpec(Spec):
    """A model's `Spec`, and what else a run must know about the model.

    Attributes:
        fit: `fit(image_shape, classes, given)` chooses settings that suit a user's own data,
            beside the settings that the user has `given`. Its `steps` and `checkpoint_every` are
            the least that the run takes.
        backbone: how the names of the modules before the capsules begin. `--freeze_stem` keeps
            those modules fixed.
        head: the modules that depend on the classes. They start afresh if `--init_from` had others.
        has_capsules: false for a baseline, whose logits are trained by cross-entropy.
        has_logits: whether it learns by cross-entropy even though it has capsules.
        axes: the numbers of axes that an example may have: 3 for an image or a signal, 4 for a
            volume, and 1 for text.
        is_dense: whether it scores every pixel, and not the whole example.
        twin: the name of a fair baseline for it.
        weights: for a pretrained model, gives its `Weights` under a run's settings.
    """

    fit: Callable[[ImageShape, int, Settings], Settings] = sizing.for_capsules
    backbone: tuple[str, ...] = ("stem", "conv", "norm", "backbone")
    head: tuple[str, ...] = ("routed", "decoder", "logits")
    has_capsules: bool = True
    has_logits: bool = False
    axes: tuple[int, ...] = (3,)
    is_dense: bool = False
    twin: str = "pooled_cnn"
    weights: Callable[[Settings], Weights] | None = None


MODELS: Registry[ModelBuilder] = Registry("model", ModelSpec(), positional=3)
"""The builders that `--model` chooses from. Add one with `@MODELS.register("name")`, or
a module itself with `register_model`."""


def _defaults_of(model: str) -> dict[str, Any]:
    """Those of a network's options that this model has other values for."""
    spec = MODELS.spec(model) if model in MODELS else ModelSpec()
    return {name: x for name, x in {**spec.defaults, **spec.overrides}.items() if name in SHARED}


def _with_the_models_defaults(config: C) -> C:
    """Lets an argument that is left out take the model's own value."""
    plain = config.__init__  # type: ignore[misc]

    @functools.wraps(plain)
    def initialise(self: Any, *positional: Any, **given: Any) -> None:
        given = dict(zip(SHARED, positional, strict=False)) | given
        plain(self, **_defaults_of(given.get("model", self.model)) | given)

    config.__init__ = initialise  # type: ignore[misc,method-assign]
    return config


@_with_the_models_defaults
@dataclasses.dataclass(frozen=True)
class NetworkConfig(Choosing):
    """The network. The defaults are the 2017 paper's, except where the model has its own."""

    REGISTRIES: ClassVar = {"model": MODELS, "routing": ROUTERS}

    model: str = option("capsnet", "The kind of network.")
    routing: str = option("dynamic", "The routing rule.")
    routing_iters: int = option(3, "Routing iterations.", at_least=1, at_most=100)
    reconstruction: bool = option(True, "Train a decoder that redraws the image.")
    stem: tuple[int, ...] = option(
        (), "Channels of convolutions that each halve the input first.", at_least=1
    )
    conv_channels: int = option(
        256, "Channels of the first convolution. A baseline's layers all scale with it.", at_least=1
    )
    conv_kernel: int = option(9, "Side of the first convolution's kernel.", at_least=1)
    primary_types: int = option(32, "Primary capsules at each position.", at_least=1)
    primary_size: int = option(8, "Dimensions of a primary capsule.", at_least=1)
    primary_kernel: int = option(9, "Side of the primary capsules' kernel.", at_least=1)
    primary_stride: int = option(2, "Stride of the primary capsules.", at_least=1)
    class_size: int = option(16, "Dimensions of a class capsule.", at_least=1)
    padding: str = option("VALID", "Padding of the convolutions.", choices=("VALID", "SAME"))
    decoder_sizes: tuple[int, ...] = option((512, 1024), "The decoder's hidden layers.", at_least=1)
    leaky: bool = option(False, "Let an input capsule route to none of the classes.")
    stop_gradient: bool = option(False, "Treat the couplings as constants in the gradient.")
    official: bool = option(False, "Use the initialisation, biases and scale of the authors' code.")
    dropout: float = option(
        0.5, "Dropout before a baseline's last layer.", at_least=0, at_most=0.99
    )
    multi_label: bool = option(
        False, "Images may have several labels. A baseline then has sigmoid scores."
    )
    fused: bool = option(True, "Route without storing the votes.")
    convolution: str = option(
        "auto", "How to convolve. 'exact' never uses Winograd's algorithm.", choices=METHODS
    )
    dtype: str = option(
        "float32",
        "Type of the computation; parameters stay float32.",
        choices=("float32", "bfloat16"),
    )

    def attributes(self, names: Iterable[str], tuning: Iterable[str] = ()) -> dict[str, Any]:
        """These options as the attributes of a module.

        `routing` brings `routing_options` along: the rule's own, and any of `tuning` that it reads.
        """
        attributes = {name: getattr(self, name) for name in names}
        if "dtype" in attributes:
            attributes["dtype"] = jnp.dtype(self.dtype)
        if "routing" in attributes:
            own = ROUTERS.arguments(self.routing, self.to_dict())
            reads = ROUTERS.spec(self.routing).reads or ()
            tuned = {name: getattr(self, name) for name in tuning if name in reads}
            attributes["routing_options"] = FrozenDict(own | tuned)
        return attributes

    def ignored(self) -> dict[str, str]:
        by_model, by_rule = f"--model={self.model}", f"--routing={self.routing}"
        ignored = super().ignored()
        if self.entry_options.get("backbone") == NONE:
            ignored.pop("backbone", None)
        if self.model not in MODELS or self.routing not in ROUTERS:
            return ignored
        model_reads, rule_reads = MODELS.spec(self.model).reads, ROUTERS.spec(self.routing).reads
        if model_reads is None:  # it may read any option itself
            return ignored
        if self.official:
            ignored["routing_gain"] = "--official"
        if not self.reconstruction:
            ignored["decoder_sizes"] = "--noreconstruction"
        if rule_reads is not None:
            ignored |= dict.fromkeys({"routing_iters", *RULE_TUNING} - set(rule_reads), by_rule)
        unread = SHARED.keys() - {"model", "multi_label", *model_reads}
        if "routing" in unread:
            unread |= {field.name for field in ROUTERS.options(self.routing).values()}
        return ignored | dict.fromkeys(unread, by_model)

    def model_for(self, flags: Collection[str]) -> str | None:
        """The one model for the same job that has those of these flags which only models have."""
        own = {x: {y.name for y in MODELS.options(x).values()} for x in MODELS.names()}
        wanted, usual = set(flags) & set().union(*own.values()), MODELS.spec(self.model)
        if "backbone" in wanted:
            return BACKBONES[self.entry_options["backbone"]].model
        able = [
            name
            for name, spec in ((x, MODELS.spec(x)) for x in own)
            if wanted and wanted <= own[name]
            if spec.is_dense == usual.is_dense and {*spec.axes} & {*usual.axes}
        ]
        able = [name for name in able if MODELS.spec(name).has_capsules] or able
        are_pretrained = able and all(MODELS.spec(name).weights for name in able)
        return able[0] if len(able) == 1 or are_pretrained else None

    def _with(self, settings: Settings) -> Self:
        if (model := settings.get("model", self.model)) == self.model:
            return super()._with(settings)
        # What was only the last model's default becomes the new one's.
        old, new = (vars(type(self)(name)) for name in (self.model, model))
        kept = {name: new[name] for name, x in old.items() if getattr(self, name) == x}
        return super()._with({**kept, **settings})


SHARED = {x.name: x.default for x in dataclasses.fields(NetworkConfig) if x.metadata}
"""The options that any model may read, with their built-in defaults."""


def build_model(config: NetworkConfig, image_shape: ImageShape, classes: int) -> nn.Module:
    """The module that `config.model` names, for these images and this many classes.

    >>> build_model(NetworkConfig(model="efficient"), (28, 28, 1), 10).routing
    'attention'
    """
    ROUTERS[config.routing]  # a wrong name is refused now, and not at the first call
    options = MODELS.arguments(config.model, config.to_dict())
    return MODELS[config.model](config, image_shape, classes, **options)


def check_suits(model: str, shape: ImageShape, noun: str, *, is_dense: bool) -> None:
    """Refuses a model that is for another input or another task, and names those that suit."""
    specs = {name: MODELS.spec(name) for name in MODELS.names()}
    suited = [k for k, x in specs.items() if len(shape) in x.axes and x.is_dense == is_dense]
    if model in specs and model not in suited:
        job = f"segment {noun}s" if is_dense else f"take {noun}s for this task"
        remedy = f"Choose from {', '.join(suited)}." if suited else "No model can."
        raise CapsjaxError(f"--model={model} cannot {job}. {remedy}")
