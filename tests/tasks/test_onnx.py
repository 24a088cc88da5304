"""Every model and every task as ONNX, in a process without JAX."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas
import pytest
from PIL import Image

import capsjax
from capsjax.errors import CapsjaxError
from capsjax.inference import Run, load_pretrained
from capsjax.onnx import to_onnx
from tests import models
from tests.helpers import assert_close, normal
from tests.tasks.commands import refusal, succeed

WITHOUT_JAX = (
    'import sys; sys.modules["jax"] = sys.modules["jaxlib"] = sys.modules["capsjax"] = None\n'
)
SERVER = """
import json, unicodedata
import numpy as np, onnx, onnxruntime

onnx.checker.check_model("model.onnx", full_check=True)
model, raw = onnxruntime.InferenceSession("model.onnx"), np.load("raw.npy")
notes = {k: json.loads(x) for k, x in model.get_modelmeta().custom_metadata_map.items()}
_, *shape = notes["input"]["shape"]
if "tokenizer" in notes:
    texts = [" ".join(unicodedata.normalize("NFKC", x).casefold().split()) for x in raw]
    if notes["tokenizer"].endswith(".json"):
        import tokenizers
        tokenizer = tokenizers.Tokenizer.from_file(notes["tokenizer"])
        ids = [[k + 2 for k in tokenizer.encode(x, add_special_tokens=False).ids] for x in texts]
    else:
        import sentencepiece
        ids = sentencepiece.SentencePieceProcessor(notes["tokenizer"]).encode(texts)
    raw = np.array([(row + [0] * shape[0])[: shape[0]] for row in ids])
given = raw.reshape(-1, *shape) - np.array(notes.get("offsets", 0))
given = given.astype(notes["input"]["dtype"])
names = [x.name for x in model.get_outputs()]
parts = [model.run(names, {"input": x}) for x in (given[:1], given[1:])]
np.savez("served", **dict(zip(names, map(np.concatenate, zip(*parts)))))
"""


def served(run, raw, folder):
    run.export(folder, format="onnx")
    np.save(folder / "raw", raw)
    subprocess.run([sys.executable, "-c", WITHOUT_JAX + SERVER], cwd=folder, check=True)
    return dict(np.load(folder / "served.npz"))


def untrained(name, folder, data=None, **settings):
    """With every variable moved, so that no bias is zero."""
    plan, frozen = models.planned(name, folder, data, **settings)
    learner = plan.learner
    variables = jax.device_get(jax.jit(learner.init)(jax.random.key(0)))
    variables = jax.tree.map(lambda x: x + np.abs(normal(*x.shape)) * 0.02 * (x == 0), variables)
    described = plan.request.config.to_dict(), list(plan.dataset.class_names), learner.preprocessing
    return Run(learner.model, {**variables, **frozen}, *described, details=learner.details())


def assert_same_scores(run, raw, folder):
    found = served(run, raw, folder / "export")
    expected = run.forward(run.input.conformed(np.asarray(raw)))
    assert found.keys() >= expected.keys()
    assert_close(found["scores"], expected["scores"], 1e-4)
    return found, expected


@pytest.mark.slow
@pytest.mark.parametrize("name", models.NAMES)
def test_every_model(name, tmp_path):
    assert_same_scores(untrained(name, tmp_path), models.data_for(name)[0][:4], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("routing", ["uniform", "attention", "inverted", "em"])
def test_every_rule_on_signals(routing, tmp_path):
    data = normal(24, 200, 2), np.arange(24) % 2
    assert_same_scores(untrained("capsnet", tmp_path, data, routing=routing), data[0][:3], tmp_path)


def test_a_regression_gives_its_values(tmp_path):
    rows = models.data_for("table")[0] + np.array([0, 0, 0, 0, 1e9])
    run = untrained("table", tmp_path, (rows, rows[:, 0] * 100), task="regression")
    found, expected = assert_same_scores(run, rows[:3], tmp_path)
    assert_close(found["values"], expected["values"], 1e-4)


def test_a_tables_export_names_its_columns(tmp_path):
    table = pandas.DataFrame({"area": normal(24), "kind": ["flat", "house", "hut"] * 8})
    untrained("table", tmp_path, (table, np.arange(24) % 2)).export(tmp_path, format="onnx")
    notes = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    )
    assert json.loads(notes["input_columns"]) == ["area", "kind"] and "hut" in notes["categories"]


def test_the_command_writes_a_model_with_its_names_and_probabilities(command, tmp_path):
    succeed(command, "export", "--pretrained=mnist", "--format=onnx")
    model = onnxruntime.InferenceSession(tmp_path / "export/model.onnx")
    notes = {k: json.loads(x) for k, x in model.get_modelmeta().custom_metadata_map.items()}
    assert notes["class_names"] == list("0123456789") and notes["input"]["shape"] == [
        None,
        28,
        28,
        1,
    ]
    images = (normal(3, 28, 28, 1) > 1).astype(np.uint8) * 255
    answer = load_pretrained().task.answers(load_pretrained().forward(images))
    found = model.run(["scores", "poses", "probabilities"], {"input": images})
    assert_close(found, (answer.scores, answer.poses, answer.probabilities), 1e-4)
    flags = ("export", "--pretrained=mnist", "--format=onnx", "--batch_size=2")
    assert "Leave out --batch_size" in refusal(command, *flags)


@pytest.mark.slow
@pytest.mark.parametrize("sides", [(45, 13), (20, 9, 27)], ids=["image", "volume"])
def test_the_script_segments_a_whole_example_as_predict_does(sides, tmp_path):
    noise = normal(8, *sides).cumsum(1)
    inputs = (noise * 20 + 128).clip(0, 255).astype(np.uint8) if len(sides) == 2 else noise * 300
    settings = {"volume_scale": "each"} if len(sides) == 3 else {}
    masks = np.digitize(noise, [-1, 1]).astype(np.uint8) * 100
    run = capsjax.fit(inputs[..., None], masks, patch_size=16, steps=30, figures=False, **settings)
    object.__setattr__(run.task, "in_one_piece", (1,))
    assert run.export(tmp_path, format="onnx") == ["model.onnx", "segment.py"]
    suffix = "png" if len(sides) == 2 else "npy"
    save = np.save if suffix == "npy" else lambda path, x: Image.fromarray(x).save(path)
    save(tmp_path / f"in.{suffix}", inputs[0])
    script = WITHOUT_JAX + f"import segment; segment.main('in.{suffix}', 'out.npy')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = run.predict(inputs[:1, ..., None])["mask"][0]
    assert len(np.unique(expected)) > 1 and np.array_equal(np.load(tmp_path / "out.npy"), expected)


def test_an_unknown_primitive_is_refused_by_name():
    with pytest.raises(CapsjaxError, match="primitive `fft`"):
        to_onnx(lambda x: {"y": jnp.fft.fft(x).real}, (4,), np.float32, {})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.lax.pad(x, 2.0, [(0, 0, 0), (1, -1, 2), (0, 2, 0)])[:, ::-2],
        lambda x: jnp.take_along_axis(x, jax.lax.top_k(x[..., 0], 2)[1][..., None], 1),
        lambda x: x.at[:, 1:3, 2].multiply(3).at[..., :1].set(0).cumsum(1),
        lambda x: jnp.arctan2(x, x[:, ::-1]) + jnp.expm1(x / 50) + jnp.round(3 * x) % 2,
        lambda x: jax.lax.scan(
            lambda c, y: (c + y, c * y), x[:, 0], x.swapaxes(0, 1), reverse=True
        )[1][1],
        lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 3), (1, 2, 1), "SAME"),
        lambda x: jax.lax.dynamic_slice_in_dim(x, x[0, :, 0].argmax(), 2, 1) / x.shape[0],
    ],
)
def test_operations_that_a_plugin_may_use(function):
    model = onnxruntime.InferenceSession(to_onnx(lambda x: {"y": function(x)}, (5, 4), "f", {}))
    assert_close(
        model.run(None, {"input": normal(3, 5, 4)}), function(jnp.asarray(normal(3, 5, 4)))
    )
