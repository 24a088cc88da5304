"""What labels mean: which are spellings of one class, and which stand for no label at all."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable

from capsjax.data.labelled import BLANK
from capsjax.data.numbers import amount
from capsjax.data.readers.options import Options

_MISSING = re.compile(
    r"#(null|div/0|value|ref|name|num)[!?]|#?n/a|n\.a\.?|<na>|nan|null|unlabell?ed|\(blank\)|",
    re.IGNORECASE,
)
_SIGNS = re.compile(r"\?+|[-–—]+|\.")
_SENTINEL = re.compile(r"-1|-99+")
_REGIONS = {"EU", "EMEA", "APAC", "LATAM", "SA", "AS", "AF", "OC", "EUROPE", "ASIA"}


def plain(cell: object) -> str:
    """A label as text. A spreadsheet or a data frame may have turned the class 3 into 3.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(cell))


def may_be_missing(name: str) -> bool:
    """Whether a cell that is no number is what someone might write for lack of a value."""
    is_a_word = name.lower() in ("na", "none")
    return is_a_word or bool(_MISSING.fullmatch(name) or _SIGNS.fullmatch(name))


def missing_among(names: Collection[str], options: Options) -> tuple[str, ...]:
    """Those of the different `names` that stand for no label, with any that the user has named.

    >>> missing_among({"cat", "dog", "NA", "?"}, Options()), missing_among({"NA", "EU"}, Options())
    (('?', 'NA'), ())
    """
    given = options.missing_labels
    if options.class_names:  # a run has settled what its classes are
        known = set(map(_spelling, options.class_names))
        strays = (x for x in names if may_be_missing(x) and _spelling(x) not in known)
        return (*(given or ()), *strays)
    if given is not None:
        return given
    others = {x for x in names if not (may_be_missing(x) or _SENTINEL.fullmatch(x))}
    if len(others) < 2:  # beside a single class, it can only be the other one
        return ()
    return tuple(sorted(x for x in set(names) - others if not _is_one_of(x, others)))


def spellings(names: Iterable[str], options: Options) -> dict[str, str]:
    """For each name that is another way to write a class, the run's way or else the commonest.

    >>> spellings(["Sea lion", "sea_lion", "sea_lion", "A", "a", "07", "7", "7"], Options())
    {'Sea lion': 'sea_lion', '07': '7'}
    """
    if options.exact_labels:
        return {}
    counts = collections.Counter(names)
    usual: dict[str, str] = {}
    for name in (*options.class_names, *sorted(counts, key=lambda x: (-counts[x], x))):
        usual.setdefault(_spelling(name), name)
    unknown = (name for name in counts if name not in options.class_names)
    return {name: same for name in unknown if (same := usual[_spelling(name)]) != name}


def _is_one_of(name: str, others: set[str]) -> bool:
    """Whether a name that may mark a missing label is rather of a kind with the other labels."""
    if _SENTINEL.fullmatch(name):
        negative = [x for x in others if x.startswith(("-", "−"))]
        if name == "-1":
            return bool(negative) or others == {"0", "1"}
        return any(len(re.split("[.,]", x)[0]) >= len(name) for x in negative)  # of its size
    if name == BLANK or _MISSING.fullmatch(name):
        return False
    if _SIGNS.fullmatch(name):  # as - beside +, or ? beside !
        return any(not any(map(str.isalnum, x)) for x in others)
    if all(map(amount, others)):
        return False
    codes = [x for x in others if len(x) == 2 and x.isalpha() and x.isupper() == name.isupper()]
    is_code = len(codes) > len(others) / 2 or bool(_REGIONS & {x.upper() for x in others})
    return is_code or name not in ("NA", "na")  # `none` is often a grade, and Na is sodium


def _spelling(name: str) -> str:
    """What all the spellings of a name have in common."""
    text = unicodedata.normalize("NFKC", name)
    if text.isdecimal():
        return text.lstrip("0")
    # Case is all that tells letters and short codes apart: A and a, CO and Co, \Pi and \pi.
    if "\\" not in text and re.search(r"[^\W\d_]{3}|^(no|ok)$", text, re.IGNORECASE):
        letter = re.search(r"(?<=[\s_-])[^\W\d_]$|$", text.removesuffix("."))
        assert letter
        text = text[: letter.start()].casefold() + letter[0]
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d_])", "", text)
