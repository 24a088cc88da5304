"""Small problems that a few steps solve."""

import contextlib

import jax
import numpy as np

SMALL = {"conv_channels": 4, "primary_types": 2, "batch_size": 8, "reconstruction": False}
SMALL |= {"steps": 40, "learning_rate": 0.02}
TEXTS = (
    [f"{word} number {k}" for k in range(20) for word in ("lovely good", "awful bad")],
    ["up", "down"] * 20,
)


def pictures(count, seed=0):
    """Grey noise of 12×12 that is bright at the top for class 0, and at the bottom for 1."""
    images = np.random.default_rng(seed).integers(60, size=(count, 12, 12), dtype=np.uint8)
    labels = np.arange(count) % 2
    images[labels == 0, :6] += 150
    images[labels == 1, 6:] += 150
    return images, labels


def blobs(count=60):
    labels = np.arange(count) % 2
    return np.random.default_rng(0).normal(size=(count, 3)) + 4 * labels[:, None], labels


@contextlib.contextmanager
def compiling():
    """The names of the functions that are lowered, even those that a cache on disk then has."""
    names = []

    def note(event, seconds, fun_name="", **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
