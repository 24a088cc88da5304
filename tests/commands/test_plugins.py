"""Rules, models, inputs and tasks that are added from outside the package."""

import csv
import dataclasses
import json
import runpy
import wave

import flax.linen as nn
import jax
import numpy as np
import pytest
from PIL import Image

from capsjax import dynamic_routing
from capsjax.data import Dataset
from capsjax.data.generated.multimnist import MultiMnist
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.inputs import INPUTS, SignalInput
from capsjax.layers import register_rule
from capsjax.models import MODELS, Classification
from capsjax.registry import fact
from capsjax.storage.directory import RunDirectory
from capsjax.studies.classifier import build_classifier
from capsjax.studies.data import load_requested
from capsjax.tasks import TASKS, TaskKind
from experiments import mnist, multimnist, routing
from tests import processes
from tests.helpers import TINY, assert_close, assert_identical, npz_bytes, write_files
from tests.own.pictures import class_files
from tests.tasks.commands import DIGITS, SHORT

OWN = ("--batch_size=8", "--warmup_steps=0", "--workdir=run")
DIGIT = np.random.default_rng(0).integers(256, size=(1, 28, 28, 1), dtype=np.uint8)


pytestmark = pytest.mark.usefixtures("own_registries")


def stored(workdir="run"):
    return RunDirectory(workdir).require_config()


class Linear(nn.Module):
    classes: int
    width: int

    @nn.compact
    def __call__(self, images, targets=None, *, keys=None):
        hidden = nn.Dense(self.width, name="backbone")(images.reshape(len(images), -1))
        logits = nn.Dense(self.classes, name="logits")(hidden)
        return Classification(nn.softmax(logits), logits)


def register_linear():
    @MODELS.register("linear")
    def build(network, image_shape, classes, width=5):
        return Linear(classes, width)


def test_the_example_trains_reports_predicts_and_exports(tmp_path):
    random = np.random.default_rng(0)
    for index in range(90):
        path = tmp_path / f"stages/stage {index % 3 + 9}/{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(40, size=(12, 12), dtype=np.uint8)
        pixels[: 4 * (index % 3)] += 200
        Image.fromarray(pixels).save(path)

    def capsjax(*arguments):
        plugin = f"--plugins={processes.ROOT}/examples/ordinal.py"
        flags = (*arguments, plugin, "--workdir=run")
        return processes.succeed("capsjax", *flags, cwd=tmp_path, forked=True).out

    flags = ("--task=ordinal", "--passing_length=0.45", "--data_dir=stages", "--steps=60")
    out = capsjax("train", *flags, "--conv_channels=4", "--learning_rate=0.01", *OWN)
    assert "grades_off: 0" in out
    assert stored(tmp_path / "run")["config"]["passing_length"] == 0.45
    page = (tmp_path / "run/report.html").read_text()
    assert "Test grades off" in page and "True and predicted grades" in page

    capsjax("predict", "--output=grades.csv", "stages")
    rows = list(csv.DictReader((tmp_path / "grades.csv").read_text().splitlines()))
    assert [row["grade"] for row in rows] == [row["path"].split("/")[1] for row in rows]

    capsjax("export")
    model = jax.export.deserialize(
        bytearray((tmp_path / "run/export/model.jaxexport").read_bytes())
    )
    assert model.call(pixels[None, :, :, None])["grade"].tolist() == [2]
    with pytest.raises(CapsjaxError, match=r"no task called 'ordinal'.*--plugins"):
        load(tmp_path / "run")


def test_a_rules_keywords_become_flags_and_are_stored(command):
    @register_rule("sharp")
    def sharp(votes, iterations=3, *, sharpness=2.0, leaky=True):
        return dynamic_routing(votes, iterations, temperature=1 / sharpness, leaky=leaky)

    shown = command(mnist.STUDY, "--help").out
    assert "--sharpness=2.0" in shown and "--[no]sharp_leaky" in shown
    flags = ("--routing=sharp", "--sharpness=50", "--nosharp_leaky")
    outcome = command(mnist.STUDY, *DIGITS, *flags, "--workdir=run")
    assert (outcome.status, outcome.err) == (0, "")
    assert stored()["config"]["sharpness"] == 50
    assert command(mnist.STUDY, *DIGITS, "--routing_temperature=0.02", "--workdir=same").status == 0
    assert_close(*(load(x).predict(DIGIT).poses for x in ("run", "same")), 1e-3)
    assert command(mnist.STUDY, *DIGITS, "--workdir=plain").status == 0
    assert (
        np.abs(load("plain").predict(DIGIT).poses - load("run").predict(DIGIT).poses).max() > 1e-3
    )
    refusal = command(mnist.STUDY, "--sharpness=2", "--workdir=run").err
    assert "--sharpness is 50.0 there but 2.0 here" in refusal


def test_entries_share_a_flag_and_keep_their_own_defaults():
    before = mnist.STUDY.request(model="deep").directory
    register_linear()
    widths = [mnist.STUDY.request(model=x).config.to_dict()["width"] for x in ("deep", "linear")]
    assert widths == [32, 5]
    assert mnist.STUDY.request(model="linear", width=32).config.identity()["width"] == 32
    assert mnist.STUDY.request(model="deep").directory == before


def test_the_report_leaves_out_the_options_without_effect(command, tmp_path):
    assert command(mnist.STUDY, *DIGITS).status == 0
    (page,) = tmp_path.glob("runs/*/report.html")
    assert "<th>routing_iters" in page.read_text() and "<th>dropout" not in page.read_text()


RULE = """
import capsjax
from capsjax.layers import register_rule

@register_rule("scaled")
def scaled(votes):  # {comment}
    return capsjax.uniform_routing({factor} * votes)
"""


def test_a_run_knows_its_plugins_code(command, tmp_path):
    def with_code(factor, comment="", *arguments):
        (tmp_path / "rule.py").write_text(RULE.format(factor=factor, comment=comment))
        runpy.run_path(tmp_path / "rule.py")
        return command(mnist.STUDY, *DIGITS, "--routing=scaled", *arguments)

    assert with_code(1).status == 0
    (first,) = tmp_path.glob("runs/*")
    assert "already finished" in with_code(1, "a remark").out
    assert "routing rule scaled has changed" in with_code(2, "", f"--workdir={first}").err
    assert "already finished" not in with_code(2).out and len([*tmp_path.glob("runs/*")]) == 2
    assert "has changed since" in command("capsjax", "evaluate", f"--workdir={first}").err


def test_a_study_trains_an_edited_rule_afresh_and_keeps_the_others(command, tmp_path):
    for factor in (1, 2):
        (tmp_path / "rule.py").write_text(RULE.format(factor=factor, comment=""))
        runpy.run_path(tmp_path / "rule.py")
        flags = (x for x in DIGITS if "decoder" not in x)
        outcome = command(routing.STUDY, *flags, "--rules=scaled", "--seeds=1", "--workdir=run")
    assert outcome.out.count("already finished") == 1 and "starts afresh" in outcome.out
    old, new = (load(x).variables for x in sorted(tmp_path.glob("run/scaled-*")))
    assert (old["params"]["conv"]["kernel"] != new["params"]["conv"]["kernel"]).any()


@pytest.mark.parametrize(
    ("study", "given", "ignored", "used"),
    [
        (mnist, {"model": "efficient"}, "conv_channels routing_iters routing_temperature", "stem"),
        (mnist, {"model": "cnn"}, "routing m_plus reconstruction_weight", "conv_channels dropout"),
        (mnist, {"model": "deep"}, "decoder_sizes conv_kernel", "depth leaky routing_temperature"),
        (multimnist, {}, "depth", "dropout routing_iters"),
    ],
)
def test_each_model_says_which_options_it_ignores(study, given, ignored, used):
    found = study.STUDY.request(**given).config.ignored().keys()
    assert set(ignored.split()) <= found and not set(used.split()) & found


def test_a_plugins_backbone_is_frozen(command, tmp_path):
    register_linear()
    write_files(tmp_path, class_files(count=6, prefix="pets/"))
    flags = ("train", "--data_dir=pets", "--steps=2", "--nofigures", *OWN)
    assert command("capsjax", *flags, "--model=linear", "--width=3", "--workdir=old").status == 0
    assert command("capsjax", *flags, "--init_from=old", "--freeze_stem").status == 0
    old, new = (load(x).variables["params"] for x in ("old", "run"))
    assert_identical(old["backbone"], new["backbone"])
    assert new["logits"]["kernel"].shape[0] == 3
    assert (old["logits"]["kernel"] != new["logits"]["kernel"]).any()


def test_an_input_reads_files_of_its_own(command, tmp_path):
    register_linear()

    @INPUTS.register("sound")
    @dataclasses.dataclass(frozen=True)
    class Sound(SignalInput):
        noun, suffixes = "sound", (".wav",)
        samples: int = 8000

        def open(self, path):
            with wave.open(str(path)) as file:
                return np.frombuffer(file.readframes(self.samples), "<i2").reshape(1, -1, 1)

    for index in range(20):
        path = tmp_path / f"tones/{('low', 'high')[index % 2]}/{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            tone = (9000 + index) * np.sin((0.3, 2.0)[index % 2] * np.arange(100 + index))
            file.writeframes(tone.astype("<i2").tobytes())
    flags = ("train", "--data_dir=tones", "--model=linear", "--steps=20", *OWN)
    assert "has the shape (1, " in command("capsjax", *flags).err
    outcome = command("capsjax", *flags, "--samples=64")
    assert "Test accuracy: 100.00%" in outcome.out, outcome
    assert (stored()["input"], stored()["config"]["samples"]) == ("sound", 64)
    assert " high " in command("capsjax", "predict", "--workdir=run", "tones/high/1.wav").out
    assert "100.00% on 2 examples" in command("capsjax", "evaluate", "--workdir=run").out


def test_a_task_without_classes_keeps_what_it_learnt_from_the_data(command, tmp_path):
    register_linear()

    @TASKS.register("amount")
    @dataclasses.dataclass(frozen=True)
    class Amount(TaskKind):
        labels_are_classes, capsules = False, 1
        usual: float = fact(0.0)

        def targets(self, labelled):
            return np.array(labelled.labels, np.float32)

        def fitted(self, dataset):
            return dataclasses.replace(self, usual=float(dataset.train.arrays["label"].mean()))

        def predictions(self, outputs):
            return {"amount": self.usual + outputs.logits[:, 0]}

        def losses(self, outputs, targets, step):
            return {"loss": (self.predictions(outputs)["amount"] - targets) ** 2}

        def metrics(self, predictions, targets):
            return {"mae": abs(predictions["amount"] - targets)}

    inputs = np.random.default_rng(0).random((200, 6), np.float32)
    write_files(tmp_path, {"x.npz": npz_bytes(x=inputs, y=1000.25 + inputs[:, 0])})
    flags = ("--data_dir=x.npz", "--task=amount", "--model=linear", "--learning_rate=0.02")
    assert command("capsjax", "train", *flags, "--steps=150", *OWN).status == 0
    result, run = RunDirectory("run").read_result(), load("run")
    assert result["test_mae"] < 0.02 and "test_amount" not in result
    assert_close(run.predict(inputs)["amount"] - 1000.25, inputs[:, 0], 0.05)
    assert run.evaluate()["mae"] == pytest.approx(result["test_mae"], abs=1e-4)
    assert "amount" in command("capsjax", "predict", "--workdir=run", "x.npz").out
    refusal = command("capsjax", "predict", "--workdir=run", "--top_k=2", "x.npz").err
    assert "--top_k does not apply" in refusal


def test_overlapping_digits_are_judged_alike_in_training_and_afterwards():
    request, digits = load_requested(multimnist.STUDY.request(**TINY | SHORT))
    pairs = MultiMnist(digits.test, 10, 1, 0)
    learner = build_classifier(request.config, Dataset("pairs", digits.class_names, pairs, pairs))
    details = json.loads(json.dumps(learner.details()))
    assert (details["task"], details["task_facts"]["labels_per_example"]) == ("overlap", 2)
    scores, targets = np.float32([[0.9, 0.4, *[0.1] * 8]]), np.uint8([[1, 1, *[0] * 8]])
    assert learner.kind.metrics({"scores": scores}, targets)["accuracy"].tolist() == [1]
    assert learner.kind.figures({"scores": scores, "targets": targets})["classes"][1]["recall"] == 1
    assert learner.kind.columns({"scores": scores[0]})["labels"] == "0;1"
