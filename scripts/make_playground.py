"""Builds the page on which to draw a digit: its model as ONNX, beside ONNX Runtime's web build.

python -m scripts.make_playground FOLDER

The runtime comes from npm, once, so that the page itself fetches nothing from another host.
"""

import functools
import pathlib
import shutil
import subprocess
import sys
import tarfile
from typing import Any

import jax.numpy as jnp
from jax import Array

from capsjax import frames
from capsjax.inference import Run, load_pretrained
from capsjax.onnx import to_onnx

ROOT = pathlib.Path(__file__).parents[1]
_RUNTIME, _VERSION = "onnxruntime-web", "1.31.1"
_FILES = ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm")


def inside(run: Run, images: Array) -> dict[str, Array]:
    """The answer, and each part's place, vote and coupling for the best class."""

    def votes_of(model: Any, inputs: Array) -> tuple[Array, Array]:
        parts = model.parts(inputs)
        return parts.frames, model.routed.votes(parts)[0]

    found: Any = run.classify(run.variables, images)
    voted: Any = run.model.apply(run.variables, run.input(images), method=votes_of)
    parts, votes = voted
    best = found.scores.argmax(-1)[:, None, None]
    frame = jnp.take_along_axis(found.frames, best, 1)[:, 0]
    return {
        "scores": found.scores,
        "angle": frames.angles(frame),
        "centre": frame[:, :2],
        "size": jnp.exp(frame[:, 4]),
        "parts": parts[..., :2],
        "votes": jnp.take_along_axis(votes[..., :2], best[..., None], 2)[:, :, 0],
        "couplings": jnp.take_along_axis(found.couplings, best, 2)[..., 0],
        "drawing": found.reconstructions,
    }


def main(folder: pathlib.Path) -> None:
    shutil.copytree(ROOT / "docs/play", folder, dirs_exist_ok=True)
    run = load_pretrained("equivariant")
    model = to_onnx(functools.partial(inside, run), run.input.scale.image_shape, "uint8", {})
    (folder / "model.onnx").write_bytes(model)
    if not (archive := ROOT / f".cache/{_RUNTIME}-{_VERSION}.tgz").exists():
        archive.parent.mkdir(exist_ok=True)
        command = ["npm", "pack", "--silent", f"{_RUNTIME}@{_VERSION}"]
        subprocess.run(command, cwd=archive.parent, check=True)
    with tarfile.open(archive) as package:
        for name in _FILES:
            file: Any = package.extractfile(f"package/dist/{name}")
            (folder / name).write_bytes(file.read())


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
