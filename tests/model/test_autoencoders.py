"""The conventions of the transforming auto-encoders, against values worked out by hand."""

import jax
import numpy as np
import pytest

from capsjax import poses
from capsjax.data.generated import cars, pairs
from capsjax.layers import CapsuleBank, Fields
from capsjax.models import AutoencoderConfig, TransformingAutoencoder
from capsjax.tasks.autoencoding import pose_r2
from experiments.autoencoder import STUDY
from tests.helpers import assert_close, assert_identical, everything, normal

pytestmark = pytest.mark.pure_jax

KEY = jax.random.key(0)


def many(make, example, count=20):
    return jax.device_get(jax.jit(jax.vmap(make, (0, None)))(jax.random.split(KEY, count), example))


def centres(images):
    """The `(x, y)` of each image's ink, from its middle."""
    rows, columns = np.indices(images.shape[1:3]) - 13.5
    ink = images[..., 0] / images.sum((1, 2))[..., None]
    return np.stack([(ink * columns).sum((1, 2)), (ink * rows).sum((1, 2))], -1)


@pytest.fixture
def blot():
    image = np.zeros((28, 28, 1), np.uint8)
    image[9:13, 16:20] = 255
    return {"image": image}


def test_the_transformation_multiplies_from_the_left():
    pose, change = np.array([[[1, 2], [3, 4]]]), np.array([[0, 1], [2, 0]])
    assert poses.multiply(pose, change).tolist() == [[[3, 4], [2, 4]]]


def test_a_positive_shift_goes_right_and_down(blot):
    source, target, offsets = many(pairs.shifted, blot, 200)
    assert_close(centres(target) - centres(source), offsets)
    assert np.unique(np.round(centres(source) - (4, -3))).tolist() == [-2, -1, 0, 1, 2]


def test_an_affine_matrix_takes_the_sources_ink_to_the_targets(blot):
    source, target, matrices = many(pairs.warped, blot)
    before, after = (
        np.c_[centres(x) / pairs.AFFINE_UNIT, np.ones(len(x))] for x in (source, target)
    )
    assert_close(poses.multiply(before[:, None, :, None], matrices)[:, 0, :, 0], after, 0.02)


def test_a_change_of_view_or_of_light_takes_the_one_to_the_other():
    images, frames = np.arange(3.0) * 255, normal(3, 3, 3)
    source, target, changes = many(pairs.two_views, {"images": images, "frames": frames})
    assert (source != target).all()
    assert_close(changes @ frames[source.astype(int)], frames[target.astype(int)], 1e-4)

    source, target, changes = many(pairs.relit, {"images": images, "frames": frames})
    before, after = (frames[x.astype(int), :, 2:] for x in (source, target))
    assert_close(changes @ before, after, 1e-4)


def test_the_papers_grid_sees_and_draws_in_the_right_places():
    fields, image = Fields(), 1 + np.arange(96 * 96 * 2, dtype=np.float32).reshape(96, 96, 2)
    seen = np.asarray(jax.jit(fields.cut)(image)).reshape(30, 30, 11, 11, 2)
    assert_identical(seen[2, 5], image[5:16, 14:25])
    assert_identical(seen[0, 0], np.pad(image[:10, :10], [(1, 0), (1, 0), (0, 0)]))

    drawings, expected = np.zeros((30, 30, 22, 22, 2), np.float32), np.zeros((96, 96, 2))
    drawings[4, 5], drawings[4, 6] = image[:22, :22], 1
    expected[5:27, 8:30] = image[:22, :22]
    expected[5:27, 11:33] += 1
    assert_identical(fields.paste(drawings.reshape(900, -1), (96, 96, 2)), expected)


def test_the_bank_is_a_loop_over_separate_capsules():
    bank, inputs = CapsuleBank(3, (2,), 5, (4,), (6,), pose_scale=2.0), normal(7)
    shapes = jax.eval_shape(bank.init, KEY, inputs)
    variables = jax.tree.map(lambda x: normal(*x.shape), shapes)

    def layer(name, k, x):
        return x @ variables["params"][name]["kernel"][k] + variables["params"][name]["bias"][k]

    def logistic(x):
        return 1 / (1 + np.exp(-x))

    expected = 0
    for k in range(3):
        hidden = logistic(layer("recognition_0", k, inputs)) - 0.5
        generated = logistic(layer("generation_0", k, 2 * layer("pose", k, hidden))) - 0.5
        expected += logistic(layer("presence", k, hidden)) * layer("drawing", k, generated)
    assert_close(jax.jit(bank.apply)(variables, inputs), expected)


def test_the_action_can_be_replaced():
    model = TransformingAutoencoder((4, 4, 1), lambda x, factor: x * factor[:, None], capsules=2)
    images, factors = normal(3, 4, 4, 1), np.full((3, 1), 2.0)
    drawn, variables = jax.jit(model.init_with_output)(KEY, images, factors)
    found, presences = model.apply(variables, images, method="encode")
    assert_close(model.apply(variables, 2 * found, presences, method="decode"), drawn)


@pytest.mark.parametrize(
    ("transform", "shape", "kernels"),
    [
        ("shift", (28, 28, 1), [(30, 784, 10), (30, 10, 2), (30, 20, 784)]),
        ("affine", (28, 28, 1), [(25, 784, 40), (25, 40, 9), (25, 40, 784)]),
        ("stereo", (96, 96, 2), [(900, 242, 32), (900, 64, 9), (900, 128, 968)]),
    ],
)
def test_the_paper_preset_has_the_papers_sizes_and_loss(transform, shape, kernels):
    config = STUDY.request("paper", transform=transform).config
    model = AutoencoderConfig.build(config.network, shape)
    change = np.zeros((1, 2) if transform == "shift" else (1, 3, 3))
    bank = jax.eval_shape(model.init, KEY, np.zeros((1, *shape)), change)["params"]["bank"]
    assert [bank[x]["kernel"].shape for x in ("recognition_0", "pose", "drawing")] == kernels
    assert config.pairs.consistency == 0


def test_poses_blind_to_the_shift_or_off_by_a_constant_score_badly():
    shifts = np.array([[-1, -1], [1, 1]])
    assert (pose_r2(0 * shifts, shifts), pose_r2(shifts + 1, shifts)) == (0, 0)


def test_a_car_depends_on_its_number_alone_and_the_cameras_differ():
    images = everything(cars.stereo_views(np.array([3, 4, 3]), 16))["images"].astype(int)
    assert_identical(images[0], images[2])
    assert np.abs(images[0] - images[1]).mean() > 5
    assert 0 < np.abs(images[..., 0] - images[..., 1]).mean() < 15
    assert (images[:, :, 0, 0] == round(255 * cars.BACKGROUND)).all()
