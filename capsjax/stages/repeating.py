"""The one loop over folds and seeds, in a directory that holds a folder for each run."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from capsjax.console import say, warn
from capsjax.errors import CapsjaxError
from capsjax.stages import examining, reporting
from capsjax.stages.planning import Plan
from capsjax.stages.pooling import Pool
from capsjax.stages.request import Request
from capsjax.stages.running import FinishedRun, carry_out
from capsjax.storage.directory import RunDirectory
from capsjax.training import parallel
from capsjax.training.holding import holding


def repeat(
    name: str,
    plan_of: Callable[[int | None, int], Plan],
    seeds: Sequence[int],
    folds: Sequence[int | None] = (None,),
) -> Pool:
    """Trains or resumes the run of each fold and seed, and pools their tests."""
    by_fold = [[_tested(plan_of(fold, seed), fold) for seed in seeds] for fold in folds]
    first = by_fold[0][0]
    return Pool(name, first.classifier.kind, by_fold, first.run.config.get("folds"))


def _tested(plan: Plan, fold: int | None) -> FinishedRun:
    if not plan.task.test:
        raise CapsjaxError("Several runs need held-out examples. Raise --test_fraction.")
    if fold and plan.task.test is plan.task.validation:
        raise CapsjaxError(f"The run of --init_from learnt all of fold {fold}. Pass fewer --folds.")
    finished = carry_out_one(plan)
    run, test = finished.run, plan.dataset.test
    scored = finished.scored or examining.tested(plan, run, lambda: finished.measure(test))
    result = renamed(finished.result, plan.task.prefix, "test_")
    return finished._replace(
        result=result, scored=scored, cases=examining.cases_of(plan, run, scored)
    )


def carry_out_one(plan: Plan) -> FinishedRun:
    """`carry_out`, under a heading. The warnings of a run that had finished are given again."""
    say(f"\n{RunDirectory(plan.request.directory).path.name}")
    finished = carry_out(plan)
    for warning in finished.result.get("warnings", []):
        warn(warning)
    return finished


def renamed(result: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    """Without a test split, the figures that are pooled are those of validation."""
    return {name.replace(old, new): x for name, x in result.items()}


@contextlib.contextmanager
def run_directory(request: Request[Any], **details: Any) -> Iterator[RunDirectory]:
    """Takes the directory of a study that does not train in it itself. End with `record`.

    A directory that is in use, or that holds another run, is refused.
    """
    directory, description = RunDirectory(request.directory), request.description(**details)
    with holding(directory, description):
        if not parallel.from_leader(lambda: directory.check_same_run(description)):
            parallel.from_leader(lambda: directory.write_config(description))
        yield directory


def record(directory: RunDirectory, result: Mapping[str, Any], draw: reporting.Draw | None) -> None:
    """Writes the figures and the report, and then the result, which marks the run as finished."""
    result = {**result, **reporting.kept_warnings()}
    reporting.write_report(directory, result, draw)
    parallel.from_leader(lambda: directory.write_result(result))
