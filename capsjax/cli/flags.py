"""absl flags, derived from configurations when a command starts.

They live in a `FlagValues` of their own, so they cannot clash with any other module's.
"""

import dataclasses
import sys
import typing
from collections.abc import Sequence
from typing import Any

from absl import flags

from capsjax.config import BUILT_IN_FLAGS, Config, as_text, type_of
from capsjax.errors import CapsjaxError

_DEFINE = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float}


def parse(
    arguments: Sequence[str], configs: Sequence[Config], usage: str | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Reads a command line, or prints the help and exits.

    Args:
        arguments: without the program's name.
        configs: their options become flags, and their values the defaults that the help shows.
        usage: the top of the help. If None, only these flags are looked for, among any others.

    Returns:
        For each configuration the options that were given, and then the other arguments.
    """
    values = flags.FlagValues()
    for config in configs:
        for field, default in config.options(unchosen=True):
            _define(values, field, default)
    if usage is not None and asks_for_help(arguments):
        print(usage.strip(), _help(values, configs, "--helpfull" in arguments), sep="\n")
        sys.exit(0)
    try:
        _, *rest = values(["", *arguments], known_only=usage is None)
    except flags.Error as error:
        raise CapsjaxError(f"{str(error).rstrip('.?')}.\nSee --help for the flags.") from error
    given = [
        {
            x.name: values[x.name].value
            for x, _ in config.options(unchosen=True)
            if values[x.name].present
        }
        for config in configs
    ]
    return given, rest


def asks_for_help(arguments: Sequence[str]) -> bool:
    """Whether `parse` would print the help."""
    return bool({"-h", "-help", "--help", "--helpfull", "--helpshort"} & set(arguments))


def refuse_operands(operands: Sequence[str]) -> None:
    """For a command that takes only flags."""
    if operands:
        raise CapsjaxError(f"Unexpected argument '{operands[0]}'. Flags look like --name=value.")


class _TupleParser(flags.ArgumentParser):
    syntactic_help = "a comma-separated list"

    def __init__(self, item_type: type) -> None:
        self._item_type = item_type

    def parse(self, argument: Any) -> tuple:
        items = argument.split(",") if isinstance(argument, str) else argument
        return tuple(self._item_type(str(item).strip()) for item in items if item != "")


def _define(values: flags.FlagValues, field: dataclasses.Field, default: Any) -> None:
    kind = type_of(field)
    if field.name in values:
        raise CapsjaxError(f"Two options are called --{field.name}. Rename the plugin's.")
    text = field.metadata["description"]
    if owners := field.metadata.get("owners"):
        text = f"{text} For {' and '.join(owners)}.".strip()
    if choices := field.metadata["choices"]:
        text += f" One of {', '.join(choices)}."
    if typing.get_origin(kind) is tuple:
        parser = _TupleParser(typing.get_args(kind)[0])
        flags.DEFINE(parser, field.name, default, text, values, flags.CsvListSerializer(","))
    else:
        define: Any = _DEFINE.get(kind, flags.DEFINE_string)
        define(field.name, default, text, flag_values=values)


def _help(values: flags.FlagValues, configs: Sequence[Config], is_full: bool) -> str:
    """Every flag by section, or else the common ones and those of a user's own code."""
    sections = [section for config in configs for section in _sections(config)]
    entries = {
        field.name: _entry(values, section, field, value)
        for section in sections
        for field, value in _own_options(section)
    }
    if is_full:
        lines = []
        for section in sections:
            if own := [entries[field.name] for field, _ in _own_options(section)]:
                lines += [f"\n{(type(section).__doc__ or '').splitlines()[0]}", *own]
        return "\n".join(lines)
    shown: list[str] = []
    for config in configs:
        fields = [field for field, _ in config.options(unchosen=True)]
        shown += [x.name for x in fields] if config.COMMON is None else config.COMMON
        shown += [
            x.name for x in fields if not x.metadata.get("is_built_in", x.name in BUILT_IN_FLAGS)
        ]
    lines = [entries[name] for name in dict.fromkeys(shown) if name in entries]
    return "\n".join(["", *lines, f"\n--helpfull shows all {len(entries)} flags."])


def _sections(config: Config) -> list[Config]:
    return [config, *(inner for section in config.sections() for inner in _sections(section))]


def _own_options(section: Config) -> list[tuple[dataclasses.Field, Any]]:
    return [each for each in section.entries(unchosen=True) if not isinstance(each[1], Config)]


def _entry(values: flags.FlagValues, section: Config, field: dataclasses.Field, value: Any) -> str:
    flag = values[field.name]
    if flag.boolean:
        name = f"--[no]{field.name} (default: {str(value).lower()})"
    else:
        name = f"--{field.name}" if value is None else f"--{field.name}={as_text(value)}"
    text = flag.help
    if registry := getattr(section, "REGISTRIES", {}).get(field.name):
        text += f" Registered: {', '.join(registry.names())}."
    return f"  {name}\n{flags.text_wrap(text, 100, indent=' ' * 6)}"
