"""From the label cells of a table to names of classes, of which an example may have several."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence

import numpy as np

from capsjax.console import counted, say
from capsjax.data.labelled import BLANK, Files, Labelled, clean_name, listed
from capsjax.data.readers.names import missing_among, plain, spellings
from capsjax.data.readers.options import Options
from capsjax.data.tables import findings
from capsjax.errors import CapsjaxError

# Fewer files than this with a second label are slips, and no way of listing several.
_LEAST_SHARE_RELABELLED = 0.1


def as_classes(found: Labelled, places: Sequence[str], options: Options) -> Labelled:
    """`found` has an example for each row, which `places` names, and its columns' headers.

    An example has several labels if a cell holds a separator, if there are several label columns,
    or if the table has a row for each label of a file.
    """
    titles, cells = found.class_names, {cell for row in found.labels for cell in row}
    written = {cell.lower() for cell in cells}
    are_flags = (
        findings.are_findings(written) if options.tidy_tables else written <= findings.FLAGS.keys()
    )
    if len(titles) > 1 and are_flags:
        found, kept = findings.as_classes(found, list(map(clean_name, titles)), options)
        return merged(found, found.labels, [places[k] for k in kept], options)
    if lists := findings.lists_in(cells, options):
        each = ([x for cell in row for x in lists.get(cell, [BLANK])] for row in found.labels)
        names = [[plain(clean_name(name)) for name in row] for row in each]
        return merged(dataclasses.replace(found, class_names=()), names, places, options)
    separators = options.label_separators
    if separators is None:
        separators = _separators([cell for row in found.labels for cell in row], options)
    names = [_names(row, separators, at) for row, at in zip(found.labels, places, strict=True)]
    found = dataclasses.replace(found, class_names=()).telling(label_separators=separators)
    blanks = [k for k, each in enumerate(names) if not each]
    is_left_out = BLANK in (*options.ignore_labels, *(options.missing_labels or ()))
    if blanks and not is_left_out:
        labelled = merged(found, names, places, options)
        if options.multi_label or any(len(each) > 1 for each in labelled.labels):
            rows = counted(len(blanks), "row")
            say(f"{rows} without a label are taken to have none of the classes.")
            return labelled
        if BLANK not in missing_among({BLANK, *(x for each in names for x in each)}, options):
            raise CapsjaxError(
                f"{places[blanks[0]]} has no label. Add one, or leave such rows out with "
                f"--ignore_labels='{BLANK}'. If they show none of the classes, pass --multi_label."
            )
    return merged(found, [each or [BLANK] for each in names], places, options)


def _names(row: Sequence[str], separators: str, place: str) -> list[str]:
    if any("\n" in name or "\r" in name for name in row):
        raise CapsjaxError(f"{place} has a label of several lines. Look for an unclosed quote.")
    if any(name.startswith('"') and name.count('"') == 1 and name[1:] for name in row):
        raise CapsjaxError(f"{place} has a label with an unclosed quote. Mend it.")
    if separators:
        row = [part for cell in row for part in re.split(f"[{re.escape(separators)}]", cell)]
    return [plain(clean_name(name)) for name in row if name.strip()]


def _separators(cells: list[str], options: Options) -> str:
    """Names never hold ; or |, but may well hold commas and spaces."""
    counts = collections.Counter(x.strip() for cell in cells for x in re.split("[;|]", cell))
    same = spellings(counts.elements(), options)
    counts = collections.Counter(same.get(name, name) for name in counts.elements())
    if any("," in name for name in counts):
        return ";|," if _separates(",", counts, options) else ";|"
    is_marked = any(set(cell) & set(";|") for cell in cells)
    return ";|, " if not is_marked and _separates(" ", counts, options) else ";|,"


def _separates(mark: str, counts: collections.Counter[str], options: Options) -> bool:
    """Labels come again in other company. The parts of a name do not, or keep to their place.

    >>> _separates(",", collections.Counter(["cat, dog", "dog"]), Options())
    True
    >>> _separates(",", collections.Counter(["Lyon, France", "Paris, France"]), Options())
    False
    """
    parts = {x: [part.strip().casefold() for part in x.split(mark) if part.strip()] for x in counts}
    alone = {each[0] for each in parts.values() if len(each) == 1}
    positions = collections.defaultdict(list)
    for each in parts.values():
        for position, part in enumerate(each):
            positions[part].append(position)
    cut = [name for name, each in parts.items() if len(each) > 1]

    def most(names: list[str]) -> bool:
        return sum(counts[x] for x in names) > sum(counts[x] for x in cut) / 2

    if mark == ",":
        within = {part for name in cut for part in parts[name]}
        keep_places = not alone & within and all(len(set(positions[x])) == 1 for x in within)
        if keep_places and len({len(parts[x]) for x in cut}) == 1 and not options.multi_label:
            return False  # such as a plant and its disease
        lists = [
            name
            for name in cut
            if sum(len(positions[x]) > 1 for x in parts[name]) > 1
            or any(len(set(positions[x])) > 1 for x in parts[name])
        ]
        if most(lists):
            return True
        doubtful = [name for name in cut if alone & set(parts[name])]
    else:
        lengths = {len(each) for each in parts.values()}
        if len(cut) > 1.5 * len(positions) and len(lengths) > 2:  # many sets of a few words
            return True
        doubtful = [name for name in cut if len(alone & set(parts[name])) > 1]
        if len(doubtful) > 1 and most(doubtful):
            return True
    if most(doubtful) and not options.multi_label:
        raise CapsjaxError(
            f"Cannot tell whether '{doubtful[0]}' is one class or several labels. For several, "
            f"pass --label_separators='{mark}', and for one --label_separators=''."
        )
    return most(doubtful)


def merged(
    found: Labelled, names: Sequence[Sequence[str]], places: Sequence[str], options: Options
) -> Labelled:
    """One example for each file, with the labels of all its rows."""
    keys = found.inputs.items if isinstance(found.inputs, Files) else range(len(names))
    rows = collections.defaultdict(list)
    for index, key in enumerate(keys):
        rows[key].append(index)
    if len(rows) < len(names) and not options.multi_label:
        _check_no_conflict(rows, names, places, options)
    labels = [tuple(dict.fromkeys(x for k in own for x in names[k])) for own in rows.values()]
    if len(rows) < len(names):
        found = found.only(np.array([own[0] for own in rows.values()]))
    return dataclasses.replace(found, labels=labels)


def _check_no_conflict(
    rows: dict[object, list[int]],
    names: Sequence[Sequence[str]],
    places: Sequence[str],
    options: Options,
) -> None:
    every = [name for each in names for name in each]
    same = spellings(every, options)
    unused = {*options.ignore_labels, *missing_among(set(every), options)}
    meant = [frozenset(same.get(x, x) for x in each if x not in unused) for each in names]
    if any(len(each) > 1 for each in meant):
        return
    answers = {key: {meant[k]: k for k in own if meant[k]} for key, own in rows.items()}
    differing = [key for key, own in answers.items() if len(own) > 1]
    agreeing = sum(len(own) > 1 for own in rows.values()) - len(differing)
    is_a_form = len(differing) > max(1, agreeing, _LEAST_SHARE_RELABELLED * len(rows))
    if differing and not is_a_form:
        first, second, *_ = answers[differing[0]].values()
        others = f" In all, {len(differing):,} files differ so." * (len(differing) > 1)
        raise CapsjaxError(
            f"{places[second]} gives {os.path.basename(str(differing[0]))} the label "
            f"{listed(names[second])}, and {places[first].rpartition(', ')[2]} gives it "
            f"{listed(names[first])}.{others}\nKeep one row for each file. If a file may have "
            "several labels, pass --multi_label."
        )
