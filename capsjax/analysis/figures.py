"""The figures that every classifier's run gets, as far as its model allows."""

import numpy as np

from capsjax.analysis import curves, plots, probes
from capsjax.analysis.gallery import FIGURES, POOLED_FIGURES, Gallery
from capsjax.data import Examples
from capsjax.data.examples import labels_of
from capsjax.inference import Run
from capsjax.inference.explaining import can_explain, highlighted
from capsjax.inputs import ImageInput
from capsjax.routing import Trace
from capsjax.tasks import Predictions
from capsjax.tasks.classification import known_in, presence

_SHOWN = 10
_TRACED_ITERATIONS = 5


@FIGURES.register("classification")
def draw_classifier(gallery: Gallery, run: Run, test: Examples, predictions: Predictions) -> None:
    """Draws from the `test` examples, for which the model made these `predictions`."""
    labels, scores = labels_of(test), predictions["scores"]
    draw_outcomes(gallery, run, {"scores": scores, "targets": labels})
    if labels.ndim > 1:  # several labels an image: there is no one true class to show
        return
    files = predictions.get("file", ())
    _draw_mistakes(gallery, run, test, labels, scores, files)
    _, firsts = np.unique(labels, return_index=True)
    chosen = firsts[:_SHOWN]
    images = test.batch(chosen)["image"]
    names = [
        plots.plain(run.class_names[labels[k]], 12) + plots.file_label(files, k, 12) for k in chosen
    ]
    if run.has_decoder:
        _draw_decoder(gallery, run, images, names)
    if isinstance(run.input, ImageInput) and can_explain(
        run.model, run.variables, run.input.scale.input_shape
    ):
        _draw_explanations(gallery, run, images, names)
    if probes.has_routing(run):
        _draw_routing(gallery, run, images, labels[chosen])


@POOLED_FIGURES.register("classification")
def draw_outcomes(gallery: Gallery, run: Run, kept: Predictions) -> None:
    """The confusion matrix, and the ROC and precision-recall curves."""
    labels, scores, names = kept["targets"], kept["scores"], run.class_names
    if labels.ndim == 1:
        matrix = probes.confusion_matrix(labels, scores.argmax(-1), len(names))
        caption = (
            "Test examples by their true and predicted class: right in blue, and wrong in red."
        )
        gallery.add("confusion", plots.confusion(matrix, names), caption)
    if figure := curves.of_each_class(
        presence(labels, len(names)), scores, names, known_in(labels)
    ):
        caption = "Each class against the rest, over all thresholds, with the area under its curve."
        gallery.add("roc_and_precision", figure, caption)


def _draw_decoder(gallery: Gallery, run: Run, images: np.ndarray, names: list[str]) -> None:
    rows = [probes.as_seen(run, images), probes.reconstructions(run, images)]
    gallery.add(
        "reconstructions",
        plots.image_grid(rows, ["input", "redrawn"], names, input=run.input),
        "The first test image of each class, and the decoder's drawing of the longest capsule.",
    )
    grid = probes.perturbations(run, images[len(images) // 2])
    offsets = [f"{offset:+.2f}" if abs(offset) > 1e-9 else "0" for offset in probes.PERTURBATIONS]
    gallery.add(
        "perturbations",
        plots.image_grid(
            grid, [str(index) for index in range(len(grid))], offsets, cell=0.5, input=run.input
        ),
        "One image's capsule, redrawn with each dimension (rows) moved by an offset (columns).",
    )


def _draw_explanations(gallery: Gallery, run: Run, images: np.ndarray, names: list[str]) -> None:
    seen = np.asarray(run.input.scale.scaled(images))
    rows = [seen, highlighted(seen, run.explanations(images))]
    gallery.add(
        "explanations",
        plots.image_grid(rows, ["input", "evidence"], names),
        "The first test image of each class, and in orange the places whose votes gave most to the "
        "predicted class.",
    )


def _draw_mistakes(
    gallery: Gallery,
    run: Run,
    test: Examples,
    labels: np.ndarray,
    scores: np.ndarray,
    files: list[str],
) -> None:
    predicted = scores.argmax(-1)
    worst = probes.worst_mistakes(labels, scores)[: 2 * _SHOWN]
    if not len(worst):
        return
    images = probes.as_seen(run, test.batch(worst)["image"])
    names = [plots.plain(name, 10) for name in run.class_names]
    titles = [
        f"{names[labels[k]]} ({scores[k, labels[k]]:.2f})\n"
        f"→ {names[predicted[k]]} ({scores[k].max():.2f}){plots.file_label(files, k)}"
        for k in worst
    ]
    across = round(_SHOWN / max(run.input.aspect(images[0].shape), 1))
    rows = [slice(start, start + across) for start in range(0, len(worst), across)]
    gallery.add(
        "mistakes",
        plots.image_grid(
            [images[x] for x in rows], titles=[titles[x] for x in rows], cell=1.15, input=run.input
        ),
        "The worst mistakes: the true class and the one that won, with their scores, and the file.",
    )


def _draw_routing(gallery: Gallery, run: Run, images: np.ndarray, labels: np.ndarray) -> None:
    trained = run.config["routing_iters"]
    inside = probes.look_inside(run, images, max(trained, _TRACED_ITERATIONS))
    has_positions = len(inside.grid) == 3 and inside.grid[:2] != (1, 1)
    if np.ptp(inside.trace.couplings[:trained]) > 1e-6 and has_positions:
        as_trained = inside._replace(trace=Trace(*(x[:trained] for x in inside.trace)))
        names = [run.class_names[label] for label in labels]
        maps = as_trained.coupling_maps[:, labels]
        gallery.add(
            "couplings",
            plots.coupling_maps(
                probes.as_seen(run, images), maps, names, names, len(run.class_names)
            ),
            "Where the primary capsules of each image (rows) send their output: for each class "
            "(columns), the coupling at each position. Red is more than an equal share.",
        )
    iterations = range(2, len(inside.trace.poses) + 1)
    if not iterations:  # the rule takes one pass
        return
    couplings = np.abs(np.diff(inside.trace.couplings, axis=0)).mean((1, 2, 3))
    plotted = {
        "iteration": (iterations, {"": inside.logit_changes}),
        "iteration ": (iterations, {"": couplings}),
    }
    gallery.add(
        "logit_changes",
        plots.lines(plotted, ["mean change in the logits", "mean change in the couplings"]),
        f"How far routing moves before each iteration, on {len(images)} test images. "
        f"The model was trained with {trained}.",
    )
