"""Turning or moving an image does the same to the poses, whatever the weights."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from capsjax import frames, parts
from capsjax.data import DataConfig, geometry, load_dataset
from capsjax.errors import CapsjaxError
from capsjax.layers import UsualPose
from capsjax.models import EquivariantCapsNet, PooledParts
from tests.helpers import assert_close, assert_finite

SMALL = {"image_shape": (28, 28, 1), "classes": 3, "part_size": 22 / 28, "part_channels": 4}


@functools.cache
def canvas(index):
    digit = load_dataset(DataConfig(dataset="mnist_sample")).test.batch(np.array(index))["image"]
    # Blurred, so that the blur of resampling hardly changes it.
    return ndimage.gaussian_filter(np.pad(digit[..., 0] / np.float32(255), 12), 1)[..., None]


@functools.cache
def applied(kind):
    model = kind(**SMALL, **{"decoder_sizes": (8,)} if kind is EquivariantCapsNet else {})
    variables = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 28, 28, 1)))
    return jax.jit(lambda image: model.apply(variables, image[None]))


@given(st.integers(0, 5), st.integers(0, 3), st.integers(-2, 2), st.integers(-2, 2))
def test_it_is_exact_for_moves_that_keep_the_lattice(index, quarters, right, down):
    moved = np.roll(np.rot90(canvas(index), quarters), (2 * down, 2 * right), (0, 1))
    before, after = map(applied(EquivariantCapsNet), (canvas(index), moved))
    move = frames.frame(2 * right, 2 * down, 90 * quarters)[None, None]
    assert_close(after.frames, frames.compose(move, before.frames), 1e-3)
    assert_close(
        (after.scores, after.poses[..., :-5]), (before.scores, before.poses[..., :-5]), 1e-3
    )
    assert_close(*(applied(PooledParts)(x).logits for x in (canvas(index), moved)), 1e-3)


@given(st.integers(0, 5), st.floats(-180, 180), st.floats(-3, 3))
def test_at_any_angle_the_features_change_under_half_as_much_as_between_digits(index, angle, shift):
    moved = geometry.warp(canvas(index), geometry.affine_matrix(angle, translation=shift))
    own, turned, *others = (
        applied(EquivariantCapsNet)(x).features
        for x in (canvas(index), moved, *(canvas(k) for k in range(6) if k != index))
    )
    assert np.linalg.norm(turned - own) < np.mean([np.linalg.norm(x - own) for x in others]) / 2


def test_a_part_of_a_larger_object_sees_the_same_from_a_larger_frame():
    larger, at = geometry.warp(canvas(0), geometry.affine_matrix(30, 1.25)), frames.frame(2, -3, 50)
    seen = parts.patches(canvas(0), at[None], 22)
    scaled, unscaled = (
        parts.patches(larger, frames.compose(frames.frame(angle=30, size=x), at)[None], 22)
        for x in (1.25, 1)
    )
    assert np.abs(scaled - seen).mean() < np.abs(unscaled - seen).mean() / 4


def test_the_drawing_turns_with_the_image():
    digit = canvas(0)[12:-12, 12:-12]
    before, after = (
        applied(EquivariantCapsNet)(x).reconstructions[0] for x in (digit, np.rot90(digit))
    )
    assert_close(after, np.rot90(before), 1e-2)
    assert np.abs(after - before).max() > 0.1 * before.max()


def test_red_on_an_equally_bright_green_has_the_parts_of_white_on_black():
    grey = canvas(0)
    colour, plain = (parts.find_parts(x, 22) for x in (np.dstack([grey, 1 - grey, 0 * grey]), grey))
    assert_close(colour.weights, plain.weights, 1e-3)
    assert_close(*(x.frames[plain.weights > 0] for x in (colour, plain)), 1e-3)


def test_a_blank_image_holds_nothing():
    outputs = applied(EquivariantCapsNet)(np.full((28, 28, 1), 0.7, np.float32))
    assert_finite(outputs)
    assert outputs.scores.max() < 1e-4


def test_the_usual_pose_of_a_class_that_is_often_upside_down_is_its_commonest():
    found = frames.frame(3, -2, np.array([[40.0], [40], [220]]), 1.5)
    _, learnt = UsualPose().apply({}, found, np.ones((3, 1)), mutable="batch_stats")
    assert_close(frames.angles(UsualPose().apply(learnt, found))[:2] + 1, np.ones((2, 1)), 1e-3)


@pytest.mark.parametrize(
    ("options", "side", "cause"),
    [({"routing": "em"}, 28, "--routing=em"), ({}, 2000, "the limit is 200,000")],
)
def test_what_it_cannot_do_is_refused(options, side, cause):
    images = jax.ShapeDtypeStruct((1, side, side, 1), np.float32)
    with pytest.raises(CapsjaxError, match=cause):
        jax.eval_shape(EquivariantCapsNet(**options).init, jax.random.key(0), images)
