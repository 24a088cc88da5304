"""What `fit` chooses from the data. Each rule gives some settings, and its reason in words."""

import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from capsjax.config import Settings
from capsjax.console import warn
from capsjax.data import labels_of
from capsjax.data.examples import count_of
from capsjax.errors import CapsjaxError
from capsjax.inputs import ImageInput, SignalInput, TextInput
from capsjax.models import MODELS, sizing
from capsjax.models.backbones import BACKBONES, NONE, TOKENIZER, WEIGHTS, from_the_hub
from capsjax.recipe import MUON, Recipe
from capsjax.stages.mirroring import may_mirror
from capsjax.stages.request import Request
from capsjax.tasks import ClassificationTask, RegressionTask
from capsjax.tasks.preparing import OwnData
from capsjax.training import parallel

_SMALLEST_FOR_BACKBONE = {3: 32, 1: 64}  # by the number of channels
_SMALLEST_FOR_DEEP = 16
_FEW = 2000  # with fewer examples, validation would only pick a lucky checkpoint
_SMALL_DEEP: Settings = {"width": 24, "batch_size": 64}
_LARGE_DEEP: Settings = {
    "width": 64,
    "stage_strides": (2, 2, 2),
    "batch_size": 256,
    "learning_rate": 0.012,
}
_MOST_TOKENISED = 300_000  # whose tokens take 4 GB
_CORE_SECONDS_AN_IMAGE, _CORE_SECONDS_A_TEXT, _ACCELERATORS_CORES = 0.11, 0.015, 50
_COMMON_IN_ENGLISH = {
    *("the", "of", "and", "to", "a", "in", "is", "it", "you", "that", "was", "for", "on", "are"),
    *("with", "i", "my", "be", "have", "this", "not", "what", "how", "can", "do", "why", "at"),
}


class Choice(NamedTuple):
    """Settings, and why. A reason goes unsaid if the user has given all of them."""

    settings: Settings
    reason: str = ""


def start_for_text(request: Request[Recipe], texts: Sequence[str]) -> Choice:
    """The backbone for these training texts, if any. It must be known before they are cut up."""
    words = re.findall(r"\w+", " ".join(text[:1000] for text in texts[:2000]))
    is_english = sum(word in _COMMON_IN_ENGLISH for word in words) > len(words) / 5
    name, language = ("minilm", "English") if is_english else ("multilingual", "not plain English")
    choice = Choice({"backbone": name, "model": "minilm"}, f"the text is {language}")
    if request.config.weights:
        return Choice({"backbone": request.settled.get("backbone", name)}, choice.reason)
    if "model" in request.settled:
        return Choice({})
    obstacle = _obstacle(request, name, len(texts), _CORE_SECONDS_A_TEXT)
    return Choice({"model": "text"}, f"from scratch, as {obstacle}") if obstacle else choice


def start_for_arrays(request: Request[Recipe], data: OwnData) -> Choice:
    """A backbone for photographs and the like, or else the best network to train from scratch."""
    is_open = "model" not in request.settled and request.config.network.model == "capsnet"
    if not (is_open and isinstance(data.input, ImageInput | SignalInput) and _is_built_in(data)):
        return Choice({})
    *sides, channels = data.input.scale.input_shape
    if isinstance(data.input, SignalInput):
        return Choice({"model": _from_scratch(request, data, sides[1:])})
    if min(sides) < _SMALLEST_FOR_BACKBONE.get(channels, math.inf):
        obstacle = "backbones know larger images, or other channels"
    else:
        for side in (224, 112):
            cost = _CORE_SECONDS_AN_IMAGE * (side / 224) ** 2
            if not (obstacle := _obstacle(request, "dinov2", _learnt_from(data), cost)):
                settings = {"model": "dinov2"} | ({"backbone_side": side} if side < 224 else {})
                return Choice(settings, "the images are large enough for a pretrained backbone")
    return Choice({"model": _from_scratch(request, data, sides)}, f"from scratch, as {obstacle}")


def for_the_model(request: Request[Recipe], data: OwnData) -> Iterator[Choice]:
    """Size, length and augmentation, once the model is known. A later choice wins."""
    config, train, kind = request.config, data.dataset.train, data.kind
    model, shape = config.network.model, data.input.scale.input_shape
    epoch = math.ceil(len(train) / config.training.batch_size)
    sized = dict(
        MODELS.spec(model).fit(shape, kind.capsules, {**kind.data_settings(), **request.settled})
    )
    sized["steps"] = max(sized.pop("epochs", 10) * epoch, sized.get("steps", 400))
    sized["checkpoint_every"] = min(max(epoch, sized.get("checkpoint_every", 50)), 2000)
    yield Choice({**sized, **kind.data_settings(), **data.input.shape_settings()})
    if config.weights and config.weights.is_outside:
        yield from _for_a_head(data, sized["steps"])
    elif model in ("deep", "deep_cnn") and isinstance(data.input, ImageInput):
        yield from _for_deep(request, data)
    elif model in ("deep", "deep_cnn") and isinstance(data.input, SignalInput):
        yield from _for_a_signal(request, data)
    elif model in ("caps_unet", "unet"):
        steps = min(max(25 * count_of(train), 1500), 10_000)
        yield Choice(MUON | {"weight_decay": 0.05, "steps": steps, "checkpoint_every": steps // 5})
    if type(kind) is ClassificationTask and (labels := labels_of(train)).ndim == 1:
        counts = np.bincount(labels)
        if counts.max() > 4 * counts.min():
            fair = {"class_weights": "softened", "select_by": "balanced_accuracy"}
            yield Choice(fair, "some classes are rare, so they weigh more")


def _for_a_head(data: OwnData, steps: int) -> Iterator[Choice]:
    yield Choice({"label_smoothing": 0.1})
    if len(data.dataset.train) < _FEW:
        yield Choice({"checkpoint_every": steps})
    else:
        larger = {"token_layer": 384, "learning_rate": 4e-3, "steps": max(steps, 2000)}
        yield Choice(larger, "there are examples enough for a layer before the votes")
    many = 50_000 if isinstance(data.input, TextInput) else 5000
    if _learnt_from(data) + len(data.dataset.test) > many:
        yield Choice({"dtype": "bfloat16"}, "so many examples pass the backbone in bfloat16")


def _for_deep(request: Request[Recipe], data: OwnData) -> Iterator[Choice]:
    examples, shape = len(data.dataset.train), data.input.scale.input_shape
    is_large = examples >= 10_000 and (request.config.budget.minutes or math.inf) >= 10
    size = _LARGE_DEEP if is_large else _SMALL_DEEP
    recipe = _scheduled(request, size, examples, epochs=60 if is_large else 30, fewest_steps=2000)
    yield Choice(recipe, "the size and the length follow the number of examples")
    if type(data.kind) is ClassificationTask:  # other targets may move with the image
        yield Choice({"shift": min(shape[:2]) // 8, "erase": min(shape[:2]) // 4})
        yield Choice({"reconstruction": math.prod(shape) <= 32 * 32})
        if (mirrors := request.settled.get("flip")) is None:
            mirrors, reason = parallel.from_leader(lambda: may_mirror(data.dataset))
            yield Choice({"flip": mirrors}, reason)
        if mirrors:
            yield Choice({"flip_at_test": True})


def _for_a_signal(request: Request[Recipe], data: OwnData) -> Iterator[Choice]:
    # A stem loses fine detail, so this one leaves 16 times the length that it leaves a `capsnet`.
    stem = sizing.stem_only(data.input.scale.input_shape, 0, {})["stem"][:-4]
    size = {"stem": stem, "stage_strides": (2, 2, 2), "batch_size": 32}
    examples = len(data.dataset.train)
    recipe = _scheduled(request, size, examples, epochs=30, fewest_steps=600)
    yield Choice(recipe)
    if examples < _FEW:
        yield Choice({"checkpoint_every": recipe["steps"]})
        if type(data.kind) is ClassificationTask:
            yield Choice({"resized_crop": 0.85}, "the signals are few, so they are stretched")


def _scheduled(
    request: Request[Recipe], size: Settings, examples: int, epochs: int, fewest_steps: int
) -> Settings:
    epoch = math.ceil(examples / request.settled.get("batch_size", size["batch_size"]))
    steps = min(max(epochs * epoch, fewest_steps), 60_000)
    return {**MUON, **size, "steps": steps, "checkpoint_every": min(steps // 5, 2000)}


def _from_scratch(request: Request[Recipe], data: OwnData, sides: Sequence[int]) -> str:
    suits_deep = isinstance(data.kind, ClassificationTask) and min(sides) >= _SMALLEST_FOR_DEEP
    return "deep" if suits_deep and not _ignored_by(request, "deep") else "capsnet"


def _is_built_in(data: OwnData) -> bool:
    return type(data.kind) in (ClassificationTask, RegressionTask)


def _learnt_from(data: OwnData) -> int:
    return len(data.dataset.train) + len(data.dataset.validation or ())


def _obstacle(request: Request[Recipe], backbone: str, examples: int, core_seconds: float) -> str:
    """Why this backbone cannot be the default, if it cannot."""
    if request.settled.get("backbone") == NONE:
        return f"--backbone={NONE} asks"
    if flags := _ignored_by(request, BACKBONES[backbone].model):
        return f"--{flags[0]} has no effect with a frozen backbone"
    if examples > _MOST_TOKENISED:
        return f"a backbone's tokens of over {_MOST_TOKENISED:,} examples would fill the memory"
    return parallel.from_leader(
        lambda: _on_this_machine(request, backbone, examples * core_seconds)
    )


def _on_this_machine(request: Request[Recipe], backbone: str, core_seconds: float) -> str:
    # A cluster's job may use only a few of its machine's cores.
    own = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    cores = own if jax.default_backend() == "cpu" else _ACCELERATORS_CORES
    if core_seconds / cores > 0.6 * 60 * (request.config.budget.minutes or math.inf):
        return "a backbone would take too long for --minutes"
    offline = request.config.data.is_offline
    try:
        for file in (WEIGHTS, TOKENIZER) if BACKBONES[backbone].marks else (WEIGHTS,):
            from_the_hub(backbone, file, offline)
    except CapsjaxError as error:
        if not offline:
            warn(f"This run trains from scratch, which is usually far worse.\n{error}")
        cause = str(error).partition("\n")[0].rstrip(".")
        return cause[:1].lower() + cause[1:]
    return ""


def _ignored_by(request: Request[Recipe], model: str) -> list[str]:
    """The user's flags that would have no effect with this model."""
    ignored = request.supplying({"model": model}).config.ignored()
    return sorted(ignored.keys() & request.given.keys() - request.config.ignored().keys())
