"""What people see of a finished run: its figures, its report, and some lines on the terminal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from capsjax.analysis.gallery import Gallery, figures_of_task
from capsjax.console import counted, say, warnings_so_far
from capsjax.data import Examples
from capsjax.inference import Run
from capsjax.stages.planning import Plan
from capsjax.stages.request import Request
from capsjax.storage.directory import CASES, RunDirectory
from capsjax.storage.files import write_file
from capsjax.storage.logs import read_metrics
from capsjax.tables import as_csv
from capsjax.tasks import Scored
from capsjax.tasks.wording import headline_table, held_out, in_brief
from capsjax.training import Trainer, parallel

Draw = Callable[[Gallery], None]


def wants_figures(request: Request[Any]) -> bool:
    """Whether they are asked for, and will be kept."""
    return request.config.output.figures and not request.is_temporary


def earlier_result(request: Request[Any], trainer: Trainer) -> dict[str, Any] | None:
    """That of a run which had finished, unless it lacks figures that are now wanted."""
    has_figures = parallel.from_leader(lambda: bool(Gallery(trainer.directory).captions()))
    return trainer.earlier_result() if has_figures or not wants_figures(request) else None


def kept_warnings() -> dict[str, list[str]]:
    """The entry of `result.json` that holds the warnings, if there have been any."""
    return {"warnings": warnings} if (warnings := warnings_so_far()) else {}


def drawing(run: Run, test: Examples, scored: Scored | None, cases: Sequence[Mapping]) -> Draw:
    """Adds the figures of the run's task. They get each example's `file` among the predictions."""

    def draw(gallery: Gallery) -> None:
        if scored and (draw_task := figures_of_task(run.details["task"])):
            draw_task(gallery, run, test, scored.kept | {"file": [case["file"] for case in cases]})

    return draw


def write_cases(directory: RunDirectory, cases: Sequence[Mapping[str, Any]]) -> None:
    """Writes the table of the tested examples, if there are any."""
    if cases:
        parallel.from_leader(lambda: write_file(directory.path / CASES, as_csv(cases)))


def report(
    request: Request[Any], directory: RunDirectory, result: Mapping[str, Any], draw: Draw
) -> None:
    """Writes the figures and `report.html`, as far as they are wanted."""
    if not request.is_temporary:
        write_report(directory, result, draw if wants_figures(request) else None)


def write_report(directory: RunDirectory, result: Mapping[str, Any], draw: Draw | None) -> None:
    """On the leader: replaces the figures with the curves and what `draw` adds, and reports."""

    def on_leader() -> None:
        # Imported late, as Matplotlib would hold up the first step.
        from capsjax.analysis import plots, report

        gallery = Gallery(directory)
        gallery.clear()
        if draw:
            if records := read_metrics(directory.path):
                caption = "The training batches' means, and the validation split's if there is one."
                gallery.add(
                    "learning_curves", plots.learning_curves({"training": records}), caption
                )
            draw(gallery)
        report.write_report(directory, result)

    parallel.from_leader(on_leader)


def say_result(plan: Plan, result: Mapping[str, Any]) -> None:
    """Prints the headline figures, and where the run is."""
    kind, (split, figures) = plan.learner.kind, held_out(result)
    if "examples" in figures:
        title = plan.details.get("title", plan.dataset.name)
        tested = f"{counted(figures['examples'], 'example')} of {title}"
        say(f"{split.title()} {in_brief(kind, figures)} on {tested}")
    if plan.data:
        say("\n".join([headline_table(kind, figures), *result.get("notes", ())]))
    if not plan.request.is_temporary:
        say(f"Run directory: {RunDirectory(plan.request.directory)} (see report.html)")
