"""An export at a fixed batch runs in IREE, without JAX."""

import json
import subprocess
import sys

import numpy as np
import pytest

from capsjax.data import DataConfig, load_dataset
from capsjax.inference import load_pretrained
from tests.helpers import assert_close, everything
from tests.tasks.commands import succeed

SERVER = """
import sys
sys.modules["jax"] = sys.modules["jaxlib"] = sys.modules["capsjax"] = None
import numpy as np
from iree import compiler, runtime

flags = ["--iree-llvmcpu-target-cpu=generic"]
options = {"target_backends": ["llvm-cpu"], "extra_args": flags}
built = compiler.compile_file("export/model.stablehlo", **options)
module = runtime.load_vm_flatbuffer(built, driver="local-task")
np.savez("outputs", *(x.to_host() for x in module.main(np.load("inputs.npy"))))
"""


@pytest.mark.slow
def test_iree_gives_the_same_answers(command, tmp_path):
    images = everything(load_dataset(DataConfig(dataset="mnist_sample", eval_examples=4)).test)[
        "image"
    ]
    np.save("inputs", images)
    succeed(command, "export", "--pretrained=mnist", "--batch_size=4")
    described = json.loads((tmp_path / "export/model.json").read_text())
    assert (described["input"]["shape"], described["platforms"]) == ([4, 28, 28, 1], ["cpu"])
    subprocess.run([sys.executable, "-c", SERVER], check=True)
    served = dict(zip(described["outputs"], np.load("outputs.npz").values(), strict=True))
    expected = load_pretrained().predictions(images)
    assert_close(served, {name: expected[name] for name in ("poses", "scores")}, 1e-4)
