"""Messages name settings as flags. For a caller in Python they are reworded as keywords."""

import contextlib
import contextvars
import re
import typing
from collections.abc import Iterator

from capsjax.config import BUILT_IN_FLAGS, REGISTERED_FLAGS, type_of
from capsjax.errors import CapsjaxError

_FLAG = re.compile(r"(?<![^\s(])--([a-z_]+)(?:=('[^']*'|[^\s;)]*[^\s;).,:]|))?")
_NUMBER = re.compile(r"-?[\d.]+(e-?\d+)?")
_RENAMED = {"data_dir": "data"}
_CALLER: contextvars.ContextVar[str | None] = contextvars.ContextVar("caller", default=None)


@contextlib.contextmanager
def called_from(caller: str) -> Iterator[None]:
    """Says who reads the messages and errors: a "command" or "python". The outermost counts."""
    token = _CALLER.set(_CALLER.get() or caller)
    try:
        yield
    except CapsjaxError as error:
        error.args = (worded(str(error)),)
        raise
    finally:
        _CALLER.reset(token)


def worded(message: str) -> str:
    """The message for its reader.

    >>> import capsjax.recipe
    >>> with called_from("python"):
    ...     worded("Pass --task=regression, --stem=16,32, --noleaky or fewer --folds.")
    "Pass task='regression', stem=[16, 32], leaky=False or fewer `folds`."
    """
    return _FLAG.sub(_as_keyword, message) if _CALLER.get() == "python" else message


def _as_keyword(found: re.Match[str]) -> str:
    flag, text = found.groups()
    if flag == "plugins":  # Python imports them
        return found[0]
    fields = REGISTERED_FLAGS | BUILT_IN_FLAGS
    is_negated = flag not in fields and flag.removeprefix("no") in fields
    name = flag.removeprefix("no") if is_negated else flag
    kind = type_of(fields[name]) if name in fields else str
    name = _RENAMED.get(name, name)
    if kind is bool and text is None:
        return f"{name}={not is_negated}"
    if text is None:
        return f"`{name}`"
    # Two commands may share a name, as they do `image_size`, of which only one takes several.
    is_tuple = typing.get_origin(kind) is tuple or (kind is int and "," in text)
    items = filter(None, text.strip("'").split(",")) if is_tuple else [text.strip("'")]
    written = ", ".join(x if _NUMBER.fullmatch(x) else repr(x) for x in items)
    return f"{name}=[{written}]" if is_tuple else f"{name}={written}"
