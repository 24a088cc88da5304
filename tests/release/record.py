"""Adds tiny runs of a release to its fixture, with what that release made of them.

With a checkout of the release first on PYTHONPATH, and from any other folder:

    python PATH/record.py FIXTURE [NAME...]
"""

import importlib
import json
import os
import pathlib
import shlex
import shutil
import sys
import tempfile

import jax
import numpy as np
from PIL import Image

from capsjax import cli
from capsjax.cli import commands
from capsjax.inference import load
from capsjax.storage.logs import read_metrics

STEPS, RESUMED_STEPS = 2, 5
_BRIEF = "--batch_size=8 --log_every=1 --learning_rate=0.01 --warmup_steps=0 --nofigures"
_DIGITS = "--dataset=mnist_sample --train_examples=32 --eval_examples=8"
_NARROW = "--conv_channels=4 --primary_types=2 --primary_size=4 --class_size=4 --decoder_sizes=4"
_OWN = f"capsjax train {_NARROW} --data_dir=data"

COMMANDS = {
    "inner_splits": f"{_OWN}/inner_splits",
    "twelve_bits": f"{_OWN}/twelve_bits",
    "leaked": f"{_OWN}/leaked",
    "only_val": f"{_OWN}/only_val",
    "spellings": f"{_OWN}/spellings.csv",
    "comma_names": f"{_OWN}/comma_names.csv",
    "with_ids": f"{_OWN}/with_ids.csv",
    "weights": f"{_OWN}/weights.csv --label_column=weight --group_column=patient",
    "folds": f"{_OWN}/only_val --folds=2",
    "void_masks": "capsjax train --width=4 --data_dir=data/void_masks",
    "text": "capsjax train --embedding_size=4 --primary_size=4 --data_dir=data/text.csv",
    "deep": f"experiments.mnist {_DIGITS} --preset=best --width=2 --primary_types=1 --dropout=0.1",
    "tuned": f"experiments.mnist {_DIGITS} {_NARROW} --preset=tuned --primary_stride=4",
}


def write_data():
    random = np.random.default_rng(0)

    def save(name, pixels=None):
        path = pathlib.Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(10, 10), dtype=np.uint8) if pixels is None else pixels
        Image.fromarray(pixels).save(path)
        return pixels

    def table(name, header, row):
        lines = [header, *map(row, range(24)), ""]
        pathlib.Path("data", name).write_text("\n".join(lines))

    for k in range(24):
        save(f"pictures/{k}.png", random.integers(256, size=(10, 10 + k % 5), dtype=np.uint8))
        save(f"inner_splits/{k % 2}/{'train' if k < 16 else 'test'}/{k}.png")
        save(f"twelve_bits/{k % 2}/{k}.png", random.integers(4096, size=(10, 10), dtype=np.uint16))
        save(f"only_val/{'train' if k < 16 else 'val'}/{k % 2}/{k}.png")
        if k < 16:
            pixels = save(f"leaked/train/{k % 2}/{k}.png")
        if k < 8:
            save(f"leaked/test/{k % 2}/{k}.png", pixels if k < 4 else None)
        if k < 10:
            save(f"void_masks/images/{k}.png", random.integers(256, size=(8, 8), dtype=np.uint8))
            save(f"void_masks/masks/{k}.png", random.choice(np.uint8([0, 1, 2, 255]), (8, 8)))
    spellings, names = ("Cat", "cat", "dog", "nan"), ('"tench, Tinca tinca"', "hen")
    table("spellings.csv", "path,label", lambda k: f"pictures/{k}.png,{spellings[k % 4]}")
    table("comma_names.csv", "path,label", lambda k: f"pictures/{k}.png,{names[k % 2]}")
    table(
        "weights.csv",
        "path,patient,kind,weight",
        lambda k: f"pictures/{k}.png,{k // 2:0{1 + k % 2}},{'ab'[k // 2 % 2]},{k * 1.25}",
    )
    table(
        "with_ids.csv",
        f"patient_id,{','.join('abcdefghij')},label",
        lambda k: ",".join(map(str, [1000 + k // 2, *random.normal(size=10).round(2), k // 12])),
    )
    table("text.csv", "text,label", lambda k: f"where is my {('card', 'cash')[k % 2]} {k},c{k % 2}")


def members(workdir):
    """The directories that have weights: the run's own, or those of a study's models."""
    return sorted(path.parent for path in pathlib.Path(workdir).rglob("checkpoints"))


def predictions(workdir):
    """What a run makes of fixed random inputs."""
    run, random = load(workdir), np.random.default_rng(0)
    if run.preprocessing is None:
        images, shifts = random.random((2, 28, 28, 1)), random.normal(size=(2, 2))
        drawn = jax.jit(run.model.apply)(run.variables, images, shifts)
        return {"drawn": np.asarray(drawn)[:, ::7, ::7].ravel().tolist()}
    shape = (2, *run.preprocessing.image_shape)
    inputs = random.uniform(*run.preprocessing.value_range, shape)
    inputs = inputs.astype(np.uint8 if run.preprocessing.takes_bytes else np.float32)
    found = run.predict(["where is my card", "my cash"] if len(shape) == 2 else inputs)
    if isinstance(found, dict):
        return {name: x.ravel().tolist() for name, x in found.items() if name in ("values", "mask")}
    outputs = {"scores": found.scores.ravel().tolist()}
    return outputs if found.poses is None else outputs | {"poses": found.poses[0].ravel().tolist()}


def losses(workdir):
    """Each member's training losses, step by step."""
    return [[record["loss"] for record in read_metrics(each)] for each in members(workdir)]


def record(folder, line):
    """Keeps the run as it is after `STEPS`, and resumes a copy."""
    command, _, flags = f"{line} {_BRIEF}".partition(" --")

    def run(steps):
        arguments = shlex.split(f"--{flags} --steps={steps} --nocompilation_cache")
        if command == "capsjax train":
            return commands.main(["train", *arguments])
        return cli.main(importlib.import_module(command).STUDY, arguments)

    before = set(pathlib.Path().glob("runs/*"))
    run(STEPS)
    (workdir,) = set(pathlib.Path().glob("runs/*")) - before
    shutil.copytree(workdir, folder / workdir)
    recorded = {
        "command": command,
        "flags": f"--{flags}",
        "workdir": workdir.as_posix(),
        "class_names": load(workdir).class_names,
        "predictions": [predictions(each) for each in [workdir, *members(workdir)]],
    }
    run(RESUMED_STEPS)
    return recorded | {"losses": losses(workdir)}


def main(folder, names):
    jax.config.update("jax_num_cpu_devices", 2)
    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        write_data()
        for name in names or COMMANDS:
            folder.mkdir(parents=True, exist_ok=True)
            entry = [name, record(folder, COMMANDS[name])]
            with (folder / "runs.jsonl").open("a") as file:
                file.write(json.dumps(entry) + "\n")
        shutil.copytree("data", folder.parent / "data", dirs_exist_ok=True)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]).resolve(), sys.argv[2:])
