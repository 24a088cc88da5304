"""Text in any script, stored as the numbers of its tokens, `[L]`, and padded with 0."""

import dataclasses
import functools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from etils import epath
from jax import Array

from capsjax.config import Settings, option
from capsjax.console import counted, warn
from capsjax.data import AugmentationConfig, Examples, Preprocessing
from capsjax.data.decoding import Decoded, checksums_of
from capsjax.data.examples import checksum_of
from capsjax.data.formats.raw import spare_bytes
from capsjax.data.labelled import Files, Labelled
from capsjax.data.own import OwnDataConfig
from capsjax.data.tables.inline import BETWEEN_TEXTS
from capsjax.errors import CapsjaxError
from capsjax.inputs import vocabularies
from capsjax.inputs.base import INPUTS, Input, InputSpec
from capsjax.inputs.vocabularies import PADDING, UNKNOWN
from capsjax.registry import fact

_LONGEST_DEFAULT, _SHORTEST, _MOST_PADDING = 256, 8, 4096
_TO_TOKENS = (
    "Normalise a text by NFKC, fold its case, and join its words by single spaces. {} Cut it, or "
    f"pad it with 0. Join the texts of several columns by '{BETWEEN_TEXTS}', and cut the longest "
    "of them first."
)
_AS_LEARNT = (
    "Encode it with SentencePiece, whose model is `tokenizer`: a file's name, or else base64."
)
_AS_PUBLISHED = (
    "Encode it with the library `tokenizers`, without special tokens or padding, and add 2 to each "
    "id. `tokenizer` names its file, or else is that, compressed by zlib, in base64."
)


@INPUTS.register("text", InputSpec(overrides={"model": "text"}, suits=lambda shape: len(shape) < 2))
@dataclasses.dataclass(frozen=True)
class TextInput(Input):
    """Text, cut into pieces of words by a backbone's tokenizer or by one learnt in training.

    Attributes:
        tokenizer: that tokenizer, in base64.
        backbone: the name of the one that it belongs to, if any.
        cut_share: of the training texts, those that are longer than the model takes.
    """

    noun: ClassVar[str] = "text"
    vocabulary: int = option(4000, "The most tokens to learn.", at_least=16, at_most=10**6)
    text_length: int | None = option(
        None,
        f"Texts are cut after this many tokens. By default 1% are, or at {_LONGEST_DEFAULT}.",
        at_least=1,
        at_most=10**5,
    )
    tokenizer: str = fact("")
    backbone: str = fact("")
    cut_share: float = fact(0.0)

    def open(self, path: epath.Path) -> Any:
        raise CapsjaxError(f"This run takes text, not {path.name}. Pass a table or a .txt file.")

    def read(self, files: Files, skip: bool) -> Iterator[tuple[int, np.ndarray]]:
        return self._opened(files, skip=False, any_size=False)

    @property
    def dtype(self) -> Any:
        return np.int32

    def conformed(self, examples: np.ndarray) -> np.ndarray:
        tokens = self.checked(examples)
        _doubt_empty(tokens.max(1))
        if np.count_nonzero(tokens == UNKNOWN) > np.count_nonzero(tokens) / 4:
            warn("Much of this text is in letters that the training texts did not have.")
        return tokens

    def checked(self, examples: np.ndarray) -> np.ndarray:
        """Strings, or their tokens."""
        (length,) = self.scale.image_shape
        if examples.dtype.kind in "OU" and examples.ndim < 2:
            texts = np.ravel(examples).tolist()
            tokens = self._tokens(texts)
            if (cut := sum(len(x) > length for x in tokens)) > (0.1 + self.cut_share) * len(texts):
                warn(
                    f"This run reads {length:,} tokens of a text, which cuts {cut:,} of these "
                    f"{len(texts):,} short. To read more, train with a larger --text_length."
                )
            return self._padded(texts, tokens, length)
        if examples.dtype.kind not in "iu" or examples.shape[1:] != (length,):
            raise CapsjaxError(f"This run takes strings, or their tokens [N, {length}].")
        return examples

    def decode(self, labelled: Labelled, config: OwnDataConfig) -> Decoded:
        texts = labelled.inputs
        if isinstance(texts, Files) or texts.ndim > 1:
            raise CapsjaxError("These examples are no text. Name its column with --text_column.")
        labelled = labelled.read_as(np.array([_normalised(text) for text in texts], object))
        checksums = np.array([checksum_of(text.encode()) for text in labelled.inputs])  # type: ignore[union-attr]
        if self.preprocessing:
            labelled = labelled.read_as(self.conformed(texts))
        else:
            _doubt_empty(texts)
        return Decoded(labelled, None, checksums)

    def encoded(self, decoded: Decoded, train: np.ndarray) -> Decoded:
        texts: Any = decoded.labelled.inputs
        if self.preprocessing:
            return dataclasses.replace(decoded, checksums=checksums_of(texts))
        input = self
        if not self.tokenizer:
            input = dataclasses.replace(
                self, tokenizer=vocabularies.trained(texts[np.sort(train)], self.vocabulary)
            )
        tokens = input._tokens(list(texts))
        lengths = np.array([len(tokens[k]) for k in train])
        usual = int(np.clip(np.quantile(lengths, 0.99), _SHORTEST, _LONGEST_DEFAULT))
        _check_length(self.text_length or usual, tokens)
        stored = input._padded(texts, tokens, self.text_length or usual)
        facts = {
            "tokenizer": input.tokenizer,
            "backbone": self.backbone,
            "cut_share": np.mean(lengths > stored.shape[1]).item(),
        }
        return Decoded(
            decoded.labelled.read_as(stored), stored.shape[1:], checksums_of(stored), facts
        )

    def fitted(self, train: Examples, change: AugmentationConfig, source: Input | None) -> Self:
        if changes := change.changes():
            raise CapsjaxError(f"--{min(changes)} does not apply to text.")
        shape = train.batch(np.zeros(1, int))["image"].shape[1:]
        return dataclasses.replace(self, preprocessing=Preprocessing(shape, value_range=(0, 1)))

    def described(self) -> str:
        return (
            f"{self.noun}s of up to {self.scale.image_shape[0]:,} tokens ({self.cut_share:.1%} are "
            f"cut short), of {self._model.vocab_size():,} kinds"
        )

    def shape_settings(self) -> Settings:
        kind = (
            {"backbone": self.backbone} if self.backbone else {"tokens": self._model.vocab_size()}
        )
        return {"text_length": self.scale.image_shape[0], **kind}

    def seen(self, stored: Array) -> Array:
        return stored

    def export_notes(self) -> dict[str, Any]:
        how = _AS_PUBLISHED if self.backbone else _AS_LEARNT
        return {"texts": _TO_TOKENS.format(how), "tokenizer": self.tokenizer}

    def words(self, tokens: np.ndarray) -> list[tuple[str, list[int]]]:
        """The words of one stored text, each with the places of its tokens.

        In a script without spaces, each token is a word.
        """
        words: list[tuple[str, list[int]]] = []
        for place in np.flatnonzero(tokens).tolist():
            piece = self._model.id_to_piece(int(tokens[place]))
            goes_on = words and all(map(_is_spaced_letter, (words[-1][0][-1:], piece[0])))
            word, places = words.pop() if goes_on else ("", [])
            words.append((word + piece.lstrip("▁"), [*places, place]))
        return [(word, places) for word, places in words if word]

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        return 1.5

    def draw(self, axes: Any, seen: np.ndarray) -> None:  # type: ignore[override]
        text = self._model.decode([int(token) for token in seen if token])
        lines = textwrap.fill(text, 28, max_lines=6, placeholder=" …").replace("$", r"\$")
        axes.text(0.5, 0.95, lines, ha="center", va="top", fontsize=7, transform=axes.transAxes)

    @functools.cached_property
    def _model(self) -> Any:
        return (vocabularies.Published if self.backbone else vocabularies.learnt)(self.tokenizer)

    def _tokens(self, texts: list[str]) -> list[list[int]]:
        return self._model.encode([_normalised(text) for text in texts])

    def _padded(self, texts: Sequence[str], tokens: list[list[int]], length: int) -> np.ndarray:
        rows = np.full((len(tokens), length), PADDING, np.int32)
        for row, text, each in zip(rows, texts, tokens, strict=True):
            if len(each) > length and BETWEEN_TEXTS in text:  # a long first text must leave room
                parts = self._tokens(re.split(f"(?={BETWEEN_TEXTS})", text))
                places = np.concatenate([np.arange(len(part)) for part in parts])
                each = np.concatenate(parts)[np.sort(places.argsort(stable=True)[:length])].tolist()
            row[: len(each)] = each[:length]
        return rows


def _check_length(length: int, tokens: list[list[int]]) -> None:
    longest, most = max(map(len, tokens)), spare_bytes() // (4 * len(tokens))
    if length > longest + _MOST_PADDING:
        raise CapsjaxError(
            f"--text_length={length} would be mostly padding, as the longest text has {longest:,} "
            f"tokens. Pass --text_length={longest} to cut none."
        )
    if length > most:
        raise CapsjaxError(
            f"{counted(len(tokens), 'text')} of {length:,} tokens take more memory than this "
            f"machine can spare. Pass a --text_length below {most}."
        )


def _doubt_empty(texts: np.ndarray) -> None:
    if empty := [k for k, text in enumerate(texts) if not text]:
        warn(f"{counted(len(empty), 'text is', 'texts are')} empty, as is example {empty[0]}.")


def _normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _is_spaced_letter(character: str) -> bool:
    return character.isalnum() and unicodedata.east_asian_width(character) != "W"
