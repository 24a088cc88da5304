"""The manual's samples and commands, as a reader would run them."""

import importlib
import re
import shlex

import pytest
import yaml
from PIL import Image

import capsjax
from capsjax.config import as_flags
from capsjax.data import DataConfig, load_dataset
from tests.commands.test_studies import NAMES, SMALL
from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "WORKSPACE.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
BRIEF = as_flags(SMALL | {"figures": False})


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
    [x for x in PAGES if "```python" in x.read_text()],
    ids=lambda page: page.name,
)
def test_the_samples_run_in_order(page, command, readers_files):
    names = {}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, names)
        elif "--plugins" not in text:  # that would register a rule here, so it has its own test
            for line in re.findall(r"^(?:capsjax|python -m experiments).*", text, re.MULTILINE):
                program, arguments = program_of(shlex.split(line, comments=True))
                trains = program != "capsjax" or arguments[0] == "train"
                outcome = command(program, *arguments, *(BRIEF if trains else []))
                assert outcome.status == 0, f"{line}\n{outcome.err}"


def test_every_flag_in_the_manual_exists(command):
    lines = [["python", "-m", f"experiments.{name}"] for name in NAMES]
    lines += [["capsjax", x] for x in ("train", "predict", "evaluate", "export", "report")]
    helps = " ".join(command(x, *rest, "--help").out for x, rest in map(program_of, lines))
    known = set(re.findall(r"--(?:\[no\])?(\w+)", helps))
    known |= {f"no{name}" for name in known} | {"help", "version"}
    for page in PAGES:
        text = re.sub(r"#SBATCH.*|gcloud.*|make .*|jupyter .*", "", page.read_text())
        assert set(re.findall(r"(?<![\w-])--([a-z]\w+)", text)) <= known, page.name


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == capsjax.__version__
