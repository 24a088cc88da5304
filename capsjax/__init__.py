"""Capsule networks for JAX. This module is the functional core, and loads nothing but JAX."""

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

__version__ = "0.2.0"

__all__ = [
    "Routed",
    "attention_routing",
    "compute_votes",
    "dynamic_routing",
    "em_routing",
    "fused_dynamic_routing",
    "inverted_routing",
    "iterated_pooling",
    "length",
    "margin_loss",
    "reconstruction_loss",
    "spread_loss",
    "squash",
    "uniform_routing",
]
