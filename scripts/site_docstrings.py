"""A Griffe extension for the two ways in which our docstrings are briefer than Google's style."""

import re
from typing import Any

import griffe

_SHARED_ENTRY = re.compile(r"^    (\w+(?:,\s+\w+)+):(.*(?:\n {8}.*)*)", re.MULTILINE)
_DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class BriefDocstrings(griffe.Extension):
    """Gives each name of `a, b: text` its own entry, and fences doctests that have no heading."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = _SHARED_ENTRY.sub(_one_entry_each, obj.docstring.value)
            obj.docstring.value = _DOCTEST.sub(r"```pycon\n\g<0>\n```", text)


def _one_entry_each(entry: re.Match) -> str:
    return "\n".join(f"    {name}:{entry[2]}" for name in re.findall(r"\w+", entry[1]))
