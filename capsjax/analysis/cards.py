"""The headline figures at the top of a report."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from capsjax.tables import shown, titled
from capsjax.tasks import TASKS, TaskKind
from capsjax.tasks.base import headlines

_OVER_COPYING = {
    "test_mse": ("Test error over that of copying", "on {test_examples:,} pairs"),
    "wrong_transformation_mse": (
        "With a wrong transformation",
        "the same model, on the same scale",
    ),
    "mean_target_mse": ("The mean target", "a blur that ignores the input"),
}


class Card(NamedTuple):
    title: str
    figure: str
    note: str


def cards_of(task: str, result: Mapping[str, Any]) -> list[Card]:
    """From `result.json`. A plugin's run gets them without the plugin too."""
    if task == "autoencoding":
        return _of_autoencoder(result) if result.get("copy_mse") else []
    tested = (k[5:] for k, x in result.items() if k.startswith("test_") and isinstance(x, float))
    return [
        _of_error(result)
        if name == "accuracy"
        else Card(
            titled(f"test_{name}"),
            shown(result[f"test_{name}"], name),
            _interval(result.get(f"test_{name}_interval"), name),
        )
        for name in headlines(TASKS.get(task, TaskKind), tested)
    ]


def _of_error(result: Mapping[str, Any]) -> Card:
    accuracy, ends = result["test_accuracy"], result.get("test_accuracy_interval", [])
    lines = [
        _interval([1 - end for end in reversed(ends)], "error"),
        f"{shown(accuracy, 'accuracy')} right of {shown(result['test_examples'])}",
    ]
    if majority := result.get("test_majority_accuracy"):
        lines.append(f"The commonest answer alone gets {shown(majority, 'accuracy')} right")
    return Card("Test error", shown(1 - accuracy, "error"), "\n".join(filter(None, lines)))


def _of_autoencoder(result: Mapping[str, Any]) -> list[Card]:
    cards = [
        Card(title, shown(result[name] / result["copy_mse"]), note.format_map(result))
        for name, (title, note) in _OVER_COPYING.items()
    ]
    if "pose_r2" in result:
        note = "read from the poses, with no fit"
        cards.append(Card("R² of the shift", shown(result["pose_r2"]), note))
    return cards


def _interval(ends: list[float] | None, name: str) -> str:
    return f"95% interval {shown(ends, f'{name}_interval')}" if ends else ""
