"""Frozen dataclasses whose fields are a command's flags and a run's stored settings.

A configuration may hold others as sections. Seen from outside it is flat: every option has one
name, which is its flag and its key in `config.json`.
"""

import dataclasses
import difflib
import math
import numbers
import operator
import os
import reprlib
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from capsjax.errors import CapsjaxError

Settings = Mapping[str, Any]
"""Values of options, by the names of their flags."""

BUILT_IN_FLAGS: dict[str, dataclasses.Field] = {}
"""The options of this package's own configurations, by the names that they have taken."""
REGISTERED_FLAGS: dict[str, dataclasses.Field] = {}
"""Those of registered models, rules and so on, as far as they have been asked for."""

_WITHIN = {"at least": operator.ge, "above": operator.gt, "at most": operator.le}
_ACCEPTED: dict[type, tuple[str, Any]] = {
    bool: ("True or False", bool),
    int: ("a whole number", numbers.Integral),
    float: ("a number", numbers.Real),
    str: ("text", str | numbers.Real),
}


def option(
    default: Any,
    description: str,
    *,
    choices: Sequence[str] | None = None,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    identity: bool = True,
    replaces: str | None = None,
    flag: str | None = None,
    is_path: bool = False,
) -> Any:
    """Declares a field of a `Config`.

    Args:
        default: for new runs. A run stores the value that it used.
        description: the text that `--help` shows.
        choices: the allowed values.
        at_least, above, at_most: bounds on a number, or on each number of a tuple.
        identity: false if the option may change between two starts of one run.
        replaces: another option, which is cleared when this one is set.
        flag: for an option of a registered model, rule or the like: the flag's name, if it is
            not that of the argument.
        is_path: whether it names a file or a folder. A run then stores the absolute path.
    """
    bounds = {"at least": at_least, "above": above, "at most": at_most}
    metadata = {
        "description": description,
        "choices": choices,
        "bounds": {words: bound for words, bound in bounds.items() if bound is not None},
        "identity": identity,
        "replaces": replaces,
        "flag": flag,
        "is_path": is_path,
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Config:
    """The base of all configurations. It checks each option when it is made.

    Attributes:
        COMMON: the built-in options that `--help` shows, if not all. `--helpfull` shows the rest.
    """

    COMMON: ClassVar[tuple[str, ...] | None] = None

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("capsjax."):
            fields = (x for x in vars(cls).items() if isinstance(x[1], dataclasses.Field))
            BUILT_IN_FLAGS.update((name, field) for name, field in fields if field.metadata)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if isinstance(value := getattr(self, field.name), list):  # as JSON gives it
                object.__setattr__(self, field.name, tuple(value))
        for field, value in self.entries(unchosen=True):
            if field.metadata and value is not None:
                _check(field, value)

    def entries(self, *, unchosen: bool = False) -> Iterator[tuple[dataclasses.Field, Any]]:
        """This configuration's own options and its sections, each with its value."""
        return ((field, getattr(self, field.name)) for field in dataclasses.fields(self))

    def options(self, *, unchosen: bool = False) -> Iterator[tuple[dataclasses.Field, Any]]:
        """Every option and its value, those of sections included.

        `unchosen` adds the options of registered models, rules and so on that are not in use.
        """
        for field, value in self.entries(unchosen=unchosen):
            if isinstance(value, Config):
                yield from value.options(unchosen=unchosen)
            else:
                yield field, value

    def sections(self) -> Iterator["Config"]:
        """The configurations that this one holds."""
        return (value for _, value in self.entries() if isinstance(value, Config))

    def ignored(self) -> dict[str, str]:
        """The options that have no effect, each with the choice that ignores it."""
        return {name: why for each in self.sections() for name, why in each.ignored().items()}

    def plugin_checksums(self) -> dict[str, str]:
        """A checksum of the code of each chosen model, rule or the like that is a user's own."""
        return {name: x for each in self.sections() for name, x in each.plugin_checksums().items()}

    def to_dict(self) -> dict[str, Any]:
        """The options by name, as JSON values."""
        return {field.name: _plain(value) for field, value in self.options()}

    @classmethod
    def from_dict(cls, settings: Settings) -> Self:
        """Takes this class's options from `settings`. Those that it lacks keep their defaults."""
        return cls()._with(settings)

    def override(self, **settings: Any) -> Self:
        """A copy with these options changed, whichever section holds them."""
        fields = {field.name: field for field, _ in self.options(unchosen=True)}
        cleared: dict[str, None] = {}
        for name, value in settings.items():
            if name not in fields:
                close = difflib.get_close_matches(name, fields, 1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise CapsjaxError(f"There is no option called {name}.{hint}")
            if value is not None and (other := fields[name].metadata.get("replaces")):
                cleared[other] = None
        return self._with(cleared | settings)

    def converted(self, settings: Settings) -> dict[str, Any]:
        """Values from Python, such as NumPy's numbers, in the types that their flags would give."""
        fields = {field.name: field for field, _ in self.options(unchosen=True)}
        return {k: _converted(fields[k], x) if k in fields else x for k, x in settings.items()}

    def identity(self) -> dict[str, Any]:
        """The options that define a run: those that have an effect, and may not change later."""
        ignored = self.ignored()
        return {
            field.name: _plain(value)
            for field, value in self.options()
            if field.metadata.get("identity", True) and field.name not in ignored
        }

    def changes(self) -> dict[str, Any]:
        """The options that differ from their built-in defaults."""
        return {x.name: _plain(value) for x, value in self.options() if value != x.default}

    def _with(self, settings: Settings) -> Self:
        changes = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Config):
                changes[field.name] = value._with(settings)
            elif field.name in settings:
                changes[field.name] = settings[field.name]
        is_same = all(x is getattr(self, name) for name, x in changes.items())
        return self if is_same else dataclasses.replace(self, **changes)


def as_flags(settings: Settings) -> list[str]:
    """Options as they are written on a command line.

    >>> as_flags({"leaky": False, "stem": (16, 32), "steps": 5})
    ['--noleaky', '--stem=16,32', '--steps=5']
    """
    return [
        f"--{'' if x else 'no'}{name}" if isinstance(x, bool) else f"--{name}={as_text(x)}"
        for name, x in settings.items()
    ]


def as_text(value: Any) -> str:
    """A value as it is written after a flag's equals sign."""
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def type_of(field: dataclasses.Field) -> Any:
    """That of an option's values, besides None."""
    kind = field.type
    return typing.get_args(kind)[0] if isinstance(kind, types.UnionType) else kind


def _converted(field: dataclasses.Field, value: Any) -> Any:
    def one(kind: type, item: Any) -> Any:
        item = item.item() if getattr(item, "ndim", None) == 0 else item
        item = os.fspath(item) if isinstance(item, os.PathLike) else item
        words, accepted = _ACCEPTED.get(kind, ("", object))
        if not isinstance(item, accepted) or (isinstance(item, bool) and kind in (int, float)):
            raise CapsjaxError(f"--{field.name} takes {words}, not {reprlib.repr(value)}.")
        return kind(item) if words else item

    kind = type_of(field)
    if value is None and (field.default is None or kind is not field.type):
        return None
    if typing.get_origin(kind) is not tuple:
        return one(kind, value)
    are_several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(one(typing.get_args(kind)[0], x) for x in (value if are_several else [value]))


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _check(field: dataclasses.Field, value: Any) -> None:
    choices = field.metadata["choices"]
    for item in value if isinstance(value, tuple) else (value,):
        if choices and item not in choices:
            raise CapsjaxError(f"--{field.name} must be one of {', '.join(choices)}, not {item}.")
        if isinstance(item, float) and not math.isfinite(item):
            raise CapsjaxError(f"--{field.name} must be a finite number, not {item}.")
        for words, bound in field.metadata["bounds"].items():
            if not _WITHIN[words](item, bound):
                raise CapsjaxError(f"--{field.name} must be {words} {bound}, not {item}.")
