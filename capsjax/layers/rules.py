"""The routing rules that `--routing` chooses from, and their options."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from capsjax.config import option
from capsjax.layers.routers import (
    AttentionRouter,
    DynamicRouter,
    EMRouter,
    FunctionRouter,
    InvertedRouter,
    Router,
    Rule,
    UniformRouter,
)
from capsjax.registry import Registry, Spec, keyword_options
from capsjax.routing.trace import takes_iterations

_FROM_THE_LAYER = (
    *("iterations", "activations", "prior", "mask", "output_mask", "softmax"),
    *("gates", "initial", "key", "params"),
)
_ITERATES = ("routing_iters",)

ROUTERS: Registry[Callable[..., Router]] = Registry(
    "routing rule", Spec(reads=_ITERATES), supplied=("iterations", "parent", "name")
)
"""Makers of routers, each called as `make(iterations, parent=None, **options)`."""


def make_router(name: str, iterations: int, options: Mapping[str, Any]) -> Router:
    """The router of the rule that is registered as `name`, for a layer to adopt."""
    return ROUTERS[name](iterations, parent=None, **options)


def register_rule(
    name: str, params_init: Callable[..., Any] | None = None
) -> Callable[[Rule], Rule]:
    """A decorator that makes a function, as for `FunctionRouter`, the rule `--routing=name`.

    Each further argument whose default is a number, a boolean or a string becomes a flag.
    `params_init(key, (I, J, E))` makes the function's learned `params`, if it has any.
    """

    def register(function: Rule) -> Rule:
        options = keyword_options(function, _FROM_THE_LAYER, positional=1)
        reads = _ITERATES if takes_iterations(function) else ()

        @ROUTERS.register(name, Spec(options=options, reads=reads))
        def make(*arguments: Any, **keywords: Any) -> Router:
            own = {key: keywords.pop(key) for key in options if key in keywords}
            keywords["function"] = functools.partial(function, **own)
            keywords["params_init"] = params_init
            return FunctionRouter(*arguments, **keywords)

        return function

    return register


_TEMPERATURE = option(
    DynamicRouter.temperature,
    "Divides the routing logits. Below 1, the couplings are more decided.",
    above=0,
    flag="routing_temperature",
)
_DYNAMIC = Spec(
    options={"temperature": _TEMPERATURE}, reads=(*_ITERATES, "leaky", "stop_gradient", "fused")
)
_EM = Spec(
    options={
        "assignment_temperature": option(
            EMRouter.assignment_temperature, "Divides the logits of the assignments.", above=0
        ),
        "variance_floor": option(EMRouter.variance_floor, "Added to each variance.", above=0),
    },
    reads=_ITERATES,
    overrides={"class_loss": "spread"},
    preset_overrides={"quick": {"learning_rate": 6e-3}},
)

ROUTERS.register("dynamic", _DYNAMIC)(DynamicRouter)
ROUTERS.register("uniform", Spec(reads=()))(UniformRouter)
ROUTERS.register("attention", Spec(options={}, reads=()))(AttentionRouter)
ROUTERS.register("inverted")(InvertedRouter)
ROUTERS.register("em", _EM)(EMRouter)
