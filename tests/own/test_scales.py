"""A data set has one scale, which the run stores, and against which later data are checked."""

import json

import numpy as np
import pytest
from PIL import Image

from capsjax.data import AugmentationConfig
from capsjax.data.own import OwnDataConfig
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.inference.batches import read_batches
from capsjax.inputs import INPUTS
from capsjax.registry import facts_of, restored
from capsjax.tasks.preparing import load_own
from tests.helpers import assert_close, everything, normal, npz_bytes, write_files
from tests.own.pictures import encoded

X = np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8)
X[:, 0, :4], X[:, 1, :4] = 0, 255
Y = np.arange(30) % 2


def tiffs(images):
    return {f"{Y[k]}/{k}.tif": encoded(image, "TIFF") for k, image in enumerate(images)}


def trained(folder, files):
    """The input as a run has it once it is loaded again, and the training examples as seen."""
    data = load_own(OwnDataConfig(data_dir=str(write_files(folder, files))))
    input = data.input.fitted(data.dataset.train, AugmentationConfig(), None)
    facts = json.loads(json.dumps(facts_of(input)))
    input = restored(INPUTS, INPUTS.name_of(type(input)), {}, preprocessing=input.scale, **facts)
    return input, input.seen(everything(data.dataset.train)["image"])


def predicted(input, folder, files):
    ((_, examples),) = read_batches([write_files(folder, files)], input, Options())
    return input.seen(input.checked(examples))


DEEP = {
    "narrow 16 bits": X.astype("u2") * 100 // 255 + 1030,
    "12 bits": X.astype("u2") * 16,
    "int32": X.astype("i4"),
    "signed": X.astype("i4") * 9 - 1000,
    "floats up to 1": X / np.float32(255),
    "small floats": X * np.float32(1e-6),
}


@pytest.mark.parametrize("depth", DEEP)
def test_deep_files_keep_their_contrast_in_training_and_afterwards(tmp_path, depth):
    input, seen = trained(tmp_path / "deep", tiffs(DEEP[depth]))
    assert_close(seen, trained(tmp_path / "plain", tiffs(X))[1], 0.02)
    dim = DEEP[depth][0].clip(max=np.median(DEEP[depth]).astype(DEEP[depth].dtype))
    later = predicted(input, tmp_path / "later", {"dim.tif": encoded(dim, "TIFF")})
    assert_close(later[0, ..., 0], X[0].clip(max=np.median(X)) / 255, 0.04)


def test_floats_are_not_scaled_image_by_image(tmp_path):
    floats = [image / np.float32(250 if k % 2 else 255) for k, image in enumerate(X)]
    assert_close(
        trained(tmp_path / "a", tiffs(floats))[1], trained(tmp_path / "b", tiffs(X))[1], 0.03
    )


def test_splits_on_two_scales_are_refused(tmp_path):
    arrays = npz_bytes(x_train=X[:20] / 255, y_train=Y[:20], x_test=X[20:], y_test=Y[20:])
    with pytest.raises(CapsjaxError, match="valued 0 to 1, but the test data are valued 0 to 255"):
        trained(tmp_path, {"a.npz": arrays})


SIXTEEN = {"a.npz": npz_bytes(x=X.astype("u2") * 257, y=Y)}


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (SIXTEEN, {"b.npz": npz_bytes(x=X)}),
        (SIXTEEN, {"b.png": encoded(X[0])}),
        (tiffs(DEEP["narrow 16 bits"]), {"b.png": encoded(X[0])}),
        (tiffs(X), {"b.npz": npz_bytes(x=X / 255)}),
    ],
    ids=["8-bit arrays", "8-bit files", "after narrow files", "floats"],
)
def test_another_scale_is_refused_by_name(tmp_path, training, later):
    input, _ = trained(tmp_path / "a", training)
    with pytest.raises(CapsjaxError, match=r"The training data are .* to \d+, but"):
        predicted(input, tmp_path / "b", later)


def test_a_large_offset_leaves_the_variation(tmp_path):
    signals = normal(30, 40).astype(np.float64)
    input, seen = trained(tmp_path / "a", {"a.npz": npz_bytes(x=signals + 1e9, y=Y)})
    near, expected = trained(tmp_path / "b", {"a.npz": npz_bytes(x=signals, y=Y)})
    assert_close(seen, expected, 1e-4)
    later = predicted(input, tmp_path / "c", {"b.npz": npz_bytes(x=signals[:2] + 1e9)})
    assert_close(later, near.seen(signals[:2, None, :, None]), 1e-4)


def test_further_pages_are_pointed_out(tmp_path, capsys):
    pages = encoded(X[0], "TIFF", save_all=True, append_images=[Image.fromarray(X[1])])
    trained(tmp_path, tiffs(X) | {"0/0.tif": pages})
    assert "Only the first page or frame is read of 1 image file" in capsys.readouterr().err
