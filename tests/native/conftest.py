import os
import pathlib
import shutil

import jax
import pytest

from capsjax import native
from capsjax.native import library

if folder := os.environ.get("CAPSJAX_TEST_KERNELS"):  # a build of `test_builds.py`'s own
    library.FOLDER = pathlib.Path(folder)


@pytest.fixture(autouse=True, scope="package")
def kernels():
    """Where they could have been compiled, their absence is a failure."""
    status = native.status()
    if status.instruction_set is None:
        assert not (status.is_fault and shutil.which("c++")), status.reason
        pytest.skip(status.reason)
    assert jax.default_backend() == "cpu"
