"""Segments a whole image or volume with the model.onnx beside this file, as `predict` does.

python segment.py INPUT OUTPUT

Each is a .npy array or an 8-bit picture. It needs NumPy, SciPy, Pillow and ONNX Runtime. The
model's metadata says how to make its input from any other kind of file.
"""

import functools
import itertools
import json
import math
import pathlib
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps
from scipy import ndimage


def segment(model: onnxruntime.InferenceSession, image: np.ndarray) -> np.ndarray:
    """The mask of `[*sides, channels]`, from overlapping patches with Gaussian weights."""
    notes = {k: json.loads(x) for k, x in model.get_modelmeta().custom_metadata_map.items()}
    _, *size, channels = notes["input"]["shape"]
    image = image[..., None] if image.ndim == len(size) else image
    if image.shape[len(size) :] != (channels,):
        raise ValueError(f"Expected {len(size)} sides and {channels} channels, not {image.shape}.")
    if notes.get("scales_each"):
        values = image.reshape(-1, channels)
        ends = np.quantile(values, [0.005, 0.995], 0, method="nearest")
        low, high = np.where(ends[0] < ends[1], ends, [values.min(0), values.max(0)]).astype("f4")
        image = np.clip((image - low) / np.where(high > low, high - low, 1), 0, 1)
    image = (image - np.array(notes.get("offsets", 0))).astype(notes["input"]["dtype"])
    sides = image.shape[:-1]
    rooms = np.subtract(sides, size)
    image = np.pad(image, [*((0, max(-x, 0)) for x in rooms), (0, 0)], "edge")
    starts = [
        np.linspace(0, room, math.ceil(2 * room / n) + 1).astype(int)
        for room, n in zip(rooms.clip(0), size, strict=True)
    ]
    bells = (np.exp(-32 * np.square((np.arange(n) + 0.5) / n - 0.5)) for n in size)
    weights = functools.reduce(np.multiply.outer, bells).astype(np.float32)[..., None]
    sums = np.zeros((*image.shape[:-1], len(notes["class_names"])), np.float32)
    for corner in itertools.product(*starts):
        box = tuple(map(slice, corner, np.add(corner, size)))
        sums[box] += weights * model.run(["scores"], {"input": image[box][None]})[0][0]
    classes = sums.argmax(-1)[tuple(map(slice, sides))]
    for number in notes["in_one_piece"]:
        pieces, count = ndimage.label(classes == number, np.ones((3,) * len(size)))
        if count > 1:
            classes[(pieces > 0) & (pieces != np.bincount(pieces[pieces > 0]).argmax())] = 0
    return np.array(notes["mask_values"])[classes]


def main(source: str, target: str) -> None:
    if pathlib.Path(target).exists():
        sys.exit(f"{target} exists. Name another file.")
    model = onnxruntime.InferenceSession(pathlib.Path(__file__).with_name("model.onnx"))
    if source.endswith(".npy"):
        image = np.load(source)
    elif (picture := ImageOps.exif_transpose(Image.open(source))).mode in ("1", "L", "P", "RGB"):
        image = np.asarray(picture.convert("L" if model.get_inputs()[0].shape[-1] == 1 else "RGB"))
    else:
        sys.exit(f"{source} has the mode {picture.mode}. Prepare it as the metadata says, as .npy.")
    mask = segment(model, image)
    with open(target, "xb") as file:
        if target.endswith(".npy"):
            np.save(file, mask)
        else:
            Image.fromarray(mask.astype(np.uint16 if mask.max() > 255 else np.uint8)).save(file)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
