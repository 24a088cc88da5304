import ast
import pathlib
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[1]
# A part may import only from the rows below its own.
LEVELS = [
    {"__main__"},
    {"cli"},
    {"doctor"},
    {"studies", "sklearn"},
    {"fitting"},
    {"comparing"},
    {"stages"},
    {"recipe"},
    {"analysis"},
    {"inference"},
    {"tasks"},
    {"training", "inputs"},
    {"models", "data"},
    {"layers", "storage", "testing"},
    {"routing", "convolution", "losses", "poses", "registry"},
    {"parts"},
    {"activations", "frames"},
    {"console", "native", "onnx"},
    {"keywords"},
    {"config"},
    {"precision", "errors", "tables", "allocator", "varying", "order", "interrupts"},
]
DEPTH = {part: depth for depth, parts in enumerate(LEVELS) for part in parts}
SOURCES = sorted(set(ROOT.glob("capsjax/**/*.py")) - {ROOT / "capsjax/__init__.py"})


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for path in SOURCES:
        part = path.relative_to(ROOT / "capsjax").parts[0].removesuffix(".py")
        for module in imported_modules(path):
            package, other, *_ = [*module.split("."), ""]
            assert package not in ("experiments", "benchmarks", "tests"), path
            if package == "capsjax" and other not in ("", part):
                assert DEPTH[other] > DEPTH[part], f"{path} imports {module}"


def test_one_file_knows_of_pmap():
    assert [path.name for path in SOURCES if "jax.pmap" in path.read_text()] == ["parallel.py"]


def test_experiments_is_a_namespace_package():
    assert not (ROOT / "experiments/__init__.py").exists()


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import capsjax", "flax optax orbax absl.flags matplotlib PIL tensorflow_datasets tqdm"),
        ("import experiments.mnist", "tensorflow tensorflow_datasets matplotlib torch"),
    ],
)
def test_importing_is_light_and_changes_nothing(statement, unwanted):
    script = f"""
import logging, os, sys, jax
def state():
    return dict(os.environ), dict(jax.config.values), logging.root.level, logging.root.handlers[:]
before, loaded = state(), set(sys.modules)
{statement}
after = state()
changed = {{name for name, value in before[1].items() if after[1][name] != value}}
assert not changed and before[::2] == after[::2] and before[3] == after[3], changed
heavy = set({unwanted.split()}) & set(sys.modules) - loaded
assert not heavy, heavy
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
