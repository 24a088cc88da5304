"""One self-contained HTML page for a run, and one that compares runs."""

import base64
import functools
import mimetypes
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from capsjax.analysis import plots
from capsjax.analysis.cards import cards_of
from capsjax.analysis.gallery import Gallery, png
from capsjax.storage.directory import CASES, RunDirectory
from capsjax.storage.files import write_file
from capsjax.storage.logs import read_metrics
from capsjax.tables import shown, titled

_LAUNCH_SETTINGS = ("data_dir", "offline", "figures")


def write_report(directory: RunDirectory, result: Mapping[str, Any] | None = None) -> None:
    """Writes `report.html` from the run's own files. `result` may stand in for `result.json`."""
    stored, result = directory.require_config(), result or directory.read_result() or {}
    gallery = Gallery(directory)
    figures = [
        _embedded(name, (gallery.folder / name).read_bytes(), caption)
        for name, caption in gallery.captions().items()
        if "/" not in name and (gallery.folder / name).exists()
    ]
    page = _render(
        "run.html",
        cards=cards_of(stored.get("task", "classification"), result),
        settings=_settings_in_effect(stored),
        stored=stored,
        result=result,
        numbers={name: x for name, x in result.items() if not isinstance(x, list | dict)},
        tables={name: rows for name, rows in result.items() if _is_table(rows)},
        figures=figures,
        has_cases=(directory.path / CASES).exists(),
    )
    write_file(directory.path / "report.html", page)


def comparison_page(directories: Sequence[RunDirectory]) -> bytes:
    """The runs' results side by side, the settings in which they differ, and their curves."""
    names = [directory.path.name for directory in directories]
    if len(set(names)) < len(names):
        names = [str(directory) for directory in directories]
    configs = [directory.require_config() for directory in directories]
    results = [directory.read_result() or {} for directory in directories]
    settings = [{"experiment": x["experiment"], **_settings_in_effect(x)} for x in configs]
    differing = {
        name: values
        for name, values in _side_by_side(settings).items()
        if name not in _LAUNCH_SETTINGS and any(value != values[0] for value in values)
    }
    numbers = {
        name: values
        for name, values in _side_by_side(results).items()
        if not any(isinstance(value, list | dict) for value in values)
    }
    # A study of several models has its curves in the run of its main one.
    curves = {
        name: read_metrics(directory.path / stored.get("main_run", ""))
        for name, directory, stored in zip(names, directories, configs, strict=True)
    }
    figure = _embedded(
        "curves.png", png(plots.learning_curves(curves)), "Lines are training, and dots validation."
    )
    return _render(
        "comparison.html", names=names, numbers=numbers, settings=differing, figures=[figure]
    )


def _settings_in_effect(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: x for name, x in stored["config"].items() if name not in stored.get("ignored", ())
    }


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _side_by_side(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row.get(name) for row in rows] for each in rows for name in each}


def _embedded(name: str, data: bytes, caption: str) -> dict[str, str]:
    source = f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(data).decode()}"
    return {"name": name.rpartition(".")[0], "source": source, "caption": caption}


def _render(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(**values).encode(errors="replace")


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("capsjax.analysis"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = shown
    environment.filters["words"] = titled
    environment.filters["columns"] = lambda rows: list(_side_by_side(rows))
    return environment
