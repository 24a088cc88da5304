"""Installs capsjax in a bare environment, and uses it there as a user would, outside the checkout.

python scripts/check_install.py dist/*.whl git+file://$PWD .

The sources take turns in one environment. The last is built and used as without a compiler.
"""

import concurrent.futures
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import venv

_PREPARE = """
import importlib.resources, importlib.util, pathlib, sys
from PIL import Image
import capsjax.data

assert capsjax.__file__.startswith(sys.prefix), capsjax.__file__
assert (importlib.resources.files("capsjax") / "py.typed").is_file()
for name in ("tensorflow", "pandas", "sklearn", "tensorboardX"):
    assert not importlib.util.find_spec(name), name
digits = capsjax.data.load_dataset(capsjax.data.DataConfig(dataset="mnist_sample")).test
Image.fromarray(255 - digits.batch([7])["image"][0, ..., 0]).resize((90, 90)).save("seven.png")
batch = digits.batch(list(range(200)))
for index, (image, label) in enumerate(zip(batch["image"], batch["label"])):
    if label < 2:
        pathlib.Path(f"digits/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"digits/{label}/{index}.png")
for name in ("a/1", "a/2", "b/1", "b/2"):
    pathlib.Path(f"scans/{name}").parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(f"scans/{name}.nii").write_text(name)
"""
# All of a download but the request.
_LIST_DOWNLOADS = """
import pooch
from capsjax.data import catalog, tfds

assert len(tfds.registered_files(catalog.DATASETS["mnist"])) == 4
"""
_BRIEF = ["--steps=2", "--batch_size=8", "--conv_channels=8", "--primary_types=2"]
_WITHOUT_COMPILER = {"CXX": "false"}


class Bare:
    """A new environment in `folder`, with nothing installed."""

    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder
        self.variables = os.environ | {"CAPSJAX_OFFLINE": "1", "CAPSJAX_CACHE": f"{folder}/cache"}
        self.variables.pop("PYTHONPATH", None)
        venv.create(folder / "venv")

    def install(self, source: str, *options: str) -> None:
        pip("--python", f"{self.folder}/venv/bin/python", "install", *options, source)

    def run(self, program: str, *arguments: str, status: int = 0) -> str:
        """Returns all that the program prints. It must end with `status`."""
        command = [f"{self.folder}/venv/bin/{program}", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        if done.returncode != status:
            sys.exit(f"{done.stdout}{done.stderr}{command} ended with status {done.returncode}.")
        return done.stdout + done.stderr


def pip(*arguments: str, **variables: str) -> None:
    # As a variable, this also reaches the pip that sets up a build's own environment.
    variables = os.environ | {"PIP_COMPILE": "0"} | variables
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], env=variables, check=True)


def build(source: str, folder: pathlib.Path, **variables: str) -> str:
    """Makes the wheel that `pip install` would make of `source`."""
    pip("wheel", "--no-deps", f"--wheel-dir={folder}", source, **variables)
    return str(next(folder.glob("*.whl")))


def check_package(bare: Bare, *, is_native: bool) -> None:
    """Uses the files that a build could leave out: weights, digits, kernels and templates."""
    bare.run("python", "-c", _PREPARE)
    predicted = bare.run("capsjax", "predict", "--pretrained=mnist", "seven.png")
    if not re.search(r"seven\.png\s+7\s", predicted):
        sys.exit(f"The pretrained model did not know a 7:\n{predicted}")
    flags = ["--routing_iters=3", "--workdir=run", "--eval_examples=20", *_BRIEF]
    said = bare.run("python", "-m", "experiments.mnist", *flags)
    if is_native != ("with native kernels" in said):
        sys.exit(f"The native kernels are {'not ' if is_native else ''}in use:\n{said}")
    check_report(bare.folder / "run")


def check_dependencies(bare: Bare) -> None:
    """The required packages are enough for the main jobs, and a missing extra is named."""
    bare.run("python", "-c", _LIST_DOWNLOADS)
    refusal = bare.run("capsjax", "train", "--data_dir=scans", status=1)
    if "pip install '.[medical]'" not in refusal or "Traceback" in refusal:
        sys.exit(f"A missing extra is not named with its command:\n{refusal}")
    bare.run("capsjax", "train", "--data_dir=digits", "--workdir=run", "--model=capsnet", *_BRIEF)
    check_report(bare.folder / "run")


def check_report(run: pathlib.Path) -> None:
    if "data:image/png" not in (run / "report.html").read_text("utf-8"):
        sys.exit("The run's report has no figures.")
    shutil.rmtree(run)


def main(wheel: str, repository: str, checkout: str) -> None:
    with (
        tempfile.TemporaryDirectory() as temporary,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        folder = pathlib.Path(temporary).resolve()
        from_git = pool.submit(build, repository, folder / "git")
        plain = pool.submit(build, checkout, folder / "plain", **_WITHOUT_COMPILER)
        bare = Bare(folder)
        bare.install(wheel)
        check_package(bare, is_native=True)

        bare.install(from_git.result(), "--no-deps", "--force-reinstall")
        check_package(bare, is_native=True)

        bare.install(plain.result(), "--no-deps", "--force-reinstall")
        bare.variables |= _WITHOUT_COMPILER
        check_package(bare, is_native=False)
        check_dependencies(bare)
        print(bare.run("capsjax", "--version").strip(), "works on Python", sys.version.split()[0])


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
