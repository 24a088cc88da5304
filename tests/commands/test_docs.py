"""The manual's samples and commands, as a reader would run them."""

import functools
import importlib
import re
import shlex
import subprocess

import pytest
import yaml
from PIL import Image

import capsjax
from benchmarks.__main__ import BenchmarkConfig
from capsjax.config import as_flags
from capsjax.data import DataConfig, load_dataset
from capsjax.training import TrainingConfig
from tests.commands import surface
from tests.commands.test_studies import NAMES, SMALL
from tests.helpers import TINY
from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "WORKSPACE.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
BRIEF = as_flags(SMALL | {"figures": False})
BRIEF_OF_DEEP = [x for x in BRIEF if x not in as_flags(TINY)] + ["--width=4"]
STUDIES = [f"experiments.{name}" for name in NAMES]
# The commands whose flags a page may name without naming the command. By default `mnist`.
SUBJECTS = {
    "capsules.md": ["capsjax train", "capsjax predict"],
    "experiments.md": ["experiments.affnist", "experiments.autoencoder"],
    "files.md": ["capsjax train"],
    "research.md": ["capsjax train"],
    "results.md": [*STUDIES, "capsjax train", "benchmarks"],
    "running.md": ["capsjax train"],
    "serving.md": ["capsjax export"],
    "training.md": [f"capsjax {name}" for name in ("train", "predict", "evaluate")],
}


def program_of(words):
    if words[0] == "capsjax":
        return "capsjax", words[1:]
    return importlib.import_module(words[2]).STUDY, words[3:]


@pytest.fixture
def readers_files(tmp_path):
    digits = load_dataset(DataConfig(dataset="mnist_sample")).train.batch(slice(100))
    for index, (image, label) in enumerate(zip(digits["image"], digits["label"], strict=True)):
        (tmp_path / f"my_images/{label}").mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image[..., 0])
        picture.save(tmp_path / f"my_images/{label}/{index}.png")
    picture.save(tmp_path / "digit.png")
    picture.save(tmp_path / "photo.jpg")


@pytest.mark.parametrize(
    "page",
    [x for x in PAGES if x.name not in ("api.md", "WORKSPACE.md")],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_the_samples_run_in_order(page, command, readers_files, own_registries, monkeypatch):
    assert BLOCK.search(page.read_text().split("\n## ")[0]), "a page starts with a sample"
    if page.name in ("README.md", "training.md", "capsules.md"):  # these train at full length
        total_steps = TrainingConfig.total_steps
        monkeypatch.setattr(TrainingConfig, "total_steps", lambda *x: min(total_steps(*x), 4))
    names = {}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, names)
        elif "--plugins" not in text:  # that would register a rule here, so it has its own test
            for line in re.findall(r"^(?:capsjax|python -m experiments).*", text, re.MULTILINE):
                program, arguments = program_of(shlex.split(line, comments=True))
                trains = program != "capsjax" or arguments[0] == "train"
                brief = (
                    BRIEF_OF_DEEP if "--preset=best" in arguments or program == "capsjax" else BRIEF
                )
                outcome = command(program, *arguments, *(brief if trains else []))
                assert outcome.status == 0, f"{line}\n{outcome.err}"


@functools.cache
def flags_of(command):
    if command == "benchmarks":
        return {field.name for field, _ in BenchmarkConfig().options()} | {"help"}
    return surface.flags_of(command) | {"help", "helpfull"}


def unknown_flags(text, subjects):
    """A flag belongs to the command before it, else to its table row's study, else to the page."""
    text = re.sub(r"#SBATCH.*|gcloud.*|jupyter .*|--iree-", "", text.replace("\\\n", ""))
    text = re.sub(r"make (bench|sweep)", "python -m benchmarks", text)
    for line in text.splitlines():
        row = re.match(r"\| `(\w+)`", line)
        owners = [f"experiments.{row[1]}"] if row and row[1] in NAMES else subjects
        for part in line.split("`"):
            named = re.search(r"capsjax [a-z]+|experiments\.[a-z]\w+|(?<=-m )benchmarks", part)
            commands = [named[0]] if named else owners
            for flag in re.findall(r"(?<![\w-])--([a-z]\w+)", part):
                if not any(flag in flags_of(command) for command in commands):
                    yield flag


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_in_the_manual_is_one_of_its_own_commands(page):
    subjects = SUBJECTS.get(page.name, ["experiments.mnist"])
    assert not list(unknown_flags(page.read_text(), subjects))


def test_a_flag_of_another_command_is_noticed():
    text = """Pass `--top_k` or `--seeds`, as in `capsjax predict --top_k=2 --steps=3`.
| `table1` | `--seeds`, `--partners` |"""
    assert list(unknown_flags(text, ["capsjax predict"])) == ["seeds", "steps", "partners"]


@pytest.mark.parametrize(("status", "is_requeued"), [(143, True), (0, False), (1, False)])
def test_the_slurm_script_requeues_a_job_that_was_stopped(tmp_path, status, is_requeued):
    blocks = BLOCK.findall((ROOT / "docs/running.md").read_text())
    (script,) = [text for _, text in blocks if "#SBATCH" in text]
    slurm = f'srun() {{ return {status}; }}; scontrol() {{ echo "$@"; }}; SLURM_JOB_ID=7\n'
    ended = subprocess.run(["bash", "-c", slurm + script], capture_output=True, text=True)
    assert (ended.stdout, ended.returncode) == ("requeue 7\n" * is_requeued, status)


def test_the_templates_import_only_public_names():
    templates = {name for name in surface.template_names() if name.startswith("capsjax")}
    assert len(templates) > 50
    assert not templates - set(surface.documented_names())


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == capsjax.__version__
