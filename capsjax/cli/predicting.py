"""`capsjax predict` and `capsjax evaluate`: a run's answers, as a table or in a file."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from etils import epath

from capsjax.cli.inspecting import listed_files
from capsjax.cli.mask_files import DEFAULT_FOLDER, MaskFolder
from capsjax.config import Config, option
from capsjax.console import counted, say
from capsjax.data.own import SourceConfig
from capsjax.data.readers.walking import files_below
from capsjax.errors import CapsjaxError
from capsjax.inference import Ensemble, Run, load, load_pretrained
from capsjax.inference.batches import listed_in, sizes_of
from capsjax.inference.explaining import highlighted
from capsjax.inference.objects import MOST, Found
from capsjax.inference.pretrained import PRETRAINED
from capsjax.inference.splits import CHOICES
from capsjax.inputs import ImageInput
from capsjax.storage.files import as_path
from capsjax.storage.outputs import Outputs, is_stream
from capsjax.tables import as_csv, as_table
from capsjax.tasks import Predictions, SegmentationTask, TaskKind
from capsjax.tasks.wording import headline_table, in_brief

_THRESHOLD = "Predict every class that scores above this. A multi-label run has its own."
_SMALLEST_PICTURE = 224
OVERWRITE = "Replace the output even if this command did not write it, or it has been edited."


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

    output: str | None = option(
        None, f"Write this CSV file instead of a table. For masks, their folder ({DEFAULT_FOLDER})."
    )
    top_k: int = option(1, "Give this many classes for each input, the best first.", at_least=1)
    threshold: float | None = option(None, _THRESHOLD, at_least=0, at_most=1)
    poses: bool = option(False, "Add the pose of the best class's capsule.")
    reconstructions: str | None = option(None, "Save the decoder's drawings in this folder.")
    explain: str | None = option(
        None, "Save in this folder each image, with the places that gave most to its class."
    )
    objects: bool = option(
        False, "Take the images for scenes, at their own size, and give a row to each object found."
    )
    most: int = option(MOST, "The limit on the --objects of a scene.", at_least=1)
    side: float | None = option(
        None, "With --objects: the pixels of a scene that a training image would span.", above=0
    )
    skip_unreadable: bool = option(False, "Leave out images that cannot be read, and go on.")
    encoding: str | None = option(None, "Of a table, if it is not UTF-8, UTF-16 or cp1252.")
    decimal: str | None = option(
        None, "Its decimal mark, if it cannot be told.", choices=(".", ",")
    )
    overwrite: bool = option(False, OVERWRITE)

    def reading(self) -> dict[str, Any]:
        """The flags that were given for reading the inputs."""
        names = ("skip_unreadable", "encoding", "decimal")
        return {name: x for name, x in self.changes().items() if name in names}


@dataclasses.dataclass(frozen=True)
class EvaluateConfig(TrainedConfig):
    """The evaluation."""

    COMMON: ClassVar = (
        *("workdir", "pretrained", "data_dir", "labels", "label_column", "dataset", "split"),
        *("threshold", "output"),
    )
    output: str | None = option(None, "Write the figures to this JSON file too.")
    split: str | None = option(None, "By default test, else validation, else all.", choices=CHOICES)
    eval_examples: int | None = option(None, "Score only this many, drawn at random.", at_least=1)
    threshold: float | None = option(None, _THRESHOLD, at_least=0, at_most=1)
    data: SourceConfig = dataclasses.field(default_factory=SourceConfig)
    overwrite: bool = option(False, OVERWRITE)


def predict(config: PredictConfig, paths: list[str]) -> None:
    """Gives a run's answers for files, folders of them, arrays, and the rows of tables."""
    run = config.load()
    if not paths:
        raise CapsjaxError("Name the files or folders to predict, after the flags.")
    outputs = Outputs("predict", paths, config.overwrite, lambda: _linked_files(paths, run))
    outputs = outputs.sparing(run.config, run.details.get("directory"))
    if isinstance(run, Ensemble) and (config.poses or config.reconstructions):
        raise CapsjaxError("Each model of a study has poses of its own. Name one run as --workdir.")
    if config.reconstructions and not run.has_decoder:
        raise CapsjaxError("This run has no decoder, so it has no --reconstructions.")
    if config.objects:
        return _predict_objects(run, config, paths, outputs)
    if unused := config.changes().keys() & {"most", "side"}:
        raise CapsjaxError(f"--{min(unused)} has no effect without --objects.")
    options = {"top_k": config.top_k, "threshold": config.threshold}
    task = run.asked(**{k: x for k, x in options.items() if x != getattr(PredictConfig, k)})
    if isinstance(task, SegmentationTask):
        return _predict_masks(run, task, config, paths, outputs)
    if config.output:
        outputs.check(config.output)
    pictures = dataclasses.replace(outputs, fills_folder=True)
    rows: list[dict[str, Any]] = []
    for names, examples in run.read_files(paths, **config.reading()):
        predictions = run.predictions(examples, sizes_of(names))
        new = [_row(x, _cells(task, predictions, index)) for index, x in enumerate(names)]
        if config.poses or config.reconstructions:
            _add_capsules(run, config, predictions, new, len(rows), pictures)
        if config.explain:
            shares, seen = run.explanations(examples), run.input.scale.scaled(examples)
            files = map(_enlarged_png, highlighted(np.asarray(seen), shares))
            pictures.write(_named(new, "explanation", config.explain, len(rows), files))
        rows += new
    _warn_if_unlike(run, rows)
    _give(rows, "prediction", config, outputs)


def evaluate(config: EvaluateConfig) -> None:
    """Scores a run on labelled data, by default on its own test split."""
    run = config.load()
    inputs = [config.data.data_dir, config.data.labels]
    # Without the flag only an earlier evaluation is replaced, which no table lists.
    sources = _readings(config.data, run) if config.overwrite else []
    outputs = Outputs(
        "evaluate", inputs, config.overwrite, lambda: listed_files(sources, run.input)
    ).sparing(run.config, run.details.get("directory"))
    if config.output:
        outputs.check(config.output)
    result = run.evaluate(
        split=config.split,
        threshold=config.threshold,
        eval_examples=config.eval_examples,
        **config.data.to_dict(),
    )
    for name, value in result.items():
        if isinstance(value, list) and not name.endswith("_interval"):
            say(as_table(value))
    say(headline_table(run.task, result))
    summary = in_brief(run.task, result)
    part = "" if result["split"] == "all" else f" of the {result['split']} split"
    say(f"{summary[:1].upper()}{summary[1:]} on {counted(result['examples'], 'example')}{part}")
    if config.output:
        text = json.dumps(result, indent=2) + "\n"
        outputs.write({config.output: text.encode()})


def _predict_objects(run: Run, config: PredictConfig, paths: list[str], outputs: Outputs) -> None:
    if unused := config.changes().keys() & {"top_k", "poses", "reconstructions", "explain"}:
        raise CapsjaxError(f"--{min(unused)} does not go with --objects.")
    find, rows = run.finder(config.threshold, config.most, config.side), []
    if config.output:
        outputs.check(config.output)
    titles = ("label", *Found._fields[1:])
    for (name,), (scene,) in run.read_files(paths, input=run.scene_input, **config.reading()):
        # A scene without objects still has its row.
        found: list[tuple] = [(str(x.name), *x[1:]) for x in find(scene)]
        for cells in found or [("",) * len(titles)]:
            rows.append(_row(name, dict(zip(titles, cells, strict=True))))
    _give(rows, "row", config, outputs)


def _predict_masks(
    run: Run, task: SegmentationTask, config: PredictConfig, paths: list[str], outputs: Outputs
) -> None:
    if unused := config.changes().keys() & {"poses", "explain"}:
        raise CapsjaxError(f"--{min(unused)} does not apply to this run's task.")
    folder, rows = MaskFolder(config.output, paths, outputs), []
    outputs.check(folder.table)
    try:
        for (name,), examples in run.read_files(paths, **config.reading()):
            predictions = run.predictions(examples)
            prediction = {key: x[0] for key, x in predictions.items()}
            written = folder.write(name, *task.as_file(prediction, folder.source_of(name)))
            rows.append(_row(name, {**written, **_cells(task, predictions, 0)}))
    finally:
        if rows:
            outputs.write({folder.table: as_csv(folder.with_earlier(rows))})
    _warn_if_unlike(run, rows)
    say(f"Wrote {counted(len(rows), 'mask')} to {folder.folder}, and their sizes to {folder.table}")


def _cells(task: TaskKind, predictions: Predictions, index: int) -> dict[str, Any]:
    own = {name: x[index] for name, x in predictions.items()}
    known = {"familiarity": float(own["familiarity"])} if "familiarity" in own else {}
    cells = task.columns(own)
    return {f"predicted_{k}" if k in known else k: x for k, x in cells.items()} | known


def _warn_if_unlike(run: Run, rows: list[dict[str, Any]]) -> None:
    if run.reference:
        run.reference.warn_if_unlike(np.array([row["familiarity"] for row in rows]))


def _give(rows: list[dict[str, Any]], noun: str, config: PredictConfig, outputs: Outputs) -> None:
    if not config.output:
        return say(as_table(rows))
    outputs.write({config.output: as_csv(rows)})
    if not is_stream(as_path(config.output)):
        say(f"Wrote {counted(len(rows), noun)} to {config.output}")


def _row(name: str, answers: dict[str, Any]) -> dict[str, Any]:
    """An example's name, the cells that identify it in its table, and its answers."""
    answers = {"predicted_path" if k == "path" else k: x for k, x in answers.items()}
    given = getattr(name, "identifiers", {}).items()
    identifiers = {f"given_{k}" if k in ("path", *answers) else k: x for k, x in given}
    return {"path": name, **identifiers, **answers}


def _linked_files(paths: list[str], run: Run) -> Iterator[epath.Path]:
    """The examples that tables among `paths` list, or that folders hold only as links."""
    yield from listed_in(paths, run.input)
    for folder in (as_path(x) for x in paths if os.path.isdir(x)):
        inside = os.path.join(os.path.realpath(folder), "")
        files = files_below(folder, run.input.file_type)
        yield from (file for file in files if not os.path.realpath(file).startswith(inside))


def _readings(source: SourceConfig, run: Run) -> list[SourceConfig]:
    """The ways in which data may be read: as their flags say, or with the run's other flags."""
    given = {name: x for name, x in source.to_dict().items() if x != getattr(SourceConfig, name)}
    place = {"dataset": source.dataset, "data_dir": source.data_dir, "labels": source.labels}
    as_trained = SourceConfig.from_dict({**run.config, **place, **given})
    return [source, as_trained, source.override(label_column=as_trained.label_column)]


def _add_capsules(
    run: Run,
    config: PredictConfig,
    predictions: Predictions,
    rows: list[dict],
    first: int,
    outputs: Outputs,
) -> None:
    """Adds to each row the pose of its longest capsule, or the file of that capsule's drawing."""
    if "poses" not in predictions:
        raise CapsjaxError("This run has no capsules, so it has no --poses.")
    longest, poses = predictions["scores"].argmax(-1), predictions["poses"]
    if config.poses:
        for row, pose in zip(rows, poses[np.arange(len(rows)), longest], strict=True):
            row |= {f"pose_{k}": float(x) for k, x in enumerate(pose)}
    if config.reconstructions:
        files = map(run.input.as_file, run.draw(poses, longest))
        outputs.write(_named(rows, "reconstruction", config.reconstructions, first, files))


def _named(
    rows: list[dict], title: str, folder: str, first: int, files: Iterable[tuple[str, bytes]]
) -> dict[str, bytes]:
    """Each row's file by its path, which goes in the column `title`. A number keeps names apart."""
    named = {}
    for number, (row, (suffix, data)) in enumerate(zip(rows, files, strict=True), first):
        stem = re.sub(r"[^\w-]+", "_", row["path"].rpartition("/")[2])[:50]
        row[title] = f"{folder.rstrip('/')}/{number:05}-{stem}{suffix}"
        named[row[title]] = data
    return named


def _enlarged_png(picture: np.ndarray) -> tuple[str, bytes]:
    times = max(_SMALLEST_PICTURE // max(picture.shape[:2]), 1)
    return ImageInput.as_file(picture.repeat(times, 0).repeat(times, 1))
