"""Each instruction set, any number of threads, the sanitizers, and life without the kernels."""

import pathlib
import re
import shutil
import subprocess
import sys

import jaxlib
import pytest

from capsjax import native
from capsjax.native import build, library
from tests import processes

PROPERTIES = ("pytest", "-q", "-p", "no:cacheprovider", "tests/native/test_kernels.py")


@pytest.fixture(autouse=True)
def own_process(monkeypatch):
    monkeypatch.delenv("CAPSJAX_NATIVE", raising=False)


def assert_kernels_pass():
    outcome = processes.finish(processes.start(*PROPERTIES), 900)
    assert outcome.status == 0 and "skipped" not in outcome.out, outcome.out + outcome.err


@pytest.mark.parametrize("name", build.INSTRUCTION_SETS)
@pytest.mark.slow
def test_each_other_instruction_set(name, monkeypatch):
    if name == native.status().instruction_set or name not in library.instruction_sets():
        pytest.skip("it is the one in use, or this processor lacks it")
    monkeypatch.setenv("CAPSJAX_NATIVE", name)
    assert_kernels_pass()


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="it needs GCC's")
@pytest.mark.slow
def test_under_the_sanitizers(tmp_path, monkeypatch):
    """With 16 lanes on any processor, so that this also tries the layouts of AVX-512."""
    monkeypatch.setenv("CXX", "g++")
    flags = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    build.build(tmp_path, {"portable": ["-DCAPSJAX_LANES=16"]}, flags)
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    monkeypatch.setenv("LD_PRELOAD", " ".join(runtimes))
    # Recording the stack of every allocation would slow all of Python and XLA.
    options = "detect_leaks=0:alloc_dealloc_mismatch=0:malloc_context_size=0"
    monkeypatch.setenv("ASAN_OPTIONS", options)
    monkeypatch.setenv("CAPSJAX_TEST_KERNELS", str(tmp_path))
    monkeypatch.setenv("CAPSJAX_NATIVE", "portable")
    assert_kernels_pass()


@pytest.mark.slow
def test_on_an_emulated_arm_processor(tmp_path, monkeypatch):
    compiler, emulator = "aarch64-linux-gnu-g++", "qemu-aarch64"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"it needs {compiler} and {emulator}")
    monkeypatch.setenv("CXX", compiler)
    (built,) = build.build(tmp_path, {"portable": []}, ["-Werror", "-fvisibility=default"])
    server, source = tmp_path / "server", pathlib.Path(__file__).with_name("emulated.cc")
    subprocess.run([compiler, "-O2", f"-I{build.SOURCES}", source, built, "-o", server], check=True)
    monkeypatch.setenv("CAPSJAX_TEST_EMULATED", f"{emulator} -L /usr/aarch64-linux-gnu {server}")
    assert_kernels_pass()


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    outputs = []
    for threads in (1, 2, 7):
        monkeypatch.setenv("PJRT_NPROC", str(threads))
        pool, digest = processes.succeed("tests.native.digest", forked=True).out.split()
        assert int(pool) == threads
        outputs.append(digest)
    assert len(set(outputs)) == 1


def test_long_loops_end_under_pmap_and_from_two_threads(monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", "2")
    outcome = processes.finish(processes.start("tests.native.crowded", devices=2, forked=True), 90)
    assert outcome.status == 0, outcome.err


def without_kernels(folder, *arguments):
    plugin = folder / "elsewhere.py"
    lines = ["import pathlib", "from capsjax.native import library"]
    plugin.write_text("\n".join([*lines, f"library.FOLDER = pathlib.Path({str(folder)!r})"]))
    return processes.succeed(
        "capsjax", *arguments, f"--plugins={plugin},tests/commands/brief_doctor.py", forked=True
    )


def test_without_a_compiler_commands_say_so_and_work(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(build.BuildError, match="'no-such-compiler' cannot be run"):
        build.build(tmp_path)
    # A library of other sources must not be loaded either.
    shutil.copy(build.library_path(build.PACKAGE, "portable"), tmp_path / "kernels-portable-0.so")
    outcome = without_kernels(tmp_path, "doctor", f"--workdir={tmp_path}")
    (line,) = outcome.err.splitlines()
    assert "native kernels" in line and "python -m capsjax.native.build" in line
    assert re.search("Kernels +none. They have not been compiled", outcome.out)


@pytest.mark.slow
def test_a_jaxlib_that_refuses_the_kernels_is_survived(tmp_path):
    headers = shutil.copytree(
        pathlib.Path(jaxlib.__file__).parent / "include/xla/ffi", tmp_path / "include/xla/ffi"
    )
    path = headers / "api/c_api.h"
    path.write_text(re.sub(r"(define XLA_FFI_API_MINOR) \d+", r"\1 999", path.read_text()))
    build.build(tmp_path, {"portable": []}, ["-O0", f"-isystem{tmp_path}/include"])
    for name in build.INSTRUCTION_SETS.keys() - {"portable"}:
        shutil.copy(build.library_path(tmp_path, "portable"), build.library_path(tmp_path, name))
    picture = processes.ROOT / "docs/figures/network.png"
    outcome = without_kernels(tmp_path, "predict", "--pretrained=mnist", picture)
    (line,) = outcome.err.splitlines()
    assert "They cannot be loaded" in line and "0.999" in line
    assert "network.png" in outcome.out


def test_they_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("CAPSJAX_NATIVE", "0")
    assert library.status.__wrapped__() == (None, "CAPSJAX_NATIVE=0 turns them off.", False)
    monkeypatch.setenv("CAPSJAX_NATIVE", "sse")
    with pytest.raises(ValueError, match="must be 0, 1, portable, avx2, avx512, not sse"):
        library.status.__wrapped__()
