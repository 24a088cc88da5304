"""The words that a classifier of text draws on for each class."""

import collections
from typing import Any

import numpy as np

from capsjax.data import Examples, labels_of
from capsjax.inference import Run
from capsjax.inputs import TextInput
from capsjax.inputs.vocabularies import UNKNOWN

_TEXTS_OF_A_CLASS, _MOST_TEXTS, _MOST_CLASSES, _MOST_WORDS_OF_A_TEXT, _SHOWN = 8, 240, 100, 40, 6


def apply_to(run: Run) -> bool:
    """Whether the run classifies text."""
    return isinstance(run.input, TextInput) and run.task.labels_are_classes


def words_of_each_class(run: Run, examples: Examples) -> list[dict[str, Any]]:
    """For a few of each class's texts, the words whose hiding lowers its score most."""
    input, labels, rows = run.input, labels_of(examples), []
    assert isinstance(input, TextInput)
    names = run.class_names[: min(_MOST_CLASSES, run.task.capsules)]
    for label, name in enumerate(names):
        members = np.flatnonzero(labels[:, label] > 0 if labels.ndim > 1 else labels == label)
        texts = examples.batch(members[: min(_TEXTS_OF_A_CLASS, _MOST_TEXTS // len(names))])[
            "image"
        ]
        losses: dict[str, float] = collections.defaultdict(float)
        for tokens in texts:
            words = input.words(tokens)[:_MOST_WORDS_OF_A_TEXT]
            hidden = np.tile(tokens, (len(words) + 1, 1))
            for row, (_, places) in zip(hidden, words, strict=False):
                row[places] = UNKNOWN
            *without, whole = run.predictions(hidden)["scores"][:, label]
            for (word, _), score in zip(words, without, strict=True):
                losses[word] += whole - score
        if best := sorted((x for x in losses if losses[x] > 0), key=losses.__getitem__)[::-1]:
            rows.append({"class": name, "words": ", ".join(best[:_SHOWN])})
    return rows
