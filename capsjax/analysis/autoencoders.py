"""The figures of a transforming auto-encoder, and what its poses say about the light."""

import functools
import io
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import scipy.linalg
from matplotlib import colormaps
from PIL import Image

from capsjax.analysis import plots
from capsjax.analysis.gallery import Gallery
from capsjax.data.generated.pairs import Pair
from capsjax.inference import Run
from capsjax.layers import Encoded

_SHOWN, _MOST_UNITS, _FRAMES, _SCATTERED = 8, 20, 16, 500


def draw_autoencoder(gallery: Gallery, run: Run, seen: Pair, unseen: Pair) -> None:
    """Draws from pairs of objects that training has `seen`, and of others."""
    for name, pairs in {"unseen": unseen, "seen": seen}.items():
        count = _SHOWN // 2 if pairs.source.shape[-1] == 2 else _SHOWN  # two views are as wide
        source, target, transformation = (x[:count] for x in pairs)
        rows = [source, _applied(run.model, run.variables, source, transformation), target]
        gallery.add(
            f"outputs_{name}",
            plots.image_grid(rows, ["input", "output", "target"], cell=1.0),
            f"The first objects that were {'never ' * (name == 'unseen')}trained on: the input, "
            "what the model draws given the transformation, and the truth.",
        )
    gallery.add_file(
        "sweep.gif",
        _sweep(run, unseen),
        "Unseen inputs (top), the output as the transformation grows from none to the whole "
        "(middle), and the target of the whole (bottom).",
    )
    images = np.asarray(unseen.source[:_SCATTERED])
    by_presence = np.argsort(-encode(run, images).presences.mean(0))
    if run.config["transform"] == "shift":
        _draw_positions(gallery, run, images, by_presence[0])
    _draw_generation_weights(gallery, run, by_presence[:_SHOWN])


def encode(run: Run, images: np.ndarray) -> Encoded:
    """The poses and presences of images valued 0 to 1, as NumPy arrays."""
    encoded = _applied(run.model, run.variables, images, method="encode")
    return jax.tree.map(lambda x: np.asarray(x, np.float32), encoded)


def light_error(run: Run, images: np.ndarray, lights: np.ndarray) -> float:
    """The mean angle in degrees between a capsule's pose and the light, weighted by presence.

    Nothing is fitted, but a pose may have either sign: no loss can tell one from the other.
    """
    poses, presences = encode(run, images)
    poses, lights = poses[..., 0], lights[:, None]
    lengths = np.linalg.norm(poses, axis=-1) * np.linalg.norm(lights, axis=-1)
    cosines = np.abs((poses * lights).sum(-1)) / np.maximum(lengths, 1e-12)
    return float(np.average(np.degrees(np.arccos(np.minimum(cosines, 1))), weights=presences))


def part_of(transformations: np.ndarray, fraction: float) -> np.ndarray:
    """That `fraction` of each of `[N, P]` offsets or `[N, P, P]` matrices."""
    if transformations.ndim == 2:
        return fraction * transformations
    powers = [scipy.linalg.fractional_matrix_power(x, fraction) for x in transformations]
    return np.real(powers).astype(np.float32)


@functools.partial(jax.jit, static_argnames=("model", "method"))
def _applied(model: Any, variables: Any, *arguments: Any, method: str | None = None) -> Any:
    return model.apply(variables, *arguments, method=method)


def _sweep(run: Run, pairs: Pair) -> bytes:
    changes = np.square(pairs.source[:_SCATTERED] - pairs.target[:_SCATTERED]).mean((1, 2, 3))
    source, target, whole = (np.asarray(x)[np.argsort(-changes)[:_SHOWN]] for x in pairs)
    frames = []
    for fraction in np.linspace(0, 1, _FRAMES):
        output = _applied(run.model, run.variables, source, part_of(whole, fraction))
        sheet = np.vstack([np.hstack(list(row[..., 0])) for row in (source, output, target)])
        frame = Image.fromarray(np.uint8(255 * np.clip(sheet, 0, 1)))
        zoom = max(1, 120 // source.shape[1])
        frames.append(frame.resize((zoom * frame.width, zoom * frame.height), 0))
    buffer = io.BytesIO()
    first, *later = frames + frames[-2:0:-1]
    first.save(buffer, "GIF", save_all=True, append_images=later, duration=80, loop=0)
    return buffer.getvalue()


def _draw_positions(gallery: Gallery, run: Run, images: np.ndarray, capsule: int) -> None:
    figure, (axes,) = plots.panels(1, height=4.5)
    before = encode(run, images)
    x, width = before.poses[:, capsule, 0], images.shape[2]
    padded = np.pad(images, [(0, 0), (0, 0), (3, 3), (0, 0)])
    for shift in (3, -3):
        after = encode(run, padded[:, :, 3 - shift : 3 - shift + width]).poses[:, capsule, 0]
        dots = axes.scatter(x, after, 7, before.presences[:, capsule], vmin=0)
        ends = np.array([x.min(), x.max()])
        axes.plot(ends, ends + shift, "k--" if shift > 0 else "k:", lw=1, label=f"x {shift:+}")
    axes.set(xlabel="x before the shift", ylabel="x after it")
    axes.legend(frameon=False)
    figure.colorbar(dots, label="presence")
    gallery.add(
        "positions",
        figure,
        "The x of the most present capsule, before and after test images move by 3 pixels either "
        "way. A true position lies on the lines; one blind to the shift lies midway between them.",
    )


def _draw_generation_weights(gallery: Gallery, run: Run, capsules: np.ndarray) -> None:
    model: Any = run.model
    bank: Mapping[str, Any] = run.variables["params"]["bank"]
    height, width, channels = model.image_shape
    shape = (model.fields.drawn,) * 2 if model.fields else (height, width)
    weights = bank["drawing"]["kernel"][capsules, :_MOST_UNITS]
    weights = weights.reshape(*weights.shape[:2], *shape, channels)[..., 0]
    scaled = weights / (np.abs(weights).max((2, 3), keepdims=True) + 1e-12)
    gallery.add(
        "generation_weights",
        plots.image_grid(
            colormaps["RdBu_r"]((scaled + 1) / 2)[..., :3], list(map(str, capsules)), cell=0.45
        ),
        "The outgoing weights of generation units (columns) in the most present capsules (rows), "
        "each on its own scale. Red adds light, and blue takes it away.",
    )
