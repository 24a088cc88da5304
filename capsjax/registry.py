"""Things that a run refers to by name, and that users can add to: models, rules, inputs, tasks."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import linecache
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from capsjax.config import BUILT_IN_FLAGS, REGISTERED_FLAGS, Config, Settings, option
from capsjax.errors import CapsjaxError

T = TypeVar("T")
_FLAG_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """What is said of an entry when it is registered.

    Attributes:
        options: its own options, as `{argument: option(...)}`. By default, each argument whose
            default is a number, a boolean, a string or a tuple of those is one.
        reads: which of the flags that all entries share have an effect on it. By default, all.
        defaults: settings that take the place of the built-in defaults when it is chosen.
        overrides: settings that take the place of the preset's too.
        preset_overrides: more such settings, by the name of the preset.
    """

    options: Mapping[str, Any] | None = None
    reads: Collection[str] | None = None
    defaults: Settings = dataclasses.field(default_factory=dict)
    overrides: Settings = dataclasses.field(default_factory=dict)
    preset_overrides: Mapping[str, Settings] = dataclasses.field(default_factory=dict)


class Registry(Generic[T]):
    """Maps names to models, routing rules or the like.

    Args:
        kind: what an entry is called in messages.
        spec: that of an entry which is registered without one.
        supplied: arguments that the entries get from their caller, and never from a flag.
        positional: the number of first arguments of which the same holds.
    """

    def __init__(
        self,
        kind: str,
        spec: Spec | None = None,
        supplied: Collection[str] = (),
        positional: int = 0,
    ) -> None:
        self._kind, self._default_spec = kind, spec or Spec()
        self._supplied, self._positional = tuple(supplied), positional
        self._entries: dict[str, T] = {}
        self._specs: dict[str, Spec] = {}
        self._checksums: dict[str, str | None] = {}

    def register(self, name: str, spec: Spec | None = None) -> Callable[[T], T]:
        """A decorator that stores what it decorates under `name`, replacing any earlier entry."""

        def store(entry: T) -> T:
            said = vars(spec) if spec else {}
            self._specs[name] = dataclasses.replace(self._default_spec, **said)
            self._entries[name], self._checksums[name] = entry, _checksum_of_the_caller()
            return entry

        return store

    def names(self) -> list[str]:
        """The registered names, in the order of registration."""
        return list(self._entries)

    def name_of(self, entry: T) -> str:
        """The name under which `entry` was registered."""
        for name, registered in self._entries.items():
            if registered is entry:
                return name
        raise CapsjaxError(f"{entry} is no registered {self._kind}. Register it first.")

    def spec(self, name: str) -> Any:
        """The entry's `Spec`."""
        self[name]
        return self._specs[name]

    def plugin(self, name: str) -> dict[str, str]:
        """What the entry is called, with a checksum of its code, if it is not built in."""
        checksum = self._checksums.get(name)
        return {f"{self._kind} {name}": checksum} if checksum else {}

    def options(self, name: str) -> dict[str, dataclasses.Field]:
        """The entry's own options, by argument. A field's `name` is that of its flag.

        A name that a built-in flag has gets the entry's in front, as in `--nearest_leaky`.
        """
        declared = self.spec(name).options
        if declared is None:
            declared = _options_of(self[name], self._supplied, self._positional)
        fields = {}
        for argument, given in declared.items():
            flag = given.metadata["flag"] or argument
            field = fields[argument] = dataclasses.field(
                default=given.default, metadata=given.metadata
            )
            field.name = f"{name}_{flag}" if flag in BUILT_IN_FLAGS else flag
            field.type = given.type or _type_of(given.default)
            REGISTERED_FLAGS[field.name] = field
        return fields

    def arguments(self, name: str, settings: Settings) -> dict[str, Any]:
        """The entry's keyword arguments, from those of its options that `settings` has."""
        found = {
            key: settings[x.name] for key, x in self.options(name).items() if x.name in settings
        }
        return _with_tuples(found)

    def get(self, name: str, default: T) -> T:
        """The entry called `name`, or else `default`."""
        return self._entries.get(name, default)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            raise CapsjaxError(
                f"There is no {self._kind} called '{name}'. Choose from "
                f"{', '.join(self._entries)}, or register yours first (--plugins)."
            )
        return self._entries[name]


def keyword_options(entry: Any, supplied: Collection[str], positional: int = 0) -> dict[str, Any]:
    """An `option` for each argument of a function or class whose default could be a flag's."""
    fields = dataclasses.fields(entry) if dataclasses.is_dataclass(entry) else ()
    skipped = {*supplied, *(field.name for field in fields if "fact" in field.metadata)}
    described = {field.name: field for field in fields if "description" in field.metadata}
    options = {}
    for name, argument in list(inspect.signature(entry).parameters.items())[positional:]:
        annotation = getattr(argument.annotation, "__name__", str(argument.annotation))
        kind = _FLAG_TYPES.get(annotation.removesuffix(" | None")) or _type_of(argument.default)
        if name in described and name not in skipped:
            options[name] = described[name]
        elif kind and name not in skipped and argument.default is not argument.empty:
            options[name] = option(argument.default, "")
            options[name].type = kind
    return options


_options_of = functools.cache(keyword_options)  # each setting that is resolved asks for them all


def fact(default: Any, *, is_traced: bool = False) -> Any:
    """Declares a field of a task or an input that is learnt from the data, and stored as JSON.

    Numbers that `is_traced` may be an array under `jit`, so that other values need no compiling.
    """
    metadata = {"fact": True, "is_traced": is_traced}
    return dataclasses.field(default=default, kw_only=True, metadata=metadata)


def facts_of(instance: Any) -> dict[str, Any]:
    """The values of a dataclass's `fact` fields."""
    fields = (field for field in dataclasses.fields(instance) if "fact" in field.metadata)
    return {field.name: getattr(instance, field.name) for field in fields}


def restored(registry: Registry, name: str, settings: Settings, /, **fields: Any) -> Any:
    """An instance of a registered dataclass, with its options from `settings`, and these fields."""
    return registry[name](**registry.arguments(name, settings) | _with_tuples(fields))


@dataclasses.dataclass(frozen=True)
class Choosing(Config):
    """A configuration that names entries of registries, and so has their options as its own.

    Attributes:
        REGISTRIES: for each option that names an entry, its registry.
        entry_options: the values that the entries' options have been given, by flag.
    """

    REGISTRIES: ClassVar[Mapping[str, Registry]] = {}
    entry_options: Settings = dataclasses.field(default_factory=dict, kw_only=True, hash=False)

    def chosen_specs(self) -> list[Spec]:
        """The specs of the entries that this configuration names."""
        return [registry.spec(name) for _, registry, name, used in self._registered() if used]

    def entries(self, *, unchosen: bool = False) -> Iterator[tuple[dataclasses.Field, Any]]:
        yield from (entry for entry in super().entries() if entry[0].name != "entry_options")
        for field in self._entry_fields(unchosen).values():
            yield field, self.entry_options.get(field.name, field.default)

    def ignored(self) -> dict[str, str]:
        used = self._entry_fields(unchosen=False)
        return {
            field.name: f"--{choice}={getattr(self, choice)}"
            for choice, registry, name, _ in self._registered()
            for field in registry.options(name).values()
            if field.name not in used
        }

    def plugin_checksums(self) -> dict[str, str]:
        chosen = (x.plugin(getattr(self, choice)) for choice, x in self.REGISTRIES.items())
        return {name: checksum for each in chosen for name, checksum in each.items()}

    def _registered(self) -> Iterator[tuple[str, Registry, str, bool]]:
        """For every entry: the option that can name it, its registry, its name, and if it does."""
        for choice, registry in self.REGISTRIES.items():
            for name in registry.names():
                yield choice, registry, name, name == getattr(self, choice)

    def _entry_fields(self, unchosen: bool) -> dict[str, dataclasses.Field]:
        """By flag. Entries may share a flag, which then has the chosen one's type and default."""
        fields: dict[str, dataclasses.Field] = {}
        owners: dict[str, list[str]] = {}
        for choice, registry, name, used in self._registered():
            for field in registry.options(name).values() if used or unchosen else ():
                owners.setdefault(field.name, []).append(f"--{choice}={name}")
                notes = {"owners": owners[field.name], "is_built_in": not registry.plugin(name)}
                field.metadata = field.metadata | notes  # type: ignore[assignment,operator]
                if used or field.name not in fields:
                    fields[field.name] = field
        return fields

    def _with(self, settings: Settings) -> Self:
        declared = [
            x for _, each, name, _ in self._registered() for x in each.options(name).values()
        ]
        values = _with_tuples({**self.entry_options, **settings})
        # Defaults are left out, so that equal settings make equal configurations.
        changed = {
            x.name: values[x.name] for x in declared if values.get(x.name, x.default) != x.default
        }
        own = {} if changed == self.entry_options else {"entry_options": changed}
        return super()._with({**settings, **own})


def _checksum_of_the_caller() -> str | None:
    """Of the file that is registering something, without its comments and its layout."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next(x for x in frames if not x.f_globals.get("__name__", "").startswith("capsjax."))
    module, path = caller.f_globals.get("__name__", ""), caller.f_code.co_filename
    if module.startswith("importlib."):  # the package is importing its own
        return None
    linecache.checkcache(path)
    code = ast.parse("".join(linecache.getlines(path)))
    if module == "__main__":  # a script also says how long to train, which may change
        code.body = [x for x in code.body if isinstance(x, ast.FunctionDef | ast.ClassDef)]
    return hashlib.sha256(ast.unparse(code).encode()).hexdigest()[:16]


def _type_of(default: Any) -> Any:
    if isinstance(default, tuple) and len(kinds := set(map(type, default))) == 1:
        item = _FLAG_TYPES.get(kinds.pop().__name__)
        return item and tuple[item, ...]  # type: ignore[valid-type]
    return _FLAG_TYPES.get(type(default).__name__)


def _with_tuples(values: Settings) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}
