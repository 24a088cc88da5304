"""`capsjax.fit`: from data to a trained model."""

import os
from typing import Any

from capsjax.comparing import compare_request
from capsjax.inference import Run
from capsjax.recipe import Recipe
from capsjax.stages.calling import requested
from capsjax.stages.planning import choose
from capsjax.stages.reading import read
from capsjax.stages.request import Request
from capsjax.stages.running import carry_out
from capsjax.stages.summary import doubt_test_split, say_summary


def fit(
    data: Any,
    labels: Any = None,
    *,
    workdir: str | os.PathLike | None = None,
    groups: Any = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Trains a model that suits the data, and tests it on examples that it holds out.

    Args:
        data: the path of a folder, a table or a NumPy file; an array; a DataFrame; or a list of
            texts, of files, or of images of any sizes.
        labels: one for each example: a class, a list of classes, numbers, or a mask. They choose
            the task. For a table they may be a column's name, and for a path another path.
        workdir: where to keep the run and its report. A run that is there is resumed. Without
            it no file is left.
        groups: each example's patient or the like, whom no split then parts, or a column's name.
        quiet: print nothing.
        settings: those of a `Recipe`, by the names of their flags, and `preset`. The others are
            chosen from the data. With `folds` or `seeds` the result is an ensemble.

    Raises:
        CapsjaxError: a `ValueError`, for anything that the caller can mend.
    """
    with requested(data, labels, groups, workdir, quiet, settings) as request:
        return fit_request(request)


def fit_request(request: Request[Recipe]) -> Run:
    """What `fit` and `capsjax train` both do."""
    if request.config.has_several_runs or (request.stored or {}).get("recipes"):
        return compare_request(request).run
    found = read(request)  # the examples, their splits, the input and the task
    plan = choose(found)  # the settings that were left open, and the model
    plan.request.refuse_ignored_flags()
    say_summary(plan.details["summary"])
    doubt_test_split(found.data)
    return carry_out(plan).run  # trains, tests, reports and stores
