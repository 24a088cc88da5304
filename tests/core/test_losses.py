import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax import length, margin_loss, reconstruction_loss, squash
from tests.helpers import assert_finite

pytestmark = pytest.mark.pure_jax

LENGTHS = jnp.array([0.5, 0.3, 0.05])


def test_margin_loss_is_squared_and_has_no_softmax():
    assert margin_loss(LENGTHS, 0) == pytest.approx(0.18)


def test_margins_and_weight_are_options():
    loss = margin_loss(LENGTHS, 0, m_plus=1.0, m_minus=0.0, down_weight=2.0)
    assert loss == pytest.approx(0.25 + 2 * (0.09 + 0.0025))


@pytest.mark.parametrize("dtype", [int, float, bool])
def test_targets_are_told_apart_by_rank_not_type(dtype):
    lengths = jnp.stack([LENGTHS] * 3)
    labels = margin_loss(lengths, jnp.array([0, 1, 0], dtype))
    assert labels.tolist() == pytest.approx([0.18, 0.44, 0.18])
    multi_hot = margin_loss(lengths, jnp.array([[1, 0, 0], [0, 1, 0], [1, 1, 0]], dtype))
    assert multi_hot.tolist() == pytest.approx([0.18, 0.44, 0.52])


def test_zero_capsules_have_a_loss_and_a_finite_gradient():
    loss, gradient = jax.value_and_grad(lambda x: margin_loss(length(squash(x)), 0))(
        jnp.zeros((3, 4))
    )
    assert loss == pytest.approx(0.81)
    assert_finite(gradient)


def test_reconstruction_loss_is_summed_not_averaged():
    loss = reconstruction_loss(jnp.full((28, 28, 1), 0.5), jnp.zeros((28, 28, 1)))
    assert 0.0005 * loss == pytest.approx(0.098)
    assert reconstruction_loss(jnp.ones((2, 5)), jnp.zeros((2, 5)), axis=-1).tolist() == [5, 5]


def test_losses_keep_batch_axes_and_types():
    half = jnp.ones((2, 3, 4, 4, 1), jnp.bfloat16)
    for loss in (
        reconstruction_loss(half, half),
        margin_loss(half[..., 0, :, 0], np.zeros((2, 3))),
    ):
        assert (loss.shape, loss.dtype) == ((2, 3), jnp.bfloat16)


@pytest.mark.parametrize(
    ("loss", "shapes", "message"),
    [
        (margin_loss, [(4, 10), (4, 1)], r"\(4, 10\).*but got \(4, 1\)"),
        (margin_loss, [(), ()], "scalar"),
        (reconstruction_loss, [(2, 8, 8, 1), (2, 8, 8)], r"\(2, 8, 8, 1\).*\(2, 8, 8\)"),
        (reconstruction_loss, [(2, 64), (2, 64)], r"\(2, 64\) lack the axes"),
    ],
)
def test_wrong_shapes_are_shown(loss, shapes, message):
    with pytest.raises(ValueError, match=message):
        loss(*map(jnp.ones, shapes))


@pytest.mark.parametrize("label", [-1, 3, 0.5])
def test_a_label_of_no_class_is_refused(label):
    with pytest.raises(ValueError, match=f"from 0 to 2, but one is {label}"):
        margin_loss(np.zeros((2, 3)), np.array([0, label]))
