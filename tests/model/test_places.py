"""Explanations put each vote where its features are, and split it without loss."""

import jax
import numpy as np
import pytest
from jax import lax

from capsjax.inference.explaining import places_of
from capsjax.models import CapsNet
from capsjax.models.places import Places
from tests.helpers import TINY, assert_close, normal


@pytest.mark.parametrize(("padding", "lean"), [("SAME", 1), ([(1, 1)], -1)])
def test_a_cell_is_at_the_middle_of_what_it_sees(padding, lean):
    seen = np.arange(32, dtype=np.float32).reshape(1, 1, 32) - 15.5
    for _ in range(3):
        seen = lax.conv_general_dilated(seen, np.full((1, 1, 3), 1 / 3, np.float32), (2,), padding)
    places = Places.on_grid(np.ones((1, 4, 4)), (32, 32), 8, lean)
    assert_close(places.positions[0, 1:3, 0], seen[0, 0, 1:3])


def test_the_places_of_the_papers_network_add_up_to_its_class_capsule():
    model, images = CapsNet(**TINY, reconstruction=False), np.abs(normal(2, 28, 28, 1))
    variables = jax.jit(model.init)(jax.random.key(0), images)
    assert set(variables) == {"params"}
    given = jax.jit(lambda: places_of(model, variables, images).given)()
    lengths = jax.jit(model.apply)(variables, images).scores.max(-1)
    # The total before the squash, along the capsule. The biases start at 0.
    assert_close(given.sum(-1), lengths * np.sqrt(lengths / (1 - lengths)), 1e-3)
