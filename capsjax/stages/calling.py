"""Turns a call of `fit` or `compare` into a request."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from capsjax.config import Settings
from capsjax.console import being_quiet, keeping_warnings
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.keywords import called_from
from capsjax.recipe import Recipe
from capsjax.stages.request import OWN_DATA, Request
from capsjax.tasks.preparing import data_or_place
from capsjax.training import Interrupted


@contextlib.contextmanager
def requested(
    data: Any, labels: Any, groups: Any, workdir: Any, quiet: bool, settings: Settings
) -> Iterator[Request[Recipe]]:
    """The request. Without a `workdir` it has a folder that is deleted afterwards."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(called_from("python"))
        stack.enter_context(being_quiet(quiet))
        stack.enter_context(keeping_warnings())
        folder = workdir or stack.enter_context(tempfile.TemporaryDirectory(prefix="capsjax-"))
        try:
            examples, place = data_or_place(data, labels, groups)
            place |= {"data_dir": None} if examples else {}  # whatever a stored run says
            if twice := sorted(place.keys() & settings.keys()):
                raise CapsjaxError(f"--{twice[0]} says again where the data are. Leave it out.")
            request = OWN_DATA.request(workdir=folder, **place, **as_for_flags(settings))
            yield dataclasses.replace(request, examples=examples, is_temporary=not workdir)
        except Interrupted:
            if workdir:
                raise
            raise KeyboardInterrupt from None  # what it saved is about to be deleted


def as_for_flags(settings: Settings) -> dict[str, Any]:
    """With a mapping of weights and a run to start from in the form that their flags take."""
    found = dict(settings)
    if isinstance(weights := found.get("class_weights"), Mapping):
        found["class_weights"] = ",".join(f"{name}={x}" for name, x in weights.items())
    if isinstance(source := found.get("init_from"), Run):
        if "directory" not in source.details:
            raise CapsjaxError("--init_from needs a run's directory. Call its `save` first.")
        found["init_from"] = source.details["directory"]
    return found
