import os
import pathlib
import shlex
import shutil

import jax
import pytest

from capsjax import native
from capsjax.native import library
from tests.native import emulated

if folder := os.environ.get("CAPSJAX_TEST_KERNELS"):  # a build of `test_builds.py`'s own
    library.FOLDER = pathlib.Path(folder)
if command := os.environ.get("CAPSJAX_TEST_EMULATED"):
    jax.ffi.ffi_call = emulated.in_place_of_ffi_call(shlex.split(command))


@pytest.fixture(autouse=True, scope="package")
def kernels():
    """Where they could have been compiled, their absence is a failure."""
    status = native.status()
    if status.instruction_set is None:
        assert not (status.is_fault and shutil.which("c++")), status.reason
        pytest.skip(status.reason)
    assert jax.default_backend() == "cpu"
