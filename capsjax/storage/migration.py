"""Reads a `config.json` that names no task or input: one of format 1, or of a bare `train` call."""

from collections.abc import Mapping
from typing import Any


def with_kinds(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of a `config.json`, with the keys `task`, `input` and their facts."""
    return {"task_facts": {}, "input_facts": {}, **_input(stored), **_task(stored), **stored}


def _input(stored: Mapping[str, Any]) -> dict[str, Any]:
    if not stored.get("preprocessing"):
        return {"input": "array"}
    return {"input": "signal" if stored["preprocessing"]["image_shape"][0] == 1 else "image"}


def _task(stored: Mapping[str, Any]) -> dict[str, Any]:
    if "task" in stored:
        return {}
    if "transform" in stored["config"] and "image_shape" in stored:
        return {"task": "autoencoding", "task_facts": {"image_shape": stored["image_shape"]}}
    if str(stored.get("dataset")).startswith("multimnist"):
        return {"task": "overlap", "task_facts": {"labels_per_example": 2}}
    several = stored["config"].get("multi_label")
    facts = {"threshold": 0.5} if several else {"labels_per_example": 1}
    return {"task": "classification", "task_facts": facts}
