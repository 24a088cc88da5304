"""Windows, islands, distances, names and CT: segmentation's rules for whole cases."""

import csv

import numpy as np
import pytest

import capsjax
from capsjax.data.patches import WINDOWS_OVERLAP, cut, stitched, tiles, window_weights
from capsjax.errors import CapsjaxError
from capsjax.tasks import SegmentationTask
from capsjax.tasks.mask_shapes import surface_distances
from tests.commands.test_rules import planned


def square(*boxes):
    mask = np.zeros((24, 24), np.uint8)
    for top, left, side in boxes:
        mask[top : top + side, left : left + side] = 1
    return mask


@pytest.mark.parametrize("sides", [(37, 50), (5, 30), (30, 5), (20, 9, 17)])
def test_windows_are_added_with_their_weights_and_are_few_at_a_time(sides):
    image, size = np.random.default_rng(0).random((*sides, 3)), (16, 8, 8)[: len(sides)]
    sums, counts = np.zeros((*np.maximum(sides, size), 3)), []
    for box, _ in tiles(sides, size, WINDOWS_OVERLAP):
        sums[box] += window_weights(size)[..., None] * cut(image, box)[::-1]
    masks = stitched([image] * 2, size, 3, lambda x, _: counts.append(len(x)) or x[:, ::-1])
    np.testing.assert_array_equal(masks, [sums.argmax(-1)[*map(slice, sides)]] * 2)
    assert max(counts) == 3


def test_islands_go_only_where_the_truth_has_none_and_validation_gains():
    task = SegmentationTask(class_names=("0", "1"), patch=(24, 24))
    one, stray, two = (
        square((2, 2, 8)),
        square((2, 2, 8), (20, 20, 2)),
        square((2, 2, 8), (14, 14, 7)),
    )
    assert task.tuned_on([stray, one], [one, one], [one]) == {"in_one_piece": [1]}
    assert not task.tuned_on([one], [one], [one])
    assert not task.tuned_on([stray], [one], [one, two])
    assert not task.tuned_on([stray, square((2, 2, 5), (14, 14, 7))], [one, one], [one])
    tuned = SegmentationTask(patch=(24, 24), in_one_piece=(1,))
    (cleaned,) = tuned.whole([np.eye(2)[stray]], lambda scores, _: scores)
    np.testing.assert_array_equal(cleaned, one)


def test_distances_are_in_the_spacings_units():
    line = np.zeros((9, 5), bool)
    line[2] = True
    assert surface_distances(line, np.roll(line, 3, 0), (2.5, 1)) == [7.5, 7.5]
    assert np.isnan(surface_distances(line, line & False, (1, 1))).all()


def test_the_test_is_of_the_masks_that_predict_gives_under_the_classes_names(tmp_path):
    random = np.random.default_rng(0)
    masks = np.array([square((*random.integers(14, size=2), 9)) for _ in range(20)])
    images = (90 * masks + random.integers(120, size=masks.shape)).astype(np.uint8)[..., None]
    settings = {"patch_size": 16, "width": 4, "steps": 30, "figures": False, "model": "unet"}
    run = capsjax.fit(images, masks, mask_names="1=cell", workdir=tmp_path, quiet=True, **settings)
    assert run.class_names == ["0", "cell"] and run.result["classes"][0]["dice_interval"]
    cases = list(csv.DictReader((tmp_path / "test_cases.csv").read_text().splitlines()))
    for case in cases:
        index = int(case["file"].split()[-1])
        found, true = run.predict(images[[index]])["mask"][0] > 0, masks[index] > 0
        assert float(case["iou"]) == pytest.approx((found & true).sum() / (found | true).sum())
        distance = surface_distances(found, true, (1, 1))[0]
        assert float(case["surface_distance"]) == pytest.approx(distance)
    assert np.mean([float(x["dice"]) for x in cases]) == pytest.approx(run.result["test_dice"])
    for names, fault in ((["7=cell"], "VALUE=NAME"), (["0=cell", "1=cell"], "one name")):
        with pytest.raises(CapsjaxError, match=fault):
            planned(images, masks, mask_names=names)


@pytest.mark.parametrize(("air", "is_ct"), [(-1000, True), (0, False)])
def test_ct_is_windowed_by_its_foreground(air, is_ct):
    masks = np.broadcast_to(square((4, 4, 12)), (12, 8, 24, 24))
    scans = np.random.default_rng(0).uniform(20, 120, masks.shape).astype(np.float32)
    scans[:, :, :2], scans[:, :, -2:] = air, 1500
    input = planned(scans[..., None], masks).learner.input
    inside = np.asarray(input(scans[:1, ..., None]))[masks[:1] > 0]
    assert input.is_windowed == is_ct == (abs(inside.std() - 1) < 0.05)
    assert input.checked(scans[:1, ..., None]).shape == (1, 8, 24, 24, 1)
