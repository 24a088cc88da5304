"""From a run directory to a `Run`."""

import os
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from capsjax.data import Preprocessing
from capsjax.errors import CapsjaxError
from capsjax.inference.run import Run
from capsjax.models import AutoencoderConfig, NetworkConfig, build_model
from capsjax.storage.directory import RunDirectory


def load(workdir: str | os.PathLike, *, model: nn.Module | None = None) -> Run:
    """The run in `workdir`, at its best checkpoint on validation, or else its latest.

    Args:
        workdir: a run directory, on a disk or in an object store. For a study of several
            models, its main one is loaded.
        model: the module, if it is your own and not in the registry.
    """
    directory = RunDirectory(workdir)
    stored = directory.require_config()
    if "main_run" in stored:
        return load(directory.path / stored["main_run"], model=model)
    latest = directory.checkpoints.latest()
    if latest is None:
        raise CapsjaxError(f"{directory} has no checkpoint, so there are no trained weights.")
    step = directory.checkpoints.chosen_step(latest)
    variables = directory.checkpoints.load(step, ["variables"])["variables"]
    try:
        return rebuild(stored, variables, model)
    except CapsjaxError as error:
        raise CapsjaxError(f"Cannot load {directory}. {error}") from error


def rebuild(
    stored: Mapping[str, Any], variables: Mapping[str, Any], model: nn.Module | None = None
) -> Run:
    """The run that the contents of a `config.json` describe, with these variables."""
    class_names = stored.get("class_names", [])
    preprocessing = None
    if "preprocessing" in stored:
        preprocessing = Preprocessing.from_dict(stored["preprocessing"])
    if model is None and "transform" in stored["config"] and "image_shape" in stored:
        model = AutoencoderConfig.from_dict(stored["config"]).build(tuple(stored["image_shape"]))
    if model is None:
        if preprocessing is None or "model" not in stored["config"]:
            raise CapsjaxError("This run names no model. Pass yours as `model=`.")
        network = NetworkConfig.from_dict(stored["config"])
        model = build_model(network, preprocessing.input_shape, len(class_names))
    settings, fingerprint = stored["config"], stored.get("data_fingerprint")
    return Run(model, variables, settings, class_names, preprocessing, data_fingerprint=fingerprint)
