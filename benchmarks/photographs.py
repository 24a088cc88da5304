"""Scores the pretrained model on digits that are made to look drawn or photographed.

python -m benchmarks.photographs
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from capsjax.data import DataConfig, load_dataset
from capsjax.data.digits import framed_digit
from capsjax.inference import load_pretrained
from capsjax.tables import as_table

Random = np.random.Generator


def placed(digit: np.ndarray, random: Random, *, pen: bool = False) -> np.ndarray:
    """The digit's ink, 0 to 1, enlarged and anywhere on a page. A `pen` keeps its middle line."""
    side = int(random.integers(120, 300))
    ink = np.asarray(Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)) / 255
    if pen:
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(ink > 0.4), side / 150)
        ink = ((ink > 0.4) & (depth >= ndimage.maximum_filter(depth, 3) - 0.6)).astype(float)
    top, left = random.integers(0, (360 - side, 480 - side))
    return np.pad(ink, ((top, 360 - side - top), (left, 480 - side - left)))


def drawing(digit: np.ndarray, random: Random) -> Image.Image:
    """Black on white."""
    return Image.fromarray(np.uint8(255 - 255 * placed(digit, random)))


def photograph(ink: np.ndarray, random: Random, paper: tuple, colour: tuple) -> Image.Image:
    """The ink under a slanting light, with a shadow's edge, grain and JPEG's losses."""
    y, x = np.indices(ink.shape) / np.array(ink.shape)[:, None, None] - 0.5
    slant, edge = (a * x + b * y for a, b in random.normal(size=(2, 2)))
    shadow = ndimage.gaussian_filter((edge > random.normal(0, 0.2)).astype(float), 6)
    light = (0.85 + 0.15 * np.tanh(2 * slant)) * (1 - 0.3 * shadow)
    ink = ndimage.gaussian_filter(ink, 0.8)[..., None]
    pixels = light[..., None] * (ink * colour + (1 - ink) * paper)
    pixels += random.normal(0, 5, pixels.shape)
    file = io.BytesIO()
    Image.fromarray(np.uint8(pixels.clip(0, 255))).save(file, "JPEG", quality=70)
    return Image.open(file)


def marker(digit: np.ndarray, random: Random) -> Image.Image:
    """Any dark colour on paper."""
    return photograph(
        placed(digit, random), random, (235, 230, 215), (*random.integers(0, 130, 3),)
    )


def pen(digit: np.ndarray, random: Random) -> Image.Image:
    """A thin blue line on paper."""
    return photograph(placed(digit, random, pen=True), random, (235, 230, 215), (40, 50, 140))


def chalk(digit: np.ndarray, random: Random) -> Image.Image:
    """White on a green board."""
    return photograph(placed(digit, random), random, (40, 70, 55), (220, 220, 210))


def desk(digit: np.ndarray, random: Random) -> Image.Image:
    """A page in marker or pen, tilted on streaked wood, and filling 16% to 73% of the picture."""
    page = (marker, pen)[random.integers(2)](digit, random).convert("RGBA")
    page = page.rotate(random.uniform(-15, 15), Image.Resampling.BICUBIC, expand=True)
    width = int(random.integers(560, 1200))
    streaks = ndimage.gaussian_filter(random.normal(size=(3 * width // 4, width)), (1.5, 40))
    wood = random.uniform(0.3, 1.1) * (1 + 0.1 * streaks / streaks.std())
    scene = Image.fromarray(np.uint8((wood[..., None] * (150, 105, 65)).clip(0, 255)))
    left, top = np.subtract(scene.size, page.size) * random.random(2)
    scene.paste(page, (int(left), int(top)), page)
    return scene


STYLES: dict[str, Callable[[np.ndarray, Random], Image.Image]] = {
    "unchanged": lambda digit, _: Image.fromarray(digit),
    "inverted": lambda digit, _: Image.fromarray(255 - digit),
    **{style.__name__: style for style in (drawing, marker, pen, chalk, desk)},
}


def main(count: int = 300) -> None:
    run = load_pretrained("mnist")
    digits = load_dataset(DataConfig(dataset="mnist_sample")).test.batch(np.arange(count))
    rows = []
    for name, style in STYLES.items():
        random = np.random.default_rng(0)
        framed = np.array([framed_digit(style(x[..., 0], random)) for x in digits["image"]])
        accuracy = np.mean(run.predict(framed).labels == digits["label"])
        rows.append({"style": name, "accuracy": float(accuracy)})
    print(as_table(rows))


if __name__ == "__main__":
    main()
