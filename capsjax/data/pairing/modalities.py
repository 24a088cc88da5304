"""Joins the files that are the modalities or the bands of one example."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from capsjax.data.formats.parts import Channels
from capsjax.data.labelled import Files, Labelled, listed, natural_order
from capsjax.data.pairing.matching import Name, named
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError

_USUAL = (
    r"t[12](ce|gd|[cfnw])?|flair|adc|dwi|hbv|pd|ct|ctres|pet|pt|suv|dapi|gfp|rfp|red|green|blue|"
    r"yellow|rgb|nir|ir|swir\d?|depth|thermal|dsm|dem|vv|vh|b8a|(b|band|c|ch|channel|w)\d\d?|00\d\d$"
)
_PLAIN = r"t1(ce|gd|[cnw])?|flair|adc|dwi|pet|dapi|nir|vv|b04"


def usual_among(names: Sequence[Name]) -> tuple[str, ...]:
    """The words for modalities in these names, if most examples would then have them all."""
    pattern = _as_words(_USUAL)
    words = {word for name in names if (word := _last(pattern, name))}
    ordered = tuple(sorted(words, key=natural_order))
    sizes = [len(group) for group in _groups(names, ordered).values()] if words else []
    return ordered if len(words) > 1 and 2 * sizes.count(len(words)) > len(sizes) else ()


def joined(names: Sequence[Name], words: Sequence[str], *, strictly: bool = True) -> list[Name]:
    """An example for each set of files that differ only in these words. Other files are left out.

    If no file has such a word, each is taken to hold all its channels. A set that lacks one is
    refused, unless `strictly` is false.
    """
    examples = []
    for (folders, stem), group in (_groups(names, words) if words else {}).items():
        first = next(iter(group.values()))
        if strictly and (lacking := [word for word in words if word.lower() not in group]):
            raise CapsjaxError(
                f"{first.path} has no file for {listed(lacking)} to go with it. Add that, or name "
                "the modalities that every example has with --modalities."
            )
        paths = tuple(group[word.lower()].path for word in words if word.lower() in group)
        examples.append(
            Name(Channels(paths) if paths[1:] else paths[0], folders, stem, first.suffix)
        )
    return examples or list(names)


def as_channels(labelled: Labelled, options: Options) -> Labelled:
    """`joined`, for files that each have their example's label.

    No shared mask shows that they belong together, so by default their words must be plain.
    """
    if not isinstance(files := labelled.inputs, Files) or options.folders_only:
        return labelled
    words = options.modalities
    if words is None and any(map(_as_words(_PLAIN).search, (x.name for x in files.items))):
        usual = usual_among(names := named(files.items))
        is_plain = any(re.fullmatch(_PLAIN, word) for word in usual)
        are_all = is_plain and all(_last(_as_words(_USUAL), name) for name in names)
        words = usual if are_all and len(names) > len(usual) * len(set(labelled.labels)) else ()
    if not words:
        return labelled
    places = {path: index for index, path in enumerate(files.items)}
    examples = joined(named(files.items), words)
    kept = labelled.only(np.array([places[example.path] for example in examples]))
    kept = dataclasses.replace(kept, inputs=Files([x.item for x in examples], files.open))
    return kept.telling(modalities=tuple(words))


def _groups(names: Sequence[Name], words: Sequence[str]) -> dict[tuple, dict[str, Name]]:
    # A number is a modality only at the end, as a case may have the same one.
    each = {x.lower(): re.escape(x) + "$" * x.isdigit() for x in words}
    any_word, patterns = (
        _as_words("|".join(each.values())),
        {k: _as_words(x) for k, x in each.items()},
    )
    groups = collections.defaultdict[tuple, dict[str, Name]](dict)
    for name in names:
        if word := _last(any_word, name):
            *folders, stem = patterns[word].sub("", name.text).split("/")
            if (other := groups[tuple(folders), stem].setdefault(word, name)) is not name:
                raise CapsjaxError(f"{other.path} and {name.path} have the same name. Keep one.")
    return groups


def _as_words(pattern: str) -> re.Pattern:
    return re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", re.IGNORECASE)


def _last(pattern: re.Pattern, name: Name) -> str:
    return "".join([match[0].lower() for match in pattern.finditer(name.text)][-1:])
