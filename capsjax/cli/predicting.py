"""`capsjax predict` and `capsjax evaluate`: a run's answers, as a table or in a file."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from capsjax.config import Config, option
from capsjax.console import counted, say
from capsjax.data.own import SourceConfig
from capsjax.errors import CapsjaxError
from capsjax.inference import Prediction, Run, load, load_pretrained
from capsjax.inference.pretrained import PRETRAINED
from capsjax.inference.scoring import THRESHOLD
from capsjax.inference.splits import CHOICES
from capsjax.storage.files import as_path, write_file, write_json
from capsjax.tables import as_table

_THRESHOLD = f"Predict every class that scores above this. For a multi-label run, {THRESHOLD}."


@dataclasses.dataclass(frozen=True)
class TrainedConfig(Config):
    """Which trained model."""

    workdir: str | None = option(None, "The run directory.")
    pretrained: str | None = option(
        None, "A model that ships with capsjax, in place of a run.", choices=PRETRAINED
    )

    def load(self) -> Run:
        """The model that the flags name."""
        if self.workdir and self.pretrained:
            raise CapsjaxError("Give --workdir or --pretrained, not both.")
        if self.pretrained:
            return load_pretrained(self.pretrained)
        if not self.workdir:
            raise CapsjaxError("Name the run with --workdir, or try --pretrained=mnist.")
        return load(self.workdir)


@dataclasses.dataclass(frozen=True)
class PredictConfig(TrainedConfig):
    """The predictions."""

    output: str | None = option(None, "Write this CSV file instead of a table.")
    top_k: int = option(1, "Give this many classes for each input, the best first.", at_least=1)
    threshold: float | None = option(None, _THRESHOLD, at_least=0, at_most=1)
    poses: bool = option(False, "Add the pose of the best class's capsule.")
    reconstructions: str | None = option(None, "Save the decoder's drawings in this folder.")
    skip_unreadable: bool = option(False, "Leave out images that cannot be read, and go on.")


@dataclasses.dataclass(frozen=True)
class EvaluateConfig(TrainedConfig):
    """The evaluation."""

    output: str | None = option(None, "Write the figures to this JSON file too.")
    split: str | None = option(None, "By default test, else validation, else all.", choices=CHOICES)
    eval_examples: int | None = option(None, "Score only this many, drawn at random.", at_least=1)
    threshold: float | None = option(None, _THRESHOLD, at_least=0, at_most=1)
    data: SourceConfig = dataclasses.field(default_factory=SourceConfig)


def predict(config: PredictConfig, paths: list[str]) -> None:
    """Classifies image files, folders of them, and .npz arrays."""
    run = config.load()
    if not paths:
        raise CapsjaxError("Name the files or folders to classify, after the flags.")
    if config.output and as_path(config.output) in map(as_path, paths):
        raise CapsjaxError(f"--output={config.output} is one of the inputs, and would be lost.")
    if config.reconstructions and not run.has_decoder:
        raise CapsjaxError("This run has no decoder, so it has no --reconstructions.")
    rows: list[dict[str, Any]] = []
    for names, prediction in run.predict_files(paths, skip_unreadable=config.skip_unreadable):
        new = list(_rows(run, config, names, prediction))
        if config.reconstructions:
            drawings = run.draw(prediction.poses, prediction.labels)
            for number, (row, drawing) in enumerate(zip(new, drawings, strict=True), len(rows)):
                row["reconstruction"] = _save(drawing, config.reconstructions, number, row["path"])
        rows += new
    if config.output:
        write_file(as_path(config.output), _as_csv(rows))
        say(f"Wrote {counted(len(rows), 'prediction')} to {config.output}")
    else:
        say(as_table(rows))


def evaluate(config: EvaluateConfig) -> None:
    """Scores a run on labelled data, with each class's precision and recall."""
    result = config.load().evaluate(
        split=config.split,
        threshold=config.threshold,
        eval_examples=config.eval_examples,
        **config.data.to_dict(),
    )
    part = "" if result["split"] == "all" else f" of the {result['split']} split"
    say(as_table(result["classes"]))
    say(f"Accuracy: {result['accuracy']:.2%} on {counted(result['examples'], 'example')}{part}")
    if config.output:
        write_json(as_path(config.output), result)


def _rows(
    run: Run, config: PredictConfig, names: list[str], prediction: Prediction
) -> Iterator[dict[str, Any]]:
    threshold = config.threshold
    if threshold is None and run.config.get("multi_label"):
        threshold = THRESHOLD
    if config.poses and prediction.poses is None:
        raise CapsjaxError("This run has no capsules, so it has no --poses.")
    for index, (name, scores) in enumerate(zip(names, prediction.scores, strict=True)):
        ranked, row = np.argsort(-scores, kind="stable"), dict[str, Any](path=name)
        for rank, label in enumerate(ranked[: config.top_k], 1):
            suffix = f"_{rank}" if rank > 1 else ""
            row |= {
                f"label{suffix}": run.class_names[label],
                f"score{suffix}": float(scores[label]),
            }
        if threshold is not None:
            row["labels"] = ";".join(run.class_names[k] for k in ranked if scores[k] > threshold)
        if config.poses and prediction.poses is not None:
            row |= {f"pose_{k}": float(x) for k, x in enumerate(prediction.poses[index, ranked[0]])}
        yield row


def _as_csv(rows: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return text.getvalue().encode(errors="surrogateescape")


def _cell(value: str | float) -> str:
    """A spreadsheet would run a name that starts like a formula, but not after an apostrophe."""
    if not isinstance(value, str):
        return f"{value:.7g}"
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-[0-9]+", value)
    return f"'{value}" if is_formula else value


def _save(drawing: np.ndarray, folder: str, number: int, source: str) -> str:
    """An image as PNG, and anything else as NPY. The number keeps equal names apart."""
    stem, buffer = re.sub(r"[^\w-]+", "_", source.rpartition("/")[2])[:50], io.BytesIO()
    if len(drawing) > 1 and drawing.shape[-1] in (1, 3):
        pixels = np.round(255 * drawing).astype(np.uint8)
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(buffer, "PNG")
        path = f"{folder.rstrip('/')}/{number:05}-{stem}.png"
    else:
        np.save(buffer, drawing)
        path = f"{folder.rstrip('/')}/{number:05}-{stem}.npy"
    write_file(as_path(path), buffer.getvalue())
    return path
