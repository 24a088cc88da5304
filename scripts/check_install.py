"""Installs capsjax into a new environment, and uses it there as a user would, outside the checkout.

python scripts/check_install.py dist/*.whl
python scripts/check_install.py git+file://$PWD
CXX=false python scripts/check_install.py .  # as without a compiler
"""

import os
import pathlib
import subprocess
import sys
import tempfile
import venv

_PREPARE = """
import importlib.resources, importlib.util, sys
from PIL import Image
import capsjax.data

assert capsjax.__file__.startswith(sys.prefix), capsjax.__file__
assert not importlib.util.find_spec("tensorflow")
assert (importlib.resources.files("capsjax") / "py.typed").is_file()
digits = capsjax.data.load_dataset(capsjax.data.DataConfig(dataset="mnist_sample"))
Image.fromarray(255 - digits.test.batch([7])["image"][0, ..., 0]).resize((90, 90)).save("seven.png")
"""
_BRIEF = "--steps=2 --batch_size=8 --eval_examples=20 --conv_channels=8 --primary_types=2"


def main(source: str) -> None:
    source = os.path.abspath(source) if os.path.exists(source) else source
    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary).resolve()
        environment = os.environ | {"CAPSJAX_OFFLINE": "1", "CAPSJAX_CACHE": str(folder / "cache")}
        environment.pop("PYTHONPATH", None)

        def run(program: str, *arguments: str) -> str:
            command = [str(folder / "venv/bin" / program), *arguments]
            return subprocess.check_output(command, cwd=folder, env=environment, text=True)

        venv.create(folder / "venv", with_pip=True)
        run("pip", "install", "--quiet", "--no-compile", source)
        run("python", "-c", _PREPARE)
        *_, label, score = run("capsjax", "predict", "--pretrained=mnist", "seven.png").split()
        if label != "7":
            sys.exit(f"The pretrained model took a 7 for a {label}, with a score of {score}.")
        flags = ["--routing_iters=3", "--workdir=run", *_BRIEF.split()]
        is_native = "with native kernels" in run("python", "-m", "experiments.mnist", *flags)
        if is_native != (os.environ.get("CXX") != "false"):
            sys.exit(f"The native kernels are {'' if is_native else 'not '}in use.")
        if "data:image/png" not in (folder / "run/report.html").read_text("utf-8"):
            sys.exit("The run's report has no figures.")
        print(run("capsjax", "--version").strip(), "works on", run("python", "--version").strip())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
