"""The figures of a segmentation: masks over their images, and Dice for each class."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from capsjax.analysis import plots
from capsjax.analysis.gallery import FIGURES, Gallery
from capsjax.data import Examples
from capsjax.data.patches import IGNORED, Patches
from capsjax.inference import Run
from capsjax.tasks import Predictions
from capsjax.tasks.segmentation import SegmentationTask, dice_of_cases

_SHOWN, _LONGEST_SIDE, _MOST_CLASSES = 6, 400, 20
_COLOURS = colormaps["tab10"](np.arange(10))[[3, 0, 2, 1, 4, 9, 8, 6, 5, 7], :3]


@FIGURES.register("segmentation")
def draw_segmentation(gallery: Gallery, run: Run, test: Examples, kept: Predictions) -> None:
    """Cases from the best to the worst, and every case's Dice."""
    assert isinstance(test, Patches) and isinstance(run.task, SegmentationTask)
    dice = np.ma.masked_invalid(dice_of_cases(kept)[:, 1:])
    by_case, names = dice.mean(1).filled(1), run.task.scored_names[:_MOST_CLASSES]
    ranks = np.linspace(0, len(by_case) - 1, min(_SHOWN, len(by_case))).astype(int)
    chosen = np.argsort(-by_case, kind="stable")[ranks]
    columns = [_pictures(run, test.cases[case], test.masks[case]) for case in chosen]
    files = kept.get("file", ())
    titles = [f"Dice {by_case[k]:.2f}{plots.file_label(files, k, 14)}" for k in chosen]
    rows = list(zip(*columns, strict=True))
    figure = plots.image_grid(rows, ["input", "true", "predicted"], titles, cell=1.5)
    painted = enumerate(run.class_names[1:11])
    keys = [Patch(color=_COLOURS[k], label=plots.plain(name)) for k, name in painted]
    figure.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, frameon=False)
    slices = " Each is shown in the slice with the most foreground." * (test.masks[0].ndim == 3)
    gallery.add("overlays", figure, f"Test cases, from the best to the worst.{slices}")

    figure, (axes,) = plots.panels(1, height=1.2 + 0.45 * len(names))
    for row, scores in enumerate(x.compressed() for x in dice.T[: len(names)]):
        spread = np.random.default_rng(0).uniform(-0.25, 0.25, len(scores))
        axes.plot(scores, row + spread, "o", color=_COLOURS[row % 10], markersize=3, alpha=0.6)
    axes.set_yticks(range(len(names)), [plots.plain(name) for name in names])
    axes.set(xlabel="Dice", xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    gallery.add("dice", figure, "Dice for each class, with a dot for each test case.")


def overlaid(seen: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`[H, W, 3]`: a picture with its mask on it. A volume gives its slice with most foreground."""
    return _painted(*_plane(seen, classes, classes))


def _pictures(run: Run, case: np.ndarray, true: np.ndarray) -> list[np.ndarray]:
    (predicted,) = run.predictions([case])["classes"]
    plane: Any
    plane, *layers = _plane(case, true, np.zeros_like(true), true, predicted)
    return [_painted(np.asarray(run.input.seen(plane)), classes) for classes in layers]


def _plane(example: np.ndarray, true: np.ndarray, *masks: np.ndarray) -> list[np.ndarray]:
    """The example and the masks in 2-D, thinned out if they are large."""
    arrays = [example, *masks]
    if true.ndim == 3:
        fullest = ((true > 0) & (true != IGNORED)).sum((1, 2)).argmax()
        arrays = [array[fullest] for array in arrays]
    step = max(arrays[0].shape[:2]) // _LONGEST_SIDE + 1
    return [array[::step, ::step] for array in arrays]


def _painted(seen: np.ndarray, classes: np.ndarray) -> np.ndarray:
    picture = np.clip(seen if seen.shape[-1] == 3 else seen[..., :1].repeat(3, -1), 0, 1)
    tinted = 0.45 * picture + 0.55 * _COLOURS[(classes.astype(int) - 1) % 10]
    return np.where(((classes > 0) & (classes != IGNORED))[..., None], tinted, picture)
