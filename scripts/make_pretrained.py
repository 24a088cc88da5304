"""Packs a finished run as one of the models that ship in the package.

python -m scripts.make_pretrained RUN capsjax/inference/weights/NAME
"""

import sys

import numpy as np
from flax import traverse_util

from capsjax.inference import load
from capsjax.storage.directory import FAMILIARITY, RunDirectory
from capsjax.storage.files import as_path, write_json


def main(workdir: str, output: str) -> None:
    arrays = traverse_util.flatten_dict(dict(load(workdir).variables), sep="/")
    np.savez_compressed(f"{output}.npz", **{k: x.astype(np.float16) for k, x in arrays.items()})
    (as_path(workdir) / FAMILIARITY).copy(f"{output}.{FAMILIARITY}", overwrite=True)
    stored = RunDirectory(workdir).require_config()
    names = (
        "class_names",
        "preprocessing",
        "task",
        "task_facts",
        "input",
        "input_facts",
        "versions",
    )
    kept = {name: stored[name] for name in names}
    settings = stored["config"] | {"data_dir": None}  # a path means nothing on another machine
    write_json(as_path(f"{output}.json"), kept | {"config": settings})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
