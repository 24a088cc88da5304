"""The two tokenizers of text: one learnt from the training texts, and a backbone's own."""

import base64
import io
import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

from capsjax.errors import CapsjaxError, import_extra

PADDING, UNKNOWN = 0, 1
_RESERVED = 2
# SentencePiece skips a long text, and before 0.2.3 a word of 65,536 letters aborts the process.
_LONGEST_PASSAGE = 4096


class Published:
    """A backbone's tokenizer, with the methods of SentencePiece's, and its ids moved up by 2."""

    def __init__(self, packed: str) -> None:
        tokenizers, text = (
            import_extra("tokenizers", "Text"),
            zlib.decompress(base64.b64decode(packed)),
        )
        try:
            self._tokenizer, model = (
                tokenizers.Tokenizer.from_buffer(text),
                json.loads(text)["model"],
            )
        except ValueError as error:
            raise CapsjaxError(f"The backbone's tokenizer.json is damaged: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._has_hashes = "continuing_subword_prefix" in model
        self._unknown = model["vocab"][model["unk_token"]] if self._has_hashes else model["unk_id"]

    @staticmethod
    def packed(file: bytes) -> str:
        """A `tokenizer.json`, as a run stores it."""
        return base64.b64encode(zlib.compress(file)).decode()

    def vocab_size(self) -> int:
        """The number of its own tokens."""
        return self._tokenizer.get_vocab_size()

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Without the marks of a text's start and end, which the model adds."""
        found = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return [[UNKNOWN if k == self._unknown else k + _RESERVED for k in x.ids] for x in found]

    def id_to_piece(self, token: int) -> str:
        """A piece that begins a word has ▁ in front."""
        piece = "▁⁇" if token == UNKNOWN else self._tokenizer.id_to_token(token - _RESERVED)
        if self._has_hashes:
            return piece[2:] if piece.startswith("##") else f"▁{piece}"
        return piece

    def decode(self, tokens: list[int]) -> str:
        """The text again."""
        return " ".join("".join(map(self.id_to_piece, tokens)).replace("▁", " ").split())


def learnt(packed: str) -> Any:
    """The tokenizer that `trained` gave."""
    sentencepiece = import_extra("sentencepiece", "Text")
    return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(packed))


def trained(texts: Sequence[str], vocabulary: int) -> str:
    """Byte-pair encoding, which gives the same model on every machine."""
    sentencepiece = import_extra("sentencepiece", "Text")
    if not (letters := {letter for text in texts for letter in text}):
        raise CapsjaxError("Every training text is empty.")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(passage for text in texts for passage in _passages(text)),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(vocabulary, len(letters) + 16),
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=4 * _LONGEST_PASSAGE,  # in bytes
        pad_id=PADDING,
        unk_id=UNKNOWN,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return base64.b64encode(model.getvalue()).decode()


def _passages(text: str) -> list[str]:
    """A normalised text in short parts, which end at spaces where it has any."""
    return re.findall(rf"(?=\S).{{1,{_LONGEST_PASSAGE}}}(?= |$)|\S{{{_LONGEST_PASSAGE}}}", text)
