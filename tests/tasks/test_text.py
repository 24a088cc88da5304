"""Classifiers of text, and a user's several interests."""

import csv
import dataclasses
import io

import jax
import numpy as np
import pytest

from capsjax.cli.training import STUDY
from capsjax.inference import load
from capsjax.inputs import vocabularies
from capsjax.inputs.text import TextInput, _normalised
from capsjax.inputs.vocabularies import UNKNOWN, _passages
from capsjax.layers import InterestCapsules
from capsjax.models import TextCapsNet, TextConvNet
from examples import interests
from tests.helpers import assert_close, normal
from tests.tasks.commands import exported, refusal, result_of, rows_of, succeed

WORDS = {"english": "refund", "русский": "возврат", "中文": "退款"}
FILLERS = ["please,", "the", "a", "today", '"now"', "my", "card", "is", "и", "не", "我", "的"]


def texts(count=30):
    random, file = np.random.default_rng(0), io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["text", "label"])
    for name, word in [*WORDS.items()] * count:
        writer.writerow([" ".join(random.permutation([word, *random.choice(FILLERS, 5)])), name])
    return file.getvalue()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "tickets.csv").write_text(texts(), "utf-8-sig")
    small = {"embedding_size": 16, "primary_size": 8, "batch_size": 16, "learning_rate": 0.02}
    STUDY(data_dir=str(folder / "tickets.csv"), workdir=folder / "run", steps=80, **small)
    return folder / "run"


def test_it_learns_any_script_and_names_the_words_of_each_class(trained):
    result = result_of(trained)
    assert result["test_accuracy"] == 1
    assert {x["class"]: x["words"].split(", ")[0] for x in result["words_of_each_class"]} == WORDS
    assert "<h1>tickets.csv</h1>" in (trained / "report.html").read_text()


def test_strings_lines_tables_and_the_export_agree(trained, command, tmp_path):
    lines, run = ["the REFUND, please", "не возврат", "我 退款"], load(trained)
    scores = run.predict(lines).scores
    assert [run.class_names[k] for k in scores.argmax(1)] == list(WORDS)
    (tmp_path / "new.txt").write_text("\n".join(lines), "utf-8")
    (tmp_path / "new.csv").write_text("id;text\n" + "".join(f"1;{x}\n" for x in lines), "utf-16")
    succeed(command, "predict", f"--workdir={trained}", "--output=out.csv", "new.txt", "new.csv")
    assert [row["label"] for row in rows_of("out.csv")] == 2 * list(WORDS)
    assert_close(
        exported(command, trained)(run.input.checked(np.array(lines)))["scores"], scores, 1e-4
    )
    assert run.evaluate()["accuracy"] == 1


def test_an_empty_text_is_pointed_out(trained, command, tmp_path):
    (tmp_path / "new.csv").write_text("id,text\n1,my refund\n2,\n3,the card\n")
    assert "1 text is empty" in command("capsjax", "predict", f"--workdir={trained}", "new.csv").err


def test_another_table_is_read_by_the_column_named_in_training(trained, tmp_path):
    run = load(trained)
    run = dataclasses.replace(run, config={**run.config, "label_column": "language"})
    tables = {
        "both": "text,label,language\nmy refund,中文,english",
        "one": "text,label\nmy refund,english",
    }
    for name, table in tables.items():
        (tmp_path / f"{name}.csv").write_text(table, "utf-8")
        assert run.evaluate(tmp_path / f"{name}.csv")["accuracy"] == 1


@pytest.mark.parametrize("long", ["ж" * 70_000, "жук " * 160_000], ids=["one word", "over 1 MiB"])
def test_the_tokenizer_learns_from_a_text_of_any_length(long):
    input = TextInput(tokenizer=vocabularies.trained(["my card", _normalised(long) + "ю"], 40))
    (tokens,) = input._tokens(["жю"])
    assert UNKNOWN not in tokens
    assert max(map(len, _passages(long))) < 2**16  # more aborts SentencePiece before 0.2.3
    assert "".join(_passages(long)).replace(" ", "") == long.replace(" ", "")


def test_what_is_for_images_is_refused(command, tmp_path):
    (tmp_path / "d.csv").write_text(texts(5), "utf-8")
    assert "does not apply to text" in refusal(command, "train", "--data_dir=d.csv", "--flip")
    assert "Choose from minilm, minilm_pooled, text" in refusal(
        command, "train", "--data_dir=d.csv", "--model=capsnet"
    )


@pytest.mark.parametrize("kind", [TextCapsNet, TextConvNet])
def test_padding_changes_nothing_and_many_classes_start_level(kind):
    model, tokens = kind(classes=80, tokens=20, embedding_size=8), np.array([[3, 9, 4, 7, 2]])
    variables = jax.jit(model.init)(jax.random.key(0), tokens)
    short, long = (
        jax.jit(model.apply)(variables, np.pad(tokens, [(0, 0), (0, n)])) for n in (0, 9)
    )
    assert_close(short.scores, long.scores)
    assert jax.nn.softmax(short.logits).max() < 0.1


def test_interests_ignore_padding_and_part_two_topics():
    items = 3 * np.eye(8, dtype="f4")[np.arange(12) % 2] + 0.1 * normal(12, 8)
    layer, padded = InterestCapsules(4), np.pad(items, [(3, 0), (0, 0)], constant_values=np.nan)
    routed, variables = jax.device_get(jax.jit(layer.init_with_output)(jax.random.key(0), items))
    assert routed.couplings[::2].mean(0).argmax() != routed.couplings[1::2].mean(0).argmax()
    assert_close(
        jax.jit(layer.apply)(variables, padded, mask=np.arange(15) >= 3).poses, routed.poses
    )


@pytest.mark.slow
def test_the_recommender_beats_popularity():
    recalls = interests.main()
    assert min(recalls["1 interest"], recalls["4 interests"]) > 3 * recalls["popularity"]
