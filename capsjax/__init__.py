"""Capsule networks for JAX: the functional core, and `fit`, `compare` and `load`.

Importing it loads nothing but JAX. The rest is loaded when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from capsjax import interrupts  # noqa: F401 (it must come before JAX)
from capsjax.activations import length, squash
from capsjax.losses import margin_loss, reconstruction_loss, spread_loss
from capsjax.routing import (
    Routed,
    attention_routing,
    compute_votes,
    dynamic_routing,
    em_routing,
    fused_dynamic_routing,
    inverted_routing,
    iterated_pooling,
    uniform_routing,
)

if TYPE_CHECKING:
    from capsjax.comparing import Comparison, compare
    from capsjax.fitting import fit
    from capsjax.inference import Run, load
    from capsjax.recipe import Recipe

__version__ = "0.2.0"

__all__ = [
    "Comparison",
    "Recipe",
    "Routed",
    "Run",
    "attention_routing",
    "compare",
    "compute_votes",
    "dynamic_routing",
    "em_routing",
    "fit",
    "fused_dynamic_routing",
    "inverted_routing",
    "iterated_pooling",
    "length",
    "load",
    "margin_loss",
    "reconstruction_loss",
    "spread_loss",
    "squash",
    "uniform_routing",
]

_HOMES = {
    "Comparison": "comparing",
    "Recipe": "recipe",
    "Run": "inference",
    "compare": "comparing",
    "fit": "fitting",
    "load": "inference",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return importlib.import_module("capsjax.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'capsjax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"capsjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
