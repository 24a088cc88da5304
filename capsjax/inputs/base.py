"""The base of all inputs, and their registry."""

import dataclasses
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from etils import epath
from jax import Array

from capsjax.config import Settings
from capsjax.console import warn
from capsjax.data import Arrays, AugmentationConfig, Examples, Preprocessing, augment, gaps
from capsjax.data.decoding import Decoded, at_own_sizes, checksums_of
from capsjax.data.formats.deep import depth_of
from capsjax.data.labelled import SPLITS, Files, FileType, Labelled
from capsjax.data.offsets import are_stored, as_stored, offsets_of
from capsjax.data.own import OwnDataConfig
from capsjax.data.preprocessing import measured
from capsjax.data.ranges import MANY_IN_A_SPLIT, Extremes, Scale, in_words
from capsjax.errors import CapsjaxError, MissingExtra
from capsjax.registry import Registry, Spec, fact


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputSpec(Spec):
    """An input's `Spec`, and how it is told from the data if the user names none.

    Attributes:
        suits: whether examples that are arrays of this shape are this kind of input.
        claims: whether a file that could be read as an image is better read as this kind.
    """

    suits: Callable[[Sequence[int]], bool] = lambda shape: False
    claims: Callable[[epath.Path], bool] = lambda path: False


INPUTS: Registry[type["Input"]] = Registry("input", InputSpec())
"""The classes that `--input` chooses from. Add one with `@INPUTS.register("name")`."""

_MEASURED_PIECES = 128


@INPUTS.register("array")
@dataclasses.dataclass(frozen=True)
class Input:
    """Examples that are arrays of one shape, `[H, W, C]`, and the base of the other inputs.

    An input of your own is a frozen dataclass that subclasses this or a built-in one. It sets
    `suffixes`, and defines up to three methods: `open` reads a file, `changed` augments, and `draw`
    shows an example. The other methods are what a run does with those. A field with a default
    becomes a flag, and a `fact` field is stored in the run.

    An example is *stored* as it was read, less any `offsets`, *seen* once it is scaled to 0 to 1
    and cropped, and then normalised for the model. The scale is chosen from the training examples,
    and all others are checked against it. A subclass need do nothing for that.

    Attributes:
        noun: what an example is called in messages.
        suffixes: of the files that `open` reads, in lower case, such as `(".wav",)`.
        preprocessing: the shape and the scale. It is None until the input is `fitted`.
        offsets: subtracted from each channel, where float32 would lose its variation.
        faintest: the share of the scale that the faintest training examples span, if it is known.
        keeps_size: whether each example is left at its own size, for a task that cuts it up. The
            shape in `preprocessing` is then that of a piece.
        finds_markers: whether a value such as -9999 in an image is taken to mean no data.
    """

    noun: ClassVar[str] = "array"
    suffixes: ClassVar[tuple[str, ...]] = ()
    preprocessing: Preprocessing | None = dataclasses.field(default=None, kw_only=True)
    offsets: tuple[float, ...] = fact(())
    faintest: float = fact(0.0)
    keeps_size: bool = fact(False)
    finds_markers: bool = fact(True)

    def open(self, path: epath.Path) -> Any:
        """Reads one example. A file that cannot be used raises a `CapsjaxError` that names it."""
        raise CapsjaxError(f"This run takes {self.noun}s, not {path.name}. Pass a NumPy file.")

    @property
    def file_type(self) -> FileType:
        """Tells the readers which files are examples."""
        return FileType(self.noun, lambda path: path.suffix.lower() in self.suffixes, self.open)

    @property
    def accepted_shape(self) -> Any:
        """That of an example as a user gives it. A side of 0 may have any length."""
        *sides, channels = self.scale.image_shape
        return (*(0 if self.keeps_size else side for side in sides), channels)

    @property
    def dtype(self) -> Any:
        """That of the stored examples which an exported model takes."""
        return np.uint8 if self.scale.takes_bytes else np.float32

    def read(self, files: Files, skip: bool) -> Iterator[tuple[int, np.ndarray]]:
        """Each file's index and stored example. With `skip`, a bad file only gets a warning."""
        return self._opened(files, skip, any_size=self.keeps_size)

    def conformed(self, examples: np.ndarray) -> np.ndarray:
        """All the arrays of a file, as stored examples if they can be brought to that form."""
        if self.preprocessing is None:
            return self._filled(examples)
        return as_stored(self._on_the_scale(self._filled(self._shaped(examples)), aloud=True))

    def decode(self, labelled: Labelled, config: OwnDataConfig) -> Decoded:
        """Reads every example. An input that is not yet `fitted` chooses their shape."""
        are_files = isinstance(labelled.inputs, Files)
        if isinstance(labelled.inputs, Files) and self.keeps_size:
            read = self.read(labelled.inputs, config.skip_unreadable)
            stored = ((index, as_stored(self.checked(x[None]))[0]) for index, x in read)
            return at_own_sizes(labelled, stored, config.memory_mb)
        if isinstance(labelled.inputs, Files):
            kept = dict(self.read(labelled.inputs, config.skip_unreadable))
            if not kept:
                raise CapsjaxError(f"None of the {self.noun}s can be read.")
            labelled, examples = labelled.only(np.array(list(kept))), np.stack(list(kept.values()))
            examples = self.checked(examples)
        else:
            examples = self.conformed(labelled.inputs)
        chooses = not (self.preprocessing or examples.dtype == np.uint8)
        offsets = offsets_of(examples[labelled.where("train")]) if chooses else ()
        if offsets or not are_files:
            examples = as_stored(examples, offsets)
        labelled = labelled.read_as(examples)
        if chooses:
            dataclasses.replace(self, offsets=offsets)._check_splits(examples, labelled)
        facts = {"offsets": offsets} if offsets else {}
        return Decoded(labelled, examples.shape[1:], checksums_of(examples), facts)

    def encoded(self, decoded: Decoded, train: np.ndarray) -> Decoded:
        """`decoded` in its stored form, if that depends on the training examples, `train`."""
        return decoded

    def fitted(self, train: Examples, change: AugmentationConfig, source: "Input | None") -> Self:
        """This input with the shape and scale of `train`.

        If training starts from another run, `source` is that run's input. Its layers expect the
        scale that they were trained on.
        """
        if self.keeps_size:
            spread = np.linspace(0, len(train) - 1, min(len(train), _MEASURED_PIECES))
            train = Arrays(train.batch(spread.astype(int)))
        stored = train.arrays["image"] if isinstance(train, Arrays) else None
        extremes = None
        if stored is not None and stored.dtype != np.uint8:
            extremes = Extremes.of(stored)
        usual_range = self._usual_range(extremes) if extremes else None
        own = measured(train, change.crop, change.standardize, usual_range)
        theirs = source and source.preprocessing
        if source and theirs and theirs.image_shape[-1] == own.image_shape[-1]:
            is_other = extremes and (
                source.offsets != self.offsets or source._trained.rules_out(extremes, "float")
            )
            value_range = own if own.takes_bytes or theirs.takes_bytes or is_other else theirs
            own = dataclasses.replace(
                own,
                value_range=value_range.value_range,
                mean=theirs.mean,
                deviation=theirs.deviation,
            )
        faintest = extremes.faintest(own.value_range) if extremes else self.faintest
        return dataclasses.replace(self, preprocessing=own, faintest=faintest)

    def described(self) -> str:
        """The shape and the range of the values of a `fitted` input, for the summary."""
        shape = "×".join(map(str, self.scale.image_shape))
        return f"{self.noun}s of {shape}, {self._values_described()}"

    def shape_settings(self) -> Settings:
        """The flags that give other data this input's shape."""
        if self.keeps_size:
            return {"channels": self.scale.image_shape[-1]}
        *size, channels = self.scale.image_shape
        return {"image_size": tuple(size), "channels": channels}

    @property
    def scale(self) -> Preprocessing:
        """The `preprocessing`, for whatever cannot do without it."""
        if self.preprocessing is None:
            raise CapsjaxError("This run records no input shape, so it takes only arrays.")
        return self.preprocessing

    def __call__(self, stored: Array) -> Array:
        """The model's input, in evaluation and prediction."""
        return self.scale.normalized(self.seen(stored)) if self.preprocessing else stored

    def seen(self, stored: Array) -> Array:
        """What a decoder is to draw, in evaluation."""
        return self.scale.centre(self.scale.scaled(stored))

    def augmented(self, config: AugmentationConfig, keys: Array, stored: Array) -> Array:
        """What a decoder is to draw in training: each example, changed at random with its key."""
        if not config.changes():
            return self.seen(stored)
        return self.changed(config, keys, self.scale.scaled(stored))

    def changed(self, config: AugmentationConfig, keys: Array, scaled: Array) -> Array:
        """The augmentation itself. Arrays of any channels move alike under the same `keys`."""
        return augment(config, keys, scaled)

    def checked(self, examples: np.ndarray) -> np.ndarray:
        """A batch of a user's arrays or of stored examples, if it has the run's shape and scale."""
        if self.preprocessing is None:
            return self._filled(examples)
        examples = self._filled(self._shaped(examples))
        if not len(examples) or (self.offsets and are_stored(examples, self.offsets)):
            return examples
        return self._on_the_scale(examples, aloud=False)

    def export_notes(self) -> dict[str, Any]:
        """What a user of the exported model must know to make its input from a file."""
        if not self.offsets:
            return {}
        advice = "Subtract `offsets`, one for each channel, before you convert to float32."
        return {"arrays": advice, "offsets": self.offsets}

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        """The width of an example's picture over its height."""
        return shape[1] / shape[0]

    @classmethod
    def draw(cls, axes: Any, seen: np.ndarray) -> None:
        """Draws one example on Matplotlib axes."""
        axes.imshow(seen.mean(-1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")

    @classmethod
    def as_file(cls, seen: np.ndarray) -> tuple[str, bytes]:
        """The suffix and the contents of a file that holds a decoder's drawing."""
        buffer = io.BytesIO()
        np.save(buffer, seen)
        return ".npy", buffer.getvalue()

    def _opened(self, files: Files, skip: bool, any_size: bool) -> Iterator[tuple[int, np.ndarray]]:
        """Every example must have the first one's shape, or with `any_size` its channels."""
        shape, compared = self.preprocessing and self.scale.image_shape, -1 if any_size else 0
        for index, item in enumerate(files.items):
            try:
                example = np.asarray(files.open(item))
                shape = shape or example.shape
                if (example.ndim, example.shape[compared:]) != (len(shape), shape[compared:]):
                    raise CapsjaxError(
                        f"{item} has the shape {example.shape}, which does not go with {shape}."
                    )
            except CapsjaxError as error:
                if not skip or isinstance(error, MissingExtra):
                    raise
                warn(str(error))
            else:
                yield index, example

    @property
    def _trained(self) -> Scale:
        return Scale(self.scale.value_range, self.faintest, self._valued(self.scale.value_range))

    def _usual_range(self, extremes: Extremes) -> tuple[float, float]:
        """A spike may be the very thing to learn, so only a freak example is clipped."""
        return extremes.usual_range(slack=100, specks=False)

    def _valued(self, value_range: Sequence[float]) -> str:
        """A range of stored values, in the user's terms."""
        if len(set(self.offsets)) > 1:
            offsets = ", ".join(f"{x:.15g}" for x in self.offsets)
            return f"valued {in_words(value_range)} once ({offsets}) is subtracted"
        return f"valued {in_words([x + sum(self.offsets[:1]) for x in value_range])}"

    def _values_described(self) -> str:
        clipped = ", with outliers beyond that clipped" if self.scale.clips else ""
        return self._valued(self.scale.value_range) + clipped

    def _filled(self, examples: np.ndarray) -> np.ndarray:
        """Signals, which have one row, and volumes stay as they are."""
        are_images = examples.ndim == 4 and examples.shape[1] > 1 and examples.dtype.kind in "iuf"
        return gaps.filled(examples, self.finds_markers) if are_images else examples

    def _shaped(self, examples: np.ndarray) -> np.ndarray:
        shape = self.accepted_shape
        if not shape[0]:  # any size will do
            examples = examples[..., None] if examples.ndim == len(shape) else examples
            if examples.ndim == len(shape) + 1 and examples.shape[-1] == shape[-1]:
                return examples
        if [n for n in examples.shape[1:] if n > 1] == [n for n in shape if n > 1]:
            examples = examples.reshape(len(examples), *shape)  # axes of 1 may be left out
        if examples.shape[1:] != shape:
            sizes = ", ".join(str(side or "any") for side in shape)
            raise CapsjaxError(
                f"This run takes {self.noun}s [N, {sizes}], but got {examples.shape}."
            )
        return examples

    def _on_the_scale(self, examples: np.ndarray, aloud: bool) -> np.ndarray:
        """A user's arrays less the offsets. Those on another scale are refused."""
        if examples.dtype == np.uint8 and self.scale.takes_bytes and not self.offsets:
            return examples
        depth = depth_of(examples.dtype)
        valued = in_words((float(examples.min()), float(examples.max())))
        words = f"these are {depth}, valued {valued}"
        if self.offsets:
            if examples.dtype == np.float32 and np.ptp(examples) < self._float32_step * 16:
                raise CapsjaxError(
                    f"The training data are {self._trained.words}, and float32 is too coarse for "
                    "such values. Pass them as float64, without converting them on the way."
                )
            examples, depth = as_stored(examples, self.offsets), "shifted"
        self._trained.check(Extremes.of(examples), words, depth, aloud=aloud)
        return examples

    @property
    def _float32_step(self) -> float:
        return float(np.spacing(np.float32(max(map(abs, self.offsets)))))

    def _check_splits(self, stored: np.ndarray, labelled: Labelled) -> None:
        """Refuses a validation or test split that is not on the scale of the training split."""
        train, *others = (labelled.where(split) for split in SPLITS)
        if len(train) in (0, len(stored)):
            return
        extremes = Extremes.of(stored[train])
        low, high = value_range = self._usual_range(extremes)
        trained = Scale(value_range, extremes.faintest(value_range), self._valued(value_range))
        for split, places in zip(SPLITS[1:], others, strict=True):
            if len(places) and low < high:
                given = Extremes.of(stored[places])
                words = f"the {split} data are {self._valued(given.whole_range)}"
                trained.check(given, words, depth_of(stored.dtype), MANY_IN_A_SPLIT)


def input_for(shape: Sequence[int]) -> str:
    """The name of the input that `suits` stored examples of this shape.

    >>> input_for((28, 28, 1)), input_for((1, 500, 3))
    ('image', 'signal')
    """
    return next((x for x in reversed(INPUTS.names()) if INPUTS.spec(x).suits(shape)), "array")
