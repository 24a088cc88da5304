"""A model as StableHLO, with its weights and preprocessing inside, for use without capsjax."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

import capsjax
from capsjax.errors import import_extra
from capsjax.inputs import Input
from capsjax.storage.outputs import Outputs

PLATFORMS = ("cpu", "cuda", "tpu")
_AXES = {2: "NL", 4: "NHWC", 5: "NDHWC"}


def write_export(
    folder: epath.Path,
    guard: Outputs,
    function: Callable[[jax.Array], dict[str, jax.Array]],
    input: Input,
    notes: Mapping[str, Any],
    batch_size: int | None = None,
    platform: str | None = None,
) -> None:
    """Writes `function` of a batch of stored examples, and describes it. See `Run.export`."""
    import_extra("flatbuffers", "Exporting")
    paths = [folder / f"model.{suffix}" for suffix in ("json", "jaxexport", "stablehlo")]
    for path in paths:
        guard.check(path)
    preprocessing, dtype = input.scale, input.dtype
    platforms = (platform or "cpu",) if platform or batch_size else PLATFORMS
    shape = (batch_size or jax.export.symbolic_shape("batch")[0], *preprocessing.image_shape)
    exported = jax.export.export(jax.jit(function), platforms=platforms)(
        jax.ShapeDtypeStruct(shape, dtype)
    )
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    description = {
        **notes,
        "input": {
            "shape": [batch_size, *shape[1:]],
            "axes": _AXES[len(shape)],
            "dtype": np.dtype(dtype).name,
        },
        "outputs": {name: [batch_size, *value.shape[1:]] for name, value in outputs.items()},
        "platforms": platforms,
        "preprocessing": dataclasses.asdict(preprocessing) | {"is_inside_the_model": True},
        "versions": {"capsjax": capsjax.__version__, "jax": jax.__version__},
    }
    text = json.dumps(description, indent=2) + "\n"
    contents = (text.encode(), bytes(exported.serialize()), exported.mlir_module_serialized)
    guard.write(dict(zip(paths, contents, strict=True)))
