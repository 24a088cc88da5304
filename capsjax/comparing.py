"""`capsjax.compare`: several recipes on the same folds and seeds."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from capsjax.analysis.gallery import Gallery, figures_of_task
from capsjax.config import Settings
from capsjax.console import say
from capsjax.errors import CapsjaxError, import_extra
from capsjax.inference import Run
from capsjax.recipe import Recipe
from capsjax.stages import examining, reporting
from capsjax.stages.calling import as_for_flags, requested
from capsjax.stages.design import Design
from capsjax.stages.planning import Plan
from capsjax.stages.pooling import Pool, compared, verdict
from capsjax.stages.repeating import renamed, repeat, run_directory
from capsjax.stages.request import Request
from capsjax.stages.summary import doubt_size, doubt_test_split, say_summary
from capsjax.tables import as_table
from capsjax.tasks.wording import headline_table
from capsjax.training import parallel


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found.

    Attributes:
        result: the contents of `result.json`, which is of the first recipe beside the second.
        runs: each recipe's model. With several folds or seeds, it is their ensemble.
        rows: each recipe's figures, as in `table`.
    """

    result: dict[str, Any]
    runs: dict[str, Run]
    rows: dict[str, dict[str, Any]]

    @property
    def run(self) -> Run:
        """The first recipe's model."""
        return dataclasses.replace(next(iter(self.runs.values())), result=self.result)

    @property
    def table(self) -> Any:
        """A DataFrame with a row for each recipe, and the columns of `result.json`.

        `difference_NAME` is a row's figure less the first row's, on the same examples.
        """
        pandas = import_extra("pandas", "The table of a comparison")
        return pandas.DataFrame.from_dict(self.rows, orient="index").rename_axis("recipe")

    def __repr__(self) -> str:
        return as_table(self.result["recipes"])


def compare(
    data: Any,
    labels: Any = None,
    *,
    recipes: Mapping[str, Settings] | None = None,
    folds: int | None = None,
    seeds: int | Sequence[int] | None = None,
    groups: Any = None,
    workdir: str | os.PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Trains each recipe on the same splits, and gives its figures with their 95% intervals.

    Args:
        data, labels, groups, workdir, quiet: as for `fit`.
        recipes: for each name, its settings. By default there is one, with none of its own.
        folds: test on each of this many parts of the data in turn. By default there is one split.
        seeds: how many times to train on each split, or the seeds themselves.
        settings: those that all the recipes share.
    """
    listed = None if seeds is None or isinstance(seeds, numbers.Number) else list(seeds)  # type: ignore[arg-type]
    counts = {"folds": folds, "seeds": seeds if listed is None else len(listed)}
    settings |= {name: x for name, x in counts.items() if x is not None}
    with requested(data, labels, groups, workdir, quiet, settings) as request:
        if recipes is None:
            return compare_request(request, seeds=listed)
        if not isinstance(recipes, Mapping) or not all(
            isinstance(name, str) and isinstance(x, Mapping) for name, x in recipes.items()
        ):
            raise CapsjaxError("`recipes` maps names to settings, as {'deep': {'model': 'deep'}}.")
        return compare_request(request, {k: as_for_flags(x) for k, x in recipes.items()}, listed)


def compare_request(
    request: Request[Recipe],
    recipes: Mapping[str, Settings] | None = None,
    seeds: Sequence[int] | None = None,
) -> Comparison:
    """Trains or resumes every run, and writes one result and one report for them all."""
    design = Design(request, recipes, seeds)
    say_summary(design.details["summary"])
    if not design.has_folds and design.first.data:
        doubt_test_split(design.first.data)
    with run_directory(design.whole, **design.details) as directory:
        pools = [
            repeat(name, functools.partial(design.plan, name), design.seeds, design.folds)
            for name in design.recipes
        ]
        result = _result(design, pools)
        named = renamed(result, "test_", design.first.task.prefix) | reporting.kept_warnings()
        description = design.whole.description(**design.details)
        parallel.from_leader(lambda: directory.write_config(description))
        reporting.write_cases(directory, pools[0].cases())
        draw = functools.partial(_draw, pools, design.first)
        reporting.report(design.whole, directory, named, draw)
        parallel.from_leader(lambda: directory.write_result(named))
    figures = {name.removeprefix("test_"): x for name, x in result.items()}
    lines = ["", as_table(result["runs"]), "", headline_table(pools[0].kind, figures)]
    say("\n".join([*lines, *result["notes"]]))
    if not request.is_temporary:
        say(f"Study directory: {directory} (see report.html)")
    rows = {x.name: renamed(_row(x, pools[0]), "test_", design.first.task.prefix) for x in pools}
    return Comparison(named, {pool.name: pool.run() for pool in pools}, rows)


def _result(design: Design, pools: list[Pool]) -> dict[str, Any]:
    own, first = pools[0], pools[0].members[0].result
    result = own.result() | {**examining.findings(own.cases(), "test_")}
    result |= {"folds": len(design.folds), "seeds": len(design.seeds)}
    notes = [*first.get("notes", ())]
    if len(own.members) > 1:
        notes.append(
            "Each example is tested once for each seed. " * design.has_folds
            + f"The figures are those of {len(own.members)} runs, each tested alone."
            + " Tables of classes and curves are of the first seed." * (len(design.seeds) > 1)
        )
    if design.has_folds:
        groups = own.units if own.units < result["test_examples"] else None
        doubt_size(own.kind, result["test_examples"], groups)
    if len(pools) > 1 and own.headlines:
        result |= compared(own, pools[1])
        notes += [verdict(own, other) for other in pools[1:]]
    recipes = [{"recipe": x.name} | {k: x.tests.figures[k] for k in x.headlines} for x in pools]
    runs = [row for pool in pools for row in pool.rows()]
    return result | {"notes": notes, "recipes": recipes, "runs": runs}


def _row(pool: Pool, first: Pool) -> dict[str, Any]:
    figures = pool.result().items()
    row = {k: x for k, x in figures if not isinstance(x, list | dict) or "interval" in k}
    row |= {"folds": len(pool.by_fold), "seeds": len(pool.by_fold[0])}
    if pool is not first:
        row |= {k: x for k, x in compared(pool, first).items() if k.startswith("difference_")}
    return row


def _draw(pools: list[Pool], first: Plan, gallery: Gallery) -> None:
    from capsjax.analysis import curves

    own, run = pools[0], pools[0].members[0].run
    if values := {name: {x.name: x.values(name) for x in pools} for name in own.headlines}:
        caption = "A dot is a run, and a bar the mean. Lines join runs of the same fold and seed."
        gallery.add("each_run", curves.of_each_run(values), caption)
    if draw_pooled := figures_of_task(run.details["task"], pooled=True):
        draw_pooled(gallery, run, own.predictions())
    else:
        reporting.drawing(run, first.dataset.test, own.members[0].scored, own.members[0].cases)(
            gallery
        )
