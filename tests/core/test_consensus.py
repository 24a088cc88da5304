"""Frames, and routing by agreement on them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsjax import frames
from capsjax.data import geometry
from capsjax.losses import logistic_loss
from capsjax.routing import consensus_routing, separate_objects
from tests import reference
from tests.helpers import assert_close, assert_finite, normal

pytestmark = pytest.mark.pure_jax
PLACES = st.floats(-30, 30, allow_subnormal=False)
ANGLES = st.floats(-180, 180, allow_subnormal=False)
route = jax.jit(consensus_routing, static_argnums=2, static_argnames="tolerance")


def scattered(inputs):
    x, y, angle, size, strength = normal(5, inputs, 3)
    return frames.frame(3 * x, 3 * y, 40 * angle, np.exp(size / 5)), np.abs(strength) / 4


@pytest.mark.parametrize(("inputs", "iterations"), [(8, 3), (40, 1), (40, 3)])
def test_routing_matches_a_float64_loop(inputs, iterations):
    votes, strengths = scattered(inputs)
    found = route(votes, strengths, iterations, tolerance=4)
    for j in range(3):
        expected = reference.consensus_routing(votes[:, j], strengths[:, j], iterations, 4)
        assert_close((found.poses[j], found.activations[j], found.couplings[:, j]), expected, 1e-4)


@given(PLACES, PLACES, ANGLES)
def test_moving_every_vote_moves_the_outputs_and_keeps_their_activations(x, y, angle):
    (votes, strengths), move = scattered(40), frames.frame(x, y, angle)[None]
    before = route(votes, strengths, 3, tolerance=4)
    after = route(frames.compose(move[None], votes), strengths, 3, tolerance=4)
    assert_close(after, before._replace(poses=frames.compose(move, before.poses)), 1e-4)


@given(PLACES, PLACES, ANGLES, st.floats(0.5, 2))
def test_a_frame_and_its_inverse_undo_each_other(x, y, angle, size):
    one = frames.frame(x, y, angle, size)
    assert_close(frames.compose(one, frames.inverse(one)), frames.frame(), 1e-4)
    assert_close(frames.compose(frames.inverse(one), one), frames.frame(), 1e-4)


def test_a_view_from_a_frame_undoes_that_move_of_the_picture():
    ramps = jnp.stack(jnp.meshgrid(jnp.arange(31.0), jnp.arange(31.0)), -1)
    moved = geometry.warp(ramps, geometry.affine_matrix(35, 1.2, translation=(2, -3)))
    assert_close(frames.view(moved, frames.frame(2, -3, 35, 1.2), (5, 5)), ramps[13:18, 13:18])


def test_two_objects_of_one_class_are_found_in_turn_and_then_nothing():
    votes = frames.frame(x=np.repeat([[-20.0, 60], [20, -60]], [12, 9], 0))
    strengths = np.full((21, 2), [0.2, 0], np.float32)
    labels, scores, found = separate_objects(votes, strengths, 3, tolerance=4)
    assert labels[:2].tolist() == [0, 0]
    assert_close(
        (scores, found[:2, 0]), (np.array([5.76 / 6.76, 3.24 / 4.24, 0]), np.array([-20, 20]))
    )


def test_without_any_vote_the_outputs_and_their_gradients_are_finite():
    def loss(votes, strengths):
        return logistic_loss(consensus_routing(votes, strengths, tolerance=4).activations, 0)

    votes, strengths = scattered(8)
    assert_finite(jax.jit(jax.value_and_grad(loss, (0, 1)))(votes, 0 * strengths))


def test_votes_that_are_no_frames_are_refused():
    with pytest.raises(ValueError, match=r"\[..., I, J, 5\]"):
        consensus_routing(normal(4, 3, 8), normal(4, 3), tolerance=4)
