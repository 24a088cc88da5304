"""A model as ONNX or StableHLO, with its weights and its preprocessing inside."""

import base64
import dataclasses
import json
import zlib
from collections.abc import Callable
from importlib import resources
from typing import Any

import jax
import numpy as np

import capsjax
from capsjax.errors import import_extra
from capsjax.inputs import Input, TableInput, TextInput
from capsjax.onnx import to_onnx
from capsjax.routing.implicit import storing_votes
from capsjax.tasks import ClassificationTask, TaskKind

FORMATS, PLATFORMS = ("stablehlo", "onnx"), ("cpu", "cuda", "tpu")
_AXES = {2: "NL", 4: "NHWC", 5: "NDHWC"}
Function = Callable[[jax.Array], dict[str, jax.Array]]


def as_onnx(function: Function, input: Input, task: TaskKind) -> dict[str, bytes]:
    """The files, by their names, for `function` of a batch of stored examples."""
    notes, files = _notes(input, task, None), {}
    if isinstance(input, TextInput):
        tokenizer = base64.b64decode(input.tokenizer)
        notes["tokenizer"] = name = "tokenizer.json" if input.backbone else "tokenizer.model"
        files[name] = _unpadded(zlib.decompress(tokenizer)) if input.backbone else tokenizer
    if task.is_dense:
        files["segment.py"] = (resources.files(__package__) / "segment.py").read_bytes()

    def outputs(examples: jax.Array) -> dict[str, jax.Array]:
        found = function(examples)
        if isinstance(task, ClassificationTask):
            found["probabilities"] = task.calibration.in_jax(found["scores"], task.has_several)
        return found

    with storing_votes(True):
        return {"model.onnx": to_onnx(outputs, input.scale.image_shape, input.dtype, notes)} | files


def as_stablehlo(
    function: Function, input: Input, task: TaskKind, batch_size: int | None, platform: str | None
) -> dict[str, bytes]:
    """The same as a module for JAX or IREE, and its description. See `Run.export`."""
    import_extra("flatbuffers", "Exporting")
    platforms = (platform or "cpu",) if platform or batch_size else PLATFORMS
    shape = (batch_size or jax.export.symbolic_shape("batch")[0], *input.scale.image_shape)
    exported = jax.export.export(jax.jit(function), platforms=platforms)(
        jax.ShapeDtypeStruct(shape, input.dtype)
    )
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    description = _notes(input, task, batch_size) | {
        "outputs": {name: [batch_size, *value.shape[1:]] for name, value in outputs.items()},
        "platforms": platforms,
    }
    return {
        "model.jaxexport": bytes(exported.serialize()),
        "model.stablehlo": exported.mlir_module_serialized,
        "model.json": (json.dumps(description, indent=2) + "\n").encode(),
    }


def _unpadded(tokenizer: bytes) -> bytes:
    """A published tokenizer pads and cuts to a length of its own."""
    return json.dumps(json.loads(tokenizer) | {"padding": None, "truncation": None}).encode()


def _notes(input: Input, task: TaskKind, batch_size: int | None) -> dict[str, Any]:
    shape = [batch_size, *input.scale.image_shape]
    columns = ("input_columns", "categories") if isinstance(input, TableInput) else ()
    return {
        **task.export_notes(),
        **input.export_notes(),
        **{name: task.settings.get(name) for name in columns},
        "input": {"shape": shape, "axes": _AXES[len(shape)], "dtype": np.dtype(input.dtype).name},
        "preprocessing": dataclasses.asdict(input.scale) | {"is_inside_the_model": True},
        "versions": {"capsjax": capsjax.__version__, "jax": jax.__version__},
    }
