"""Says how `train` would read your data, and draws some examples, without training."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import numpy as np

from capsjax.config import Config, option
from capsjax.console import say
from capsjax.data import AugmentationConfig, labels_of
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import Files
from capsjax.data.own import OWN, SourceConfig, find_examples
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input
from capsjax.recipe import Recipe
from capsjax.stages.planning import Plan, choose
from capsjax.stages.reading import read
from capsjax.stages.request import OWN_DATA, Request
from capsjax.stages.summary import doubt_test_split, say_summary
from capsjax.storage.outputs import Outputs

_MOST_ROWS, _COLUMNS = 20, 8


@dataclasses.dataclass(frozen=True)
class SheetConfig(Config):
    """The sheet of examples."""

    output: str = option("examples.png", "Where it goes.")
    overwrite: bool = option(False, "Replace that file even if it is not an untouched sheet.")


@dataclasses.dataclass(frozen=True)
class InspectConfig(Recipe):
    """The options of `capsjax train`, and of the sheet."""

    COMMON: ClassVar = (*Recipe.COMMON[:5], "image_size", "shift", "flip", "output")
    sheet: SheetConfig = dataclasses.field(default_factory=SheetConfig)


def inspect(request: Request[InspectConfig]) -> dict[str, Any]:
    """Prints and returns the summary, and writes the sheet."""
    config = request.config
    inputs = [config.to_dict().get(name) for name in ("data_dir", "labels", "backbone_weights")]
    outputs = Outputs("inspect", inputs, config.sheet.overwrite)
    outputs.check(config.sheet.output)
    plan = choose(found := read(request))  # type: ignore[arg-type]
    plan.request.refuse_ignored_flags()
    if config.sheet.overwrite:  # else only an earlier sheet is replaced
        outputs = dataclasses.replace(
            outputs, listed=lambda: listed_files([config.data], plan.learner.input)
        )
    say_summary(plan.details["summary"])
    if not config.data.folds:
        doubt_test_split(found.data)
    outputs.write({config.sheet.output: _sheet(plan)})
    say(f"Wrote {config.sheet.output}: training examples as the model will see them.")
    return plan.details["summary"]


def listed_files(sources: Iterable[SourceConfig], input: Input) -> list[os.PathLike]:
    """The files of the examples and masks that these flags lead to, even those to be left out."""
    found: list[Any] = []
    for source in dict.fromkeys(x.override(ignore_labels=()) for x in sources if x.dataset == OWN):
        with contextlib.suppress(CapsjaxError):  # the command itself says why they cannot be read
            labelled = find_examples(source, input.file_type).labelled
            found += labelled.inputs.items if isinstance(labelled.inputs, Files) else ()
            found += labelled.labels
    parts = (part for x in found for part in (x if isinstance(x, tuple) else [x]))
    return [path for part in parts for path in paths_of(part)]


def _sheet(plan: Plan) -> bytes:
    """A row of each class. Examples are scaled, and changed by any augmentation."""
    from capsjax.analysis import overlays, plots

    train, input, change = plan.dataset.train, plan.learner.input, plan.learner.augmentation
    rows = _rows(labels_of(train), plan.dataset.class_names, plan.learner.kind.labels_are_classes)
    batch = train.batch(np.concatenate(list(rows.values())))
    seen, targets = input.seen(batch["image"]), batch["label"]
    if change != AugmentationConfig():
        keys = jax.random.split(jax.random.key(0), len(targets))
        seen, targets = plan.learner.augmented(keys, batch)
    shown = np.asarray(seen)
    if is_dense := plan.learner.kind.is_dense:
        shown = np.stack(list(map(overlays.overlaid, shown, np.asarray(targets))))
    pictures = np.split(shown, np.cumsum([len(x) for x in rows.values()])[:-1])
    names = [plots.plain(name) if isinstance(name, str) else "" for name in rows]
    buffer = io.BytesIO()
    figure = plots.image_grid(pictures, names, input=None if is_dense else input, cell=1.0)
    figure.savefig(buffer, format="png", dpi=130, bbox_inches="tight")
    return buffer.getvalue()


def _rows(targets: np.ndarray, names: tuple[str, ...], by_class: bool) -> dict[Any, np.ndarray]:
    """The examples of each row, by its class's name or else by its number."""
    if by_class and targets.shape[1:] in ((), (len(names),)):
        are_rows = targets.ndim > 1
        members = (targets[:, k] > 0 if are_rows else targets == k for k in range(_MOST_ROWS))
        rows = {name: np.flatnonzero(x)[:_COLUMNS] for name, x in zip(names, members, strict=False)}
        return {name: row for name, row in rows.items() if len(row)}
    spread = np.linspace(0, len(targets) - 1, min(len(targets), 4 * _COLUMNS)).astype(int)
    return dict(enumerate(np.split(spread, range(_COLUMNS, len(spread), _COLUMNS))))


STUDY: Any = dataclasses.replace(
    OWN_DATA,
    summary=f"{__doc__}\nIt takes the flags of `capsjax train`.",
    config=InspectConfig,
    run=inspect,  # type: ignore[arg-type]
    program="capsjax inspect",
)
