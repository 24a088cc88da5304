"""Training settings that the studies' presets share."""

from typing import Any

from capsjax.recipe import MUON

QUICK: dict[str, Any] = {"steps": 300, "learning_rate": 2e-3, "warmup_steps": 30}
"""A short cosine schedule of our own."""

LONG: dict[str, Any] = {"learning_rate": 2e-3, "warmup_steps": 200, "log_every": 50}
"""The same schedule for runs of an hour or two on one core. Each study gives the length."""

EFFICIENT: dict[str, Any] = LONG | {
    "model": "efficient",
    "decoder_sizes": (128, 256),
    "batch_size": 64,
    "learning_rate": 4e-3,
    "weight_decay": 0.05,
    "checkpoint_every": 1000,
}
"""Efficient-CapsNet with weight decay, on that schedule."""

BEST: dict[str, Any] = MUON | {
    "model": "deep",
    "width": 48,
    "batch_size": 64,
    "log_every": 250,
    "checkpoint_every": 5000,
}
"""Capsules on a residual stem, trained by Muon with weight decay. Each study gives the length."""

DEEPER: dict[str, Any] = {
    "depth": 2,
    "batch_size": 128,
    "routing_temperature": 1 / 16,
    "class_loss": "logistic",
}
"""Additions to `BEST` for digits. They were chosen on held-out pairs of overlapping ones."""

PAPER: dict[str, Any] = {
    "steps": 300_000,
    "learning_rate": 1e-3,
    "schedule": "exponential",
    "min_learning_rate": 1e-6,
    "log_every": 100,
    "checkpoint_every": 2000,
}
"""The paper names only Adam and an exponential decay. The numbers are from the authors' code."""

OFFICIAL: dict[str, Any] = PAPER | {"official": True, "average_margin": True}
"""The authors' code, where it differs from their paper."""

SMALL: dict[str, Any] = {"conv_channels": 64, "primary_types": 8, "decoder_sizes": (128, 256)}
"""Every layer a quarter as wide. Baselines scale with `conv_channels`, so they shrink alike."""


def own_rates(**rates: float) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """A study's `adjustments` that give each model its own learning rate in `quick`."""
    return [({"preset": "quick", "model": name}, {"learning_rate": x}) for name, x in rates.items()]
