"""Says how `train` would read your data, and draws some examples, without training."""

import dataclasses
import io
from typing import Any

import jax
import numpy as np

from capsjax.config import Config, option
from capsjax.console import say
from capsjax.data import AugmentationConfig, labels_of
from capsjax.storage.outputs import Outputs
from capsjax.studies import own
from capsjax.studies.planning import Plan, make_plan
from capsjax.studies.study import Request
from capsjax.studies.summary import doubt_test_split, say_summary

_MOST_ROWS, _COLUMNS = 20, 8
_MARK = "capsjax inspect"


@dataclasses.dataclass(frozen=True)
class SheetConfig(Config):
    """The sheet of examples."""

    output: str = option("examples.png", "Where it goes.")
    overwrite: bool = option(False, "Replace that file even if this command did not write it.")


@dataclasses.dataclass(frozen=True)
class InspectConfig(own.OwnConfig):
    """The options of `capsjax train`, and of the sheet."""

    sheet: SheetConfig = dataclasses.field(default_factory=SheetConfig)


def inspect(request: Request[InspectConfig]) -> dict[str, Any]:
    """Prints and returns the summary, and writes the sheet."""
    config = request.config
    outputs = Outputs([config.data.data_dir, config.data.labels], config.sheet.overwrite)
    outputs.check(config.sheet.output, _is_a_sheet)
    plan = make_plan(request)
    plan.request.refuse_ignored_flags()
    say_summary(plan.summary)
    if not config.data.folds:
        doubt_test_split(plan.data)
    outputs.write(config.sheet.output, _sheet(plan), _is_a_sheet)
    say(f"Wrote {config.sheet.output}: training examples as the model will see them.")
    return plan.summary


def _sheet(plan: Plan) -> bytes:
    """A row of each class. Examples are scaled, and changed by any augmentation."""
    from capsjax.analysis import overlays, plots

    train, input, change = plan.data.dataset.train, plan.data.input, plan.learner.augmentation
    rows = _rows(labels_of(train), plan.data.dataset.class_names, plan.data.kind.labels_are_classes)
    batch = train.batch(np.concatenate(list(rows.values())))
    seen, targets = input.seen(batch["image"]), batch["label"]
    if change != AugmentationConfig():
        keys = jax.random.split(jax.random.key(0), len(targets))
        seen, targets = plan.data.kind.augmented(input, change, keys, batch)
    shown = np.asarray(seen)
    if is_dense := plan.data.kind.is_dense:
        shown = np.stack(list(map(overlays.overlaid, shown, np.asarray(targets))))
    pictures = np.split(shown, np.cumsum([len(x) for x in rows.values()])[:-1])
    names = [plots.plain(name) if isinstance(name, str) else "" for name in rows]
    buffer = io.BytesIO()
    figure = plots.image_grid(pictures, names, input=None if is_dense else input, cell=1.0)
    figure.savefig(buffer, format="png", dpi=130, bbox_inches="tight", metadata={"Software": _MARK})
    return buffer.getvalue()


def _rows(targets: np.ndarray, names: tuple[str, ...], by_class: bool) -> dict[Any, np.ndarray]:
    """The examples of each row, by its class's name or else by its number."""
    if by_class and targets.shape[1:] in ((), (len(names),)):
        members = (targets[:, k] if targets.ndim > 1 else targets == k for k in range(_MOST_ROWS))
        rows = {name: np.flatnonzero(x)[:_COLUMNS] for name, x in zip(names, members, strict=False)}
        return {name: row for name, row in rows.items() if len(row)}
    spread = np.linspace(0, len(targets) - 1, min(len(targets), 4 * _COLUMNS)).astype(int)
    return dict(enumerate(np.split(spread, range(_COLUMNS, len(spread), _COLUMNS))))


def _is_a_sheet(start: bytes) -> bool:
    return _MARK.encode() in start


STUDY: Any = dataclasses.replace(
    own.STUDY,
    summary=f"{__doc__}\nIt takes the flags of `capsjax train`.",
    config=InspectConfig,
    run=inspect,  # type: ignore[arg-type]
    program="capsjax inspect",
)
