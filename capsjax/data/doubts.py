"""Warnings about data that can be trained on, but that may not be what the user meant."""

import collections
import re
import unicodedata

import numpy as np

from capsjax.console import counted, warn
from capsjax.data.labelled import Labelled, listed

_MISSING = re.compile(r"#.*[!?]|#?n/?a|<na>|nan|null|none|\?+|-+|-1|-99+", re.IGNORECASE)
_MOST_GROUPS_NAMED = 5


def doubt_class_names(labelled: Labelled) -> None:
    """Points out names that usually stand for a missing label, and spellings of one name."""
    counts = collections.Counter(name for names in labelled.labels for name in names)
    missing = [name for name in counts if _MISSING.fullmatch(name)]
    if missing and counts.keys() != {"-1", "1"}:
        examples = counted(sum(counts[name] for name in missing), "example")
        warn(
            f"{listed(missing)} ({examples}) is taken as a class. If it marks a missing label, "
            f"pass --ignore_labels='{','.join(missing)}'."
        )
    spellings = collections.defaultdict(list)
    for name in counts:
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        spellings[re.sub(r"(?<!\d)0+(?=\d)|(?<=\w)[\s_-]+", "", plain)].append(name)
    for group in [x for x in spellings.values() if len(x) > 1][:_MOST_GROUPS_NAMED]:
        warn(f"{listed(group)} are taken as different classes.")


def doubt_copies(labelled: Labelled, checksums: np.ndarray, targets: np.ndarray) -> None:
    """Points out examples that are the same, but have different labels."""
    _, firsts, places = np.unique(checksums, return_index=True, return_inverse=True)
    firsts = firsts[places]
    copies = np.flatnonzero(firsts != np.arange(len(firsts))).tolist()
    if differing := [k for k in copies if not np.array_equal(targets[k], targets[firsts[k]])]:
        warn(
            f"{counted(len(differing), 'example')} repeat another with a different label: "
            f"{labelled.name_of(differing[0])} is {labelled.name_of(firsts[differing[0]])}."
        )
