"""Turns a call of `fit` or `compare` into a request, and flags in messages into keywords."""

import contextlib
import dataclasses
import re
import tempfile
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from capsjax.config import Settings, type_of
from capsjax.console import keeping_warnings, speaking
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.recipe import Recipe
from capsjax.steps.request import OWN_DATA, Request
from capsjax.tasks.preparing import data_or_place
from capsjax.training import Interrupted

_FLAG = re.compile(r"(?<![^\s(])--([a-z_]+)(?:=('[^']*'|[^\s;)]*[^\s;).,:]|))?")
_NUMBER = re.compile(r"-?[\d.]+(e-?\d+)?")


@contextlib.contextmanager
def requested(
    data: Any, labels: Any, groups: Any, workdir: Any, quiet: bool, settings: Settings
) -> Iterator[Request[Recipe]]:
    """The request. Without a `workdir` it has a folder that is deleted afterwards."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(speaking(as_keywords, quiet=quiet))
        stack.enter_context(keeping_warnings())
        folder = workdir or stack.enter_context(tempfile.TemporaryDirectory(prefix="capsjax-"))
        try:
            examples, place = data_or_place(data, labels, groups)
            place |= {"data_dir": None} if examples else {}  # whatever a stored run says
            if twice := sorted(place.keys() & settings.keys()):
                raise CapsjaxError(f"--{twice[0]} says again where the data are. Leave it out.")
            request = OWN_DATA.request(workdir=folder, **place, **as_for_flags(settings))
            yield dataclasses.replace(request, examples=examples, is_temporary=not workdir)
        except CapsjaxError as error:
            error.args = (as_keywords(str(error)),)
            raise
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


def as_keywords(message: str) -> str:
    """A message with its flags as a caller in Python writes them.

    >>> as_keywords("Pass --task=regression, --stem=16,32, --noleaky or fewer --folds.")
    "Pass task='regression', stem=[16, 32], leaky=False or fewer `folds`."
    """
    fields = {field.name: field for field, _ in Recipe().options(unchosen=True)}

    def keyword(found: re.Match[str]) -> str:
        flag, text = found.groups()
        name = flag if flag in fields else flag.removeprefix("no")
        if name not in (*fields, "workdir", "preset"):
            return found[0]
        kind = type_of(fields[name]) if name in fields else str
        name = "data" if name == "data_dir" else name
        if kind is bool:
            return f"{name}={name == flag}"
        if text is None:
            return f"`{name}`"
        is_tuple = typing.get_origin(kind) is tuple
        items = filter(None, text.strip("'").split(",")) if is_tuple else [text.strip("'")]
        written = ", ".join(x if _NUMBER.fullmatch(x) else repr(x) for x in items)
        return f"{name}=[{written}]" if is_tuple else f"{name}={written}"

    return _FLAG.sub(keyword, message).replace("pass any flag to", "pass any setting to")
