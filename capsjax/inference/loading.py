"""From a run directory to a `Run`."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from capsjax.console import warn
from capsjax.data import Preprocessing
from capsjax.errors import CapsjaxError
from capsjax.inference.ensemble import Ensemble
from capsjax.inference.run import Run
from capsjax.inputs import INPUTS
from capsjax.layers import ROUTERS
from capsjax.models import MODELS
from capsjax.models.network import FROZEN
from capsjax.registry import Registry
from capsjax.storage.directory import RunDirectory, edited
from capsjax.tasks import TASKS
from capsjax.tasks.learner import model_for


def load(workdir: str | os.PathLike, *, model: nn.Module | None = None) -> Run:
    """The run in `workdir`, at its best checkpoint on validation, or else its latest.

    Args:
        workdir: a run directory, on a disk or in an object store. For a study of several
            models, its main one is loaded, and its folds and seeds as an `Ensemble`.
        model: the module, if it is your own and not in the registry.
    """
    directory = RunDirectory(workdir)
    stored, result = directory.require_config(), directory.read_result() or {}
    if len(names := stored.get("ensemble", ())) > 1:
        members = [RunDirectory(directory.path / name) for name in names]
        if unfinished := [x.path.name for x in members if not x.read_result()]:
            raise CapsjaxError(
                f"The study in {directory} has not finished {unfinished[0]}. Repeat its command, "
                "or name one of its finished runs."
            )
        return Ensemble.of([load(member.path, model=model) for member in members], result)
    if "main_run" in stored:
        main = load(directory.path / stored["main_run"], model=model)
        return dataclasses.replace(main, result=result or main.result)
    latest = directory.checkpoints.latest()
    if latest is None:
        raise CapsjaxError(f"{directory} has no checkpoint, so there are no trained weights.")
    step = directory.checkpoints.chosen_step(latest)
    variables = directory.checkpoints.load(step, ["variables"])["variables"]
    if backbone := directory.read_backbone():
        variables = {**variables, FROZEN: backbone}
    try:
        run = rebuild(stored, variables, model).kept_in(directory, latest.step, result)
    except CapsjaxError as error:
        raise CapsjaxError(f"Cannot load {directory}. {error}") from error
    if names := edited(stored, plugins_of(run)):
        warn(f"The code of the {' and the '.join(names)} has changed since this run was trained.")
    return run


def plugins_of(run: Run) -> dict[str, str]:
    """A checksum of today's code of each plugin that `run` uses."""
    names: dict[Registry, Any] = {
        MODELS: run.config.get("model"),
        ROUTERS: run.config.get("routing"),
    }
    names |= {TASKS: run.details.get("task"), INPUTS: run.details.get("input")}
    return {k: x for each, name in names.items() for k, x in each.plugin(str(name)).items()}


def rebuild(
    stored: Mapping[str, Any], variables: Mapping[str, Any], model: nn.Module | None = None
) -> Run:
    """The run that the contents of a `config.json` describe, with these variables."""
    preprocessing = None
    if "preprocessing" in stored:
        preprocessing = Preprocessing.from_dict(stored["preprocessing"])
    run = Run(
        model or nn.Module(),
        variables,
        stored["config"],
        list(stored.get("class_names", [])),
        preprocessing,
        data_fingerprint=stored.get("data_fingerprint"),
        details={name: x for name, x in stored.items() if name != "config"},
    )
    if model is not None:
        return run
    if not {"model", "transform"} & run.config.keys():
        raise CapsjaxError("This run names no model. Pass yours as `model=`.")
    return dataclasses.replace(run, model=model_for(run.input, run.task))
