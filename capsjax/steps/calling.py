"""Turns a call of `fit` or `compare` into a request, and flags in messages into keywords."""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from capsjax.config import BUILT_IN_FLAGS, Settings
from capsjax.console import keeping_warnings, speaking
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.recipe import Recipe
from capsjax.steps.request import OWN_DATA, Request
from capsjax.tasks.preparing import data_or_place
from capsjax.training import Interrupted

_FLAG = re.compile(r"""(?<![^\s(])--(no)?([a-z_]+)(?:=('[^']*'|[^\s;)]*[^\s;).,:]))?""")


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
    "Pass task='regression', stem=(16, 32), leaky=False or fewer `folds`."
    """
    fields = {field.name: field for field, _ in Recipe().options(unchosen=True)}

    def keyword(found: re.Match[str]) -> str:
        negated, name, text = found.groups()
        if name not in {*fields, *BUILT_IN_FLAGS, "workdir", "preset"}:
            return found[0]
        if negated or text is None:
            is_switch = name in fields and fields[name].type is bool
            name = "data" if name == "data_dir" else name
            return f"{name}={not negated}" if is_switch and negated else f"`{name}`"
        is_list = name in fields and "tuple" in str(fields[name].type)
        items = text.strip("'").split(",") if is_list else [text.strip("'")]
        written = ", ".join(x if re.fullmatch(r"-?[\d.]+(e-?\d+)?", x) else repr(x) for x in items)
        return (
            f"{'data' if name == 'data_dir' else name}={f'({written})' if items[1:] else written}"
        )

    return _FLAG.sub(keyword, message).replace("pass any flag to", "pass any setting to")
