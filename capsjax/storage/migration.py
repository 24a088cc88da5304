"""Brings the `config.json` of an earlier format up to date as it is read. The file is left alone.

A setting that a format lacked gets the value under which the run behaves as it did. These values
are written out, as the defaults are free to change.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from etils import epath

from capsjax.storage.files import is_remote

Stored = dict[str, Any]

# Each is added to a run that has the setting before the colon, with the value after it if any.
_NEW_IN_FORMAT_2: dict[str, dict[str, Any]] = {
    "steps": {"clip_norm": 0.0, "ema_decay": 0.0, "muon": False},
    "shift": {"resized_crop": 1.0, "elastic": 0.0, "elastic_sigma": 4.0, "mixup": 0.0},
    "model:capsnet": {"routing_gain": 0.5},
    "routing:dynamic": {"routing_temperature": 1.0},
    "routing:em": {"assignment_temperature": 16.0, "variance_floor": 0.01},
    "split_seed": {
        **dict.fromkeys(("encoding", "folders", "select_by", "folds", "fold")),
        **dict.fromkeys(("split_column", "text_column", "group_column")),
        "ignore_labels": [],
        "seeds": 1,
        "baseline": False,
    },
}
_NEW_IN_FORMAT_3: dict[str, dict[str, Any]] = {
    "split_seed": {
        "missing_labels": [],
        "exact_labels": True,
        "folders_only": True,
        **dict.fromkeys(("masks", "missing_masks", "mask_classes", "run_order", "modalities")),
        "input_columns": ["all"],
        "categories": None,
        "decimal": None,
        "tidy_tables": False,
        "resize": "stretch",
        "plain_tiff": True,
    },
    "class_loss": {"label_smoothing": 0.0, "minutes": None},
    "backbone": {"backbone_preprocessing": "data"},
    "stage_strides": {"flip_at_test": False},
    "task:segmentation": {"mask_values": [], "mask_names": [], "mask_frame": "shown"},
    "input:volume": {"geometry": "ignored", "spacing": [], "series": None},
}
_PATHS = ("data_dir", "labels", "init_from", "affnist_dir", "backbone_weights")


def migrated(stored: Mapping[str, Any], directory: epath.Path) -> Stored:
    """The contents of the `config.json` in `directory`, in today's format."""
    current = dict(stored)
    for step in (_to_format_2, _to_format_3)[stored["format_version"] - 1 :]:
        current = step(current, directory)
    return current


def _to_format_2(stored: Stored, directory: epath.Path) -> Stored:
    config, kinds = stored["config"], dict[str, Any]()
    if "transform" in config and "image_shape" in stored:
        kinds = {"task": "autoencoding", "task_facts": {"image_shape": stored["image_shape"]}}
    elif str(stored.get("dataset")).startswith("multimnist"):
        kinds = {"task": "overlap", "task_facts": {"labels_per_example": 2}}
    elif "class_names" in stored:
        facts = {"threshold": 0.5} if config.get("multi_label") else {"labels_per_example": 1}
        kinds = {"task": "classification", "task_facts": facts}
    if preprocessing := stored.get("preprocessing"):
        kinds["input"] = "signal" if preprocessing["image_shape"][0] == 1 else "image"
    if "split_seed" in config:
        config = {"task": kinds["task"], "input": kinds["input"], **config}
    config = _completed(config, _NEW_IN_FORMAT_2)
    return {**kinds, **stored, "config": config, "began_in_format": 1}


def _to_format_3(stored: Stored, directory: epath.Path) -> Stored:
    config = _completed(stored["config"], _NEW_IN_FORMAT_3)
    config.pop("keep_sharp", None)
    config |= {"ensemble": 1} if stored["experiment"] == "mnist" else {}
    config |= {x: _absolute(config[x], directory, config) for x in _PATHS if config.get(x)}
    if "group_column" in config:  # unset, it now means "tell from the data"
        config["group_column"] = config["group_column"] or "none"
    typed = _flags_in(stored.get("command"), config)
    chosen = _flags_in(stored.get("summary", {}).get("Chosen"), config)
    if stored.get("task") == "segmentation":
        facts = {"void": [], "is_blurred": False, "class_weights": None, **stored["task_facts"]}
        stored = stored | {"task_facts": {"plain_masks": True, **facts}}
    if "input" in stored:
        stored = stored | {"input_facts": {"finds_markers": False, **stored.get("input_facts", {})}}
    if stored.get("input") == "image" and "resize" not in config:
        stored = stored | {"input_facts": {"resize": "stretch", **stored.get("input_facts", {})}}
    if stored["experiment"] == "cifar10" and "runs" in stored:
        stored = stored | {"ensemble": stored["runs"]}
    # The trace of a task changes with the release, so an old checksum of it tells nothing.
    dropped = ("identity", "began_in_format", "task_fingerprint")
    return {
        **{name: x for name, x in stored.items() if name not in dropped},
        "config": config,
        "typed": {name: config.get(name) for name in typed if name not in ("preset", "workdir")},
        "chosen": [name for name in (*chosen, "task", "input") if name in config],
        "migrated_from": stored.get("began_in_format", 2),
    }


def _completed(config: Stored, additions: Mapping[str, Mapping[str, Any]]) -> Stored:
    has = {*config, *(f"{name}:{value}" for name, value in config.items())}
    return {k: x for sign, new in additions.items() if sign in has for k, x in new.items()} | config


def _flags_in(line: str | None, config: Stored) -> list[str]:
    names = re.findall(r"(?<!\S)'?--?([a-z]\w*)", line or "")
    return [name if name in config else name.removeprefix("no") for name in names]


def _absolute(path: str, directory: epath.Path, config: Stored) -> str:
    """The path was stored as it was typed, most likely in a folder above the run, or here."""
    if is_remote(path):
        return path
    has_a_name = os.path.basename(os.path.normpath(path)) not in (".", "..")
    above = map(str, directory.parents) if has_a_name and not is_remote(directory) else ()
    starts = [*above, os.getcwd()]
    starts += [os.path.join(x, config["data_dir"]) for x in starts if config.get("data_dir")]
    places = [os.path.abspath(os.path.join(x, os.path.expanduser(path))) for x in starts]
    return next(filter(os.path.exists, places), os.path.abspath(path))
