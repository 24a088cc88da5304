"""No command destroys a file of the user's, or lets a name steer the terminal."""

import os
import pathlib
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from capsjax.cli import commands, experiment
from tests import processes
from tests.helpers import write_files
from tests.own.pictures import class_files
from tests.tasks.commands import refusal, rows_of, succeed

NAMES = ("cat", "red\x1b[31m\ndog")
TRAIN = ("train", "--model=cnn", "--conv_channels=4", "--batch_size=8", "--steps=2", "--nofigures")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    files = class_files(NAMES, 6, "pets/") | {"pets/cat/notes.docx": b"PK"}
    files["pets/cat/broken.png"] = b""
    folder = write_files(tmp_path_factory.mktemp("user"), files)
    flags = (f"--data_dir={folder}/pets", "--skip_unreadable", "--workdir=run")
    return folder, processes.succeed("capsjax", *TRAIN, *flags, cwd=folder, forked=True)


@pytest.fixture
def here(trained, command, tmp_path):
    """A run, its data, and some other files of the user's, in the working directory."""
    subprocess.run(["cp", "-r", trained[0] / "run", trained[0] / "pets", tmp_path], check=True)
    (tmp_path / "pets/cat/broken.png").unlink()
    pictures = sorted(tmp_path.glob("pets/cat/*.png"))
    table = "path,label\n" + "".join(f"pets/cat/{x.name},cat\n" for x in pictures)
    files = {"a.png": pictures[0].read_bytes(), "b.png": pictures[1].read_bytes()}
    files |= {"a.csv": table.encode(), "keras/model.json": b"{}", "mine.html": b"<html>"}
    write_files(tmp_path, files)
    os.symlink("a.csv", "link.csv")
    os.mkdir("links")
    os.symlink("../b.png", "links/b.png")
    os.symlink("pets/cat/0.png", "into.png")
    return tmp_path


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --workdir=run --labels=a.csv --output=a.csv --overwrite", "one of the inputs"),
        ("evaluate --workdir=run --labels=a.csv --output=link.csv", "one of the inputs"),
        ("evaluate --workdir=run --data_dir=pets --output=a.csv", "no earlier output"),
        ("evaluate --workdir=run --output=run/result.json --overwrite", "belongs to the run"),
        ("predict --workdir=run --output a.png b.png", "no earlier output"),
        ("predict --workdir=run --output=./pets/../a.png a.png", "one of the inputs"),
        ("predict --workdir=run --output=a.csv a.png", "no earlier output"),
        ("predict --workdir=run --output=run/config.json a.png", "belongs to the run"),
        ("predict --workdir=run --output=run/checkpoints/2/new.csv a.png", "belongs to the run"),
        ("predict --workdir=run --output=pets a.png", "is a folder"),
        ("predict --workdir=run --output=pets/cat/0.png --overwrite pets", "among the data"),
        ("predict --workdir=run --output=b.png --overwrite links", "among the data"),
        ("inspect --data_dir=pets --output=pets/cat/0.png --overwrite", "among the data"),
        ("inspect --data_dir=pets --output=into.png --overwrite", "among the data"),
        ("export --workdir=run --output=keras", "no earlier output"),
        ("report run run --output=mine.html", "no earlier output"),
        ("inspect --data_dir=pets --output=a.png", "no earlier output"),
    ],
)
def test_an_output_replaces_nothing_of_the_users(here, command, arguments, message):
    before = snapshot(here)
    outcome = command("capsjax", *arguments.split())
    assert (outcome.status, message in outcome.err) == (1, True), outcome
    assert snapshot(here) == before


@pytest.mark.parametrize(
    "arguments",
    [
        "predict --workdir=run a.png",
        "evaluate --workdir=run --data_dir=pets",
        "report run run",
        "inspect --data_dir=pets --flip",
    ],
)
def test_an_earlier_output_is_replaced_and_another_file_on_request(here, command, arguments):
    def status(*more):
        return command("capsjax", *arguments.split(), *more).status

    assert [status("--output=run/new"), status("--output=run/new")] == [0, 0]
    assert status("--output=mine.html", "--overwrite") == 0
    assert (here / "mine.html").read_bytes()[:5] == (here / "run/new").read_bytes()[:5]


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("predict --workdir=run a.png --output=out", "out"),
        ("predict --workdir=run pets --output=pets/out.csv", "pets/out.csv"),
        ("predict --pretrained=mnist x.npy --reconstructions=out", "out/00000-x_npy_0_.png"),
        ("evaluate --workdir=run --output=out", "out"),
        ("report run run --output=out", "out"),
        ("inspect --data_dir=pets --output=out", "out"),
        ("export --workdir=run", "run/export/model.json"),
        ("export --workdir=run", "run/export/model.stablehlo"),
    ],
)
def test_an_output_that_was_edited_is_the_users(here, command, arguments, output):
    np.save("x.npy", np.zeros((1, 28, 28, 1), np.uint8))
    for _ in range(2):
        succeed(command, *arguments.split())
    edited = (here / output).read_bytes()[:-2] + b"?\n"
    (here / output).write_bytes(edited)
    before, is_among_data = snapshot(here), output.startswith("pets")
    why = "among the data" if is_among_data else "has been changed since"
    assert why in refusal(command, *arguments.split()) and snapshot(here) == before
    assert command("capsjax", *arguments.split(), "--overwrite").status == is_among_data
    assert ((here / output).read_bytes() == edited) == is_among_data


def test_an_output_is_ours_only_under_its_name_and_for_its_command(here, command):
    succeed(command, "predict", "--workdir=run", "--output=out/a.csv", "a.png")
    os.rename("out", "moved")
    succeed(command, "predict", "--workdir=run", "--output=moved/a.csv", "--top_k=2", "b.png")
    assert [(row["path"], len(row)) for row in rows_of("moved/a.csv")] == [("b.png", 8)]
    write_files(here, {"moved/kept.csv": (here / "moved/a.csv").read_bytes()})
    for arguments in ("predict a.png --output=moved/kept.csv", "evaluate --output=moved/a.csv"):
        assert "no earlier output" in refusal(command, *arguments.split(), "--workdir=run")


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    """A run on a table, named by a relative path, whose images lie outside its folder."""
    files = class_files(count=8, prefix="photos/")
    rows = [f"../{name},{number}.5,{number % 3}.25\n" for number, name in enumerate(files)]
    files["tables/all.csv"] = "".join(["file,=1+1,weight\n", *rows]).encode()
    folder = write_files(tmp_path_factory.mktemp("listing"), files)
    flags = ("--data_dir=tables", "--label_column==1+1,weight", "--workdir=run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiment, "prepare", lambda _: [])
        patch.chdir(folder)
        commands.main([*TRAIN, *flags])
    return folder


@pytest.mark.parametrize("output", ["photos/cat/0.png", "tables/all.csv"])
@pytest.mark.parametrize(
    "arguments",
    [
        "predict --workdir={0}/run {0}/photos/dog",
        "evaluate --workdir={0}/run",
        "report {0}/run {0}/run",
        "inspect --labels={0}/tables/all.csv --label_column=weight",
        "export --workdir={0}/run",
    ],
)
def test_a_runs_data_are_safe_wherever_they_lie(listing, command, arguments, output):
    target = listing / output
    if arguments.startswith("export"):
        os.symlink(target, "model.json")
    flags = ("--overwrite", f"--output={'.' if arguments.startswith('export') else target}")
    before = snapshot(listing / "photos") | snapshot(listing / "tables")
    assert "would be lost" in refusal(command, *arguments.format(listing).split(), *flags)
    assert snapshot(listing / "photos") | snapshot(listing / "tables") == before


def test_the_images_of_a_table_to_evaluate_are_safe_but_not_their_neighbours(listing, command):
    files = class_files(count=2, prefix="new/")
    rows = "".join(f"../{name},1.5,{k}.25\n" for k, name in enumerate(list(files)[1:]))
    here = write_files(pathlib.Path(), files | {"t/new.csv": f"file,=1+1,weight\n{rows}".encode()})
    arguments = ("evaluate", f"--workdir={listing}/run", "--labels=t/new.csv", "--overwrite")
    assert "among the data" in refusal(command, *arguments, "--output=new/cat/1.png")
    assert (here / "new/cat/1.png").read_bytes() == files["new/cat/1.png"]
    succeed(command, *arguments, "--output=new/cat/0.png")


def test_a_column_named_like_a_formula_stays_text(listing, command):
    arguments = (f"--workdir={listing}/run", "--output=out.csv", listing / "photos/cat/0.png")
    succeed(command, "predict", *arguments)
    assert list(rows_of("out.csv")[0]) == ["path", "'=1+1", "weight", "familiarity"]


def test_a_link_a_pipe_and_a_device_are_written_through(here, command):
    os.symlink("real.csv", "out.csv")
    os.mkfifo("pipe")
    piped = []
    reader = threading.Thread(
        target=lambda: piped.append((here / "pipe").read_bytes()), daemon=True
    )
    reader.start()
    for output in ("out.csv", "pipe", "/dev/null"):
        assert command("capsjax", "predict", "--workdir=run", f"--output={output}", "a.png")[0] == 0
    reader.join(10)
    assert piped == [(here / "real.csv").read_bytes()] and piped[0].startswith(b"path,label")
    assert (here / "out.csv").is_symlink() and (here / "pipe").is_fifo()


@pytest.mark.parametrize(
    "name",
    ["result.json", "report.html", "figures/mine.png", "checkpoints/4.best/w", "config.json"],
)
def test_a_folder_with_files_of_a_runs_names_is_no_workdir(here, command, name):
    write_files(here / "mine", {name: b"{}"})
    outcome = command("capsjax", *TRAIN, "--data_dir=pets", "--workdir=mine")
    assert outcome.status == 1 and "another --workdir" in outcome.err
    assert snapshot(here / "mine") == {here / "mine" / name: b"{}"}


def test_figures_are_drawn_later_and_spare_the_users_own(here, command, trained):
    write_files(here, {"run/figures/confusion.png": b"mine"})
    flags = (f"--data_dir={trained[0]}/pets", "--skip_unreadable", "--workdir=run", "--figures")
    outcome = command("capsjax", *TRAIN, *flags)
    assert "already finished" in outcome.out and "confusion.png is not this run's" in outcome.err
    assert (here / "run/figures/confusion.png").read_bytes() == b"mine"
    assert Image.open("run/figures/learning_curves.png").width > 100


def test_the_summary_and_the_warnings_are_printed_and_kept(trained):
    folder, outcome = trained
    page = (folder / "run/report.html").read_text()
    for text in (outcome.out, page.replace("&#39;", "'")):
        assert "8 training, 2 validation, 2 test" in text and "'cat' 4" in text
        assert "colour images of 12×12" in text and ".docx" in text
    assert "broken.png" in outcome.err and "broken.png" in page


def test_inspect_gives_that_summary_and_a_sheet_without_training(here, command, trained):
    outcome = command("capsjax", "inspect", "--data_dir=pets", "--model=cnn")
    (classes,) = (x for x in trained[1].out.splitlines() if x.startswith("Classes"))
    assert classes in outcome.out and not (here / "runs").exists()
    assert Image.open("examples.png").width > 400


def test_names_are_shown_as_text(here, command, trained):
    write_files(here, {"bad\x1b[2J\nname.png": b""})
    outcomes = [
        trained[1],
        command("capsjax", "predict", "--workdir=run", "--top_k=2", "pets"),
        command("capsjax", "evaluate", "--workdir=run", "--data_dir=pets"),
    ]
    for outcome in outcomes:
        assert r"red\x1b[31m\ndog" in outcome.out and "\x1b" not in outcome.out + outcome.err
    refusal = command("capsjax", "predict", "--workdir=run", "bad\x1b[2J\nname.png").err
    assert r"bad\x1b[2J\nname.png" in refusal


def test_evaluate_takes_the_runs_own_test_split(here, command):
    outcome = command("capsjax", "evaluate", "--workdir=run", "--split=test")
    assert "on 2 examples of the test split" in outcome.out, outcome


@pytest.mark.parametrize("module", ["capsjax", "experiments.mnist"])
def test_ctrl_c_during_the_imports_ends_quietly(module, tmp_path):
    # A job in the background, as a CI's may be, would pass on that it ignores the signal.
    heeding = "import os, signal, sys; signal.signal(2, signal.SIG_DFL); "
    heeding += "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    process = subprocess.Popen(
        [sys.executable, "-c", heeding, "-X", "importtime", "-m", module, "--help"],
        cwd=processes.ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    while "jax._src" not in process.stderr.readline():
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    status, out, err = processes.finish(process)
    assert (status, out, "Traceback" in err) == (-signal.SIGINT, "", False)
