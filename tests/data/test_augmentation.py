import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from capsjax.data import AugmentationConfig, Preprocessing, augment, geometry
from capsjax.data.augmentation import mix
from capsjax.errors import CapsjaxError
from capsjax.storage.logs import read_metrics
from capsjax.training import Task, TrainingConfig, train
from tests.helpers import assert_close, normal

KEYS = jax.random.split(jax.random.key(0), 400)


def dot(row, column, shape=(9, 11)):
    return jnp.zeros((*shape, 1)).at[row, column].set(1)


def augmented(image, **options):
    images = jnp.broadcast_to(image, (len(KEYS), *image.shape[-3:]))
    return np.asarray(
        jax.jit(augment, static_argnums=0)(AugmentationConfig(**options), KEYS, images)
    )


def lit_places(images):
    return {tuple(place) for place in np.argwhere(images > 0.5)[:, 1:3].tolist()}


def test_shifts_reach_every_offset_up_to_two_and_do_not_wrap():
    assert lit_places(augmented(dot(4, 5), shift=2)) == {
        (r, c) for r in range(2, 7) for c in range(3, 8)
    }
    assert lit_places(augmented(dot(0, 0), shift=2)) == {(r, c) for r in range(3) for c in range(3)}


def test_crops_reach_every_corner_and_flips_mirror_left_to_right():
    assert lit_places(augmented(dot(4, 5), crop=8)) == {(r, c) for r in (3, 4) for c in range(2, 6)}
    assert lit_places(augmented(dot(1, 2), flip=True)) == {(1, 2), (1, 8)}


def test_erasing_brightness_and_contrast_keep_to_their_limits():
    ones = jnp.ones((9, 11, 1))
    assert set((augmented(ones, erase=3) == 0).sum((1, 2, 3))) == {9}
    assert 0.19 < np.abs(augmented(ones, brightness=0.2) - 1).max() <= 0.2
    spans = np.ptp(augmented(dot(4, 5), contrast=0.5), (1, 2, 3))
    assert (spans.min(), spans.max()) == pytest.approx((0.5, 1.5), abs=0.02)


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"translation": (2, -1)}, (3, 9)),
        ({"rotation": 90}, (2, 5)),
        ({"scale": 2}, (4, 9)),
        ({"rotation": 90, "translation": (1, 0)}, (2, 6)),
    ],
)
def test_warps_move_a_dot_where_geometry_says(change, place):
    """The dot starts two pixels to the right of the centre."""
    warped = geometry.warp(dot(4, 7), geometry.affine_matrix(**change))
    assert warped[place] == pytest.approx(1, abs=1e-5)


def test_shear_moves_lower_rows_to_the_right_and_shift_agrees_with_warp():
    assert geometry.warp(dot(6, 5), geometry.affine_matrix(shear=0.5))[6, 6] == pytest.approx(1)
    image = normal(9, 11, 2)
    moved = geometry.warp(image, geometry.affine_matrix(translation=(2, -1)))
    assert_close(geometry.shift(image, jnp.array([2, -1]), 2), moved)


def ramps(height, width):
    """An image whose two channels are each pixel's own x and y, to show where values came from."""
    return jnp.indices((height, width), jnp.float32)[::-1].transpose(1, 2, 0)


def test_resized_crops_cover_their_range_of_areas_shapes_and_places_inside_the_image():
    sources = augmented(ramps(20, 30), resized_crop=0.3)
    extents = sources[:, 11, 16] - sources[:, 10, 15]
    areas, stretches = extents.prod(-1), extents[:, 0] / extents[:, 1]
    assert (areas.min(), areas.mean(), areas.max()) == pytest.approx((0.3, 0.65, 1), abs=0.03)
    assert (stretches.min(), stretches.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.02)
    corners = (sources[:, 10, 15] + 0.5 - extents * [[15.5, 10.5]]) / [[30, 20]]
    assert (corners.min(), (corners + extents).max()) == pytest.approx((0, 1), abs=2e-3)
    assert corners.max(0).min() > 0.3


@pytest.mark.parametrize("shape", [(40, 50), (1, 200)], ids=["image", "signal"])
def test_elastic_distortion_has_the_size_and_smoothness_asked_for(shape):
    moved = augmented(ramps(*shape), elastic=1.5, elastic_sigma=3) - np.asarray(ramps(*shape))
    along = moved[:, shape[0] // 2, 8:-8, 0]
    assert np.sqrt(np.mean(along**2)) == pytest.approx(1.5, rel=0.05)
    # Noise that is blurred by σ has the correlation exp(−d² / 4σ²) at the distance d.
    assert np.mean(along[:, 6:] * along[:, :-6]) / 1.5**2 == pytest.approx(np.exp(-1), abs=0.06)


def test_a_signal_is_cropped_and_distorted_only_in_time():
    signal = 1 + ramps(1, 60)
    cropped = augmented(signal, resized_crop=0.5)
    speeds = cropped[:, 0, 31, 0] - cropped[:, 0, 30, 0]
    assert (speeds.min(), speeds.max()) == pytest.approx((0.5, 1), abs=0.01)
    assert_close(augmented(signal, resized_crop=0.5, elastic=3)[..., 1], np.ones((400, 1, 60)))


EVERY_MOVE = {"resized_crop": 0.8, "elastic": 0.7, "rotation": 12, "zoom": 0.12, "shift": 2}


def test_all_the_moves_together_keep_the_contrast_of_fine_stripes():
    """A bilinear pass for each would keep 0.61 of it."""
    stripes = jnp.tile(jnp.array([0.0, 0, 1, 1]), (24, 6))[..., None]
    moved = augmented(stripes, **EVERY_MOVE)
    assert moved[:, 8:16, 8:16].std() / stripes.std() > 0.99
    assert (moved.min(), moved.max()) == (0, 1)


def test_sampling_follows_a_smooth_wave_and_never_overshoots_noise():
    rows, columns = np.indices((4, 64), np.float32)
    sample = jax.jit(geometry.sampled)
    found = sample(np.sin(columns / 4)[..., None], rows, columns + 0.4)[..., 0]
    assert np.abs(found - np.sin((columns + 0.4) / 4))[:, 1:-1].max() < 0.02
    noise = normal(4, 64, 1)
    np.testing.assert_array_equal(sample(noise, rows, columns), noise)
    between = sample(noise, rows + 0.49, columns - 0.49)
    assert noise.min() <= between.min() and between.max() <= noise.max()


def test_a_shift_alone_copies_pixels_and_with_other_moves_goes_as_far():
    image = normal(9, 11, 2)
    shifted = augmented(image, shift=2)
    for key, found in zip(KEYS[:8], shifted, strict=False):
        offset = jax.random.randint(jax.random.fold_in(key, 2), (2,), -2, 3)
        np.testing.assert_array_equal(found, ndimage.shift(image, (*offset[::-1], 0), order=0))
    assert_close(augmented(image, shift=2, rotation=1e-6), shifted)


def test_composed_moves_lead_where_one_after_another_would():
    image, first, then = ramps(20, 30), {"resized_crop": 0.5}, {"rotation": 20, "zoom": 0.1}
    in_turn = augmented(augmented(augmented(image, **first), **then), shift=2)
    composed = augmented(image, **first, **then, shift=2)
    assert_close(composed[:, 8:12, 12:18], in_turn[:, 8:12, 12:18])


def test_a_mask_of_single_pixels_takes_the_class_nearest_to_each_source():
    classes = np.random.default_rng(0).integers(4, size=(24, 24))
    planes = np.eye(4, 3, dtype=np.float32)[classes]  # the fourth is ignored, and has no plane
    moved = augmented(jnp.dstack([ramps(24, 24), planes]), **EVERY_MOVE)[:, 7:17, 7:17]
    x, y = np.moveaxis(np.rint(moved[..., :2]).astype(int), -1, 0)
    assert (moved[..., 2:] == planes[y, x]).all(-1).mean() > 0.9999  # but for ties


def test_the_smoothness_of_no_distortion_is_ignored():
    assert AugmentationConfig(elastic_sigma=2).ignored() == {"elastic_sigma": "--elastic=0"}
    assert not AugmentationConfig(elastic=1, elastic_sigma=2).ignored()


def test_the_released_kinds_draw_what_they_drew():
    options = {"shift": 2, "crop": 8, "flip": True, "rotation": 20, "zoom": 0.2, "erase": 2}
    images = augmented(ramps(9, 11), brightness=0.1, contrast=0.1, **options)
    assert images[:3, 4, 4, 0].tolist() == pytest.approx([6.31653, 3.39244, 4.8355], abs=0.01)


@pytest.mark.parametrize("alpha", [0.01, 0.2, 1.0])
def test_mixup_blends_each_example_with_another_in_beta_shares(alpha):
    inputs = normal(400, 1, 5, 2)
    blends, partners, shares = map(np.asarray, mix(AugmentationConfig(mixup=alpha), KEYS, inputs))
    weights = shares[:, None, None, None]
    assert_close(blends, weights * inputs + (1 - weights) * inputs[partners])
    assert (partners != np.arange(400)).all() and shares.min() >= 0.5
    assert np.mean((shares - 0.5) ** 2) == pytest.approx(1 / (8 * alpha + 4), rel=0.1)


def test_mixup_is_off_by_default_and_refuses_what_cannot_be_paired():
    inputs = normal(3, 2)
    assert_close(mix(AugmentationConfig(), KEYS[:3], inputs), (inputs, np.arange(3), np.ones(3)), 0)
    with pytest.raises(CapsjaxError, match=r"takes 3 at a time\. Make --batch_size a multiple"):
        mix(AugmentationConfig(mixup=0.2), KEYS[:3], inputs)


def test_training_on_blends_does_not_depend_on_how_the_batch_is_split(tmp_path):
    config = AugmentationConfig(mixup=1.0, resized_crop=0.5, elastic=1.0)

    def objective(variables, batch, keys, step, axis_name):
        inputs, partners, shares = mix(config, keys, augment(config, keys, batch["x"]))
        outputs = inputs.reshape(len(keys), -1) @ variables["params"]["w"]
        own, other = ((outputs - targets) ** 2 for targets in (batch["y"], batch["y"][partners]))
        return shares * own + (1 - shares) * other, {}, {}

    examples = {"x": normal(40, 4, 5, 1), "y": normal(40)}
    task = Task(lambda _: {"params": {"w": normal(20)}}, objective, examples)
    losses = []
    for parts in (1, 4):
        settings = TrainingConfig(steps=3, batch_size=16, log_every=1, accumulate=parts)
        directory = train(task, settings, tmp_path / str(parts)).directory
        losses.append(np.array([record["loss"] for record in read_metrics(directory.path)]))
    assert_close(*losses)


def test_preprocessing_scales_crops_and_standardises():
    images = np.arange(72, dtype=np.uint8).reshape(2, 6, 6, 1)
    assert_close(Preprocessing((6, 6, 1), crop=2)(images), images[:, 2:4, 2:4] / 255)
    standardised = Preprocessing((6, 6, 1), standardize=True)
    assert_close(standardised(images).std((1, 2, 3)), np.ones(2))
    assert not standardised(0 * images).any()
    with pytest.raises(CapsjaxError, match="--crop=7 is larger"):
        Preprocessing((6, 6, 1), crop=7)
