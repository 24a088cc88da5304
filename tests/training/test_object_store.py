"""`gs://` addresses, through the real gcsfs, on a store on loopback that can fail."""

import io
import signal
import sys
import threading
import time

import fsspec
import numpy as np
import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

from capsjax.analysis.gallery import Gallery
from capsjax.data import DataConfig, load_dataset
from capsjax.errors import CapsjaxError, MissingExtra
from capsjax.inference import load, load_pretrained
from capsjax.storage import checkpoints, lock, remote
from capsjax.storage.directory import RunDirectory
from capsjax.storage.files import as_path, write_file
from capsjax.training import recording, train
from capsjax.training.engine import Engine
from tests import processes
from tests.data.test_sources import FILES, assert_is_the_data
from tests.helpers import assert_close, assert_identical
from tests.training.tasks import CONFIG, Regressor, compiled_once, regression, remember_fingerprints

RUN = "gs://bucket/run"
TASK = compiled_once()
CONSTANT = CONFIG.override(schedule="constant")


@pytest.fixture(autouse=True)
def traced_once(monkeypatch):
    remember_fingerprints(monkeypatch)


@pytest.fixture
def hurried(store, monkeypatch):
    """Seconds become hundredths, and gcsfs's own pauses between attempts vanish."""
    import gcsfs.retry

    monkeypatch.setattr(gcsfs.retry.random, "random", lambda: -100)
    for module, name in [
        (remote, "RETRY_SECONDS"),
        (remote, "SECONDS_BETWEEN_WRITES"),
        (recording, "UPLOAD_SECONDS"),
        (lock, "RENEWAL_SECONDS"),
        (store, "seconds_between_writes"),
    ]:
        monkeypatch.setattr(module, name, getattr(module, name) / 100)
    return store


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return train(TASK, CONSTANT, tmp_path_factory.mktemp("local"))


def assert_ends_like(local, store):
    assert_identical(load(RUN, model=Regressor()).variables, local.variables)
    metrics = local.directory.path / "metrics.jsonl"
    assert store.objects["run/metrics.jsonl"] == metrics.read_bytes()
    assert RunDirectory(RUN).read_result()["test_loss"] == local.result["test_loss"]
    assert not [name for name in store.objects if name.endswith((".partial", ".lease"))]


def before_step(monkeypatch, actions):
    """Calls `actions[n]` when `n` steps are done."""
    advance = Engine.advance

    def hooked(engine, *arguments):
        actions.get(engine.step, lambda: None)()
        return advance(engine, *arguments)

    monkeypatch.setattr(Engine, "advance", hooked)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_run_that_dies_in_an_upload_resumes_exactly(hurried, local, monkeypatch):
    write_json = checkpoints.write_json

    def die_at_the_end(path, manifest):
        if manifest["progress"]["step"] == 12:
            raise SystemExit
        write_json(path, manifest)

    train(TASK, CONSTANT.override(steps=4), RUN)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoints, "write_json", die_at_the_end)
        train(TASK, CONSTANT, RUN)
    assert "run/checkpoints/12.partial" in hurried.objects
    hurried.objects["run/.lease"] = b"a killed run's"
    train(TASK, CONSTANT, RUN)
    assert_ends_like(local, hurried)
    assert any(name.startswith("run/tensorboard/") for name in hurried.objects)


@pytest.mark.parametrize("status", [503, 429, 403])
def test_training_goes_on_while_the_store_is_away(hurried, local, monkeypatch, capsys, status):
    def leave():
        hurried.fault = lambda *_: status

    def come_back_later():
        """Only the last step brings it back, so a loop that waited for it would never end."""
        until(lambda: hurried.refused[status] > 30)  # gcsfs alone gives up after 6
        threading.Timer(0.5, setattr, (hurried, "fault", lambda *_: None)).start()

    before_step(monkeypatch, {2: leave, 11: come_back_later})
    train(TASK, CONSTANT, RUN)
    assert_ends_like(local, hurried)
    assert "again for up to 30 minutes" in capsys.readouterr().err


def test_the_best_checkpoint_of_an_outage_is_kept(hurried, monkeypatch, tmp_path):
    # Higher is better here, so the first validation stays the best.
    task, config = regression(higher_is_better=True), CONSTANT.override(checkpoint_every=2)
    expected = train(task, config, tmp_path)
    assert expected.result["best_step"] <= 4
    faults = {1: lambda *_: 403, 11: lambda *_: None}
    actions = {step: lambda x=x: setattr(hurried, "fault", x) for step, x in faults.items()}
    before_step(monkeypatch, actions)
    assert_identical(train(task, config, RUN).variables, expected.variables)


@pytest.mark.parametrize(("status", "words"), [(503, "Unavailable"), (403, "No access")])
def test_a_store_that_stays_away_ends_the_run_with_its_cause(hurried, monkeypatch, status, words):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.5)
    train(TASK, CONSTANT.override(steps=4), RUN)
    before_step(monkeypatch, {5: lambda: setattr(hurried, "fault", lambda *_: status)})
    with pytest.raises(CapsjaxError, match=f"gs://bucket/run/.*{words}"):
        train(TASK, CONSTANT, RUN)
    hurried.fault = lambda *_: None
    assert RunDirectory(RUN).checkpoints.latest().step == 4


def test_an_address_that_never_answers_is_not_waited_for(hurried, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{processes.free_address()}")
    with pytest.raises(CapsjaxError, match=r"Cannot open gs://bucket/run: Cannot connect"):
        as_path(RUN)


@pytest.mark.parametrize(
    "refused", ["checkpoints/8/manifest.json", "checkpoints/8/variables", "checkpoints", "metrics"]
)
def test_what_cannot_be_read_is_neither_damaged_nor_absent(hurried, local, capsys, refused):
    train(TASK, CONSTANT.override(steps=8), RUN)
    before = {name: x for name, x in hurried.objects.items() if name != "run/config.json"}
    hurried.fault = lambda _, name: 403 if name.startswith(f"run/{refused}") else None
    with pytest.raises(CapsjaxError, match=f"Cannot read gs://bucket/run/{refused}.*No access"):
        train(TASK, CONSTANT, RUN)
    assert "damaged" not in capsys.readouterr().err
    assert before.items() <= hurried.objects.items()
    hurried.fault = lambda *_: None
    train(TASK, CONSTANT, RUN)
    assert_ends_like(local, hurried)


def test_a_second_load_sees_what_another_process_has_saved(hurried, local):
    first = train(TASK, CONSTANT.override(steps=4), RUN)
    assert_identical(load(RUN, model=Regressor()).variables, first.variables)
    for path in local.directory.path.walk():
        for file in (path[0] / name for name in path[2]):
            hurried.objects[f"run/{file.relative_to(local.directory.path)}"] = file.read_bytes()
    assert_identical(load(RUN, model=Regressor()).variables, local.variables)


def test_no_object_is_written_twice_in_a_second(store, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 1.1)
    train(TASK, CONSTANT.override(checkpoint_every=2), RUN)
    gallery = Gallery(RunDirectory(RUN))
    for name in ("a.gif", "b.gif"):
        gallery.add_file(name, b"", "A caption.")
    assert list(gallery.captions()) == ["a.gif", "b.gif"]
    assert not store.refused


def test_a_live_run_keeps_others_out(hurried, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    with lock.exclusive(as_path(RUN)), pytest.raises(CapsjaxError, match="Another run"):
        train(TASK, CONFIG, RUN)


def test_a_run_that_lost_its_lease_stops_and_writes_no_more(hurried, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 4)
    before_step(monkeypatch, {1: lambda: hurried.objects.update({"run/.lease": b"another's"})})
    with pytest.raises(CapsjaxError, match="Another run"):
        train(TASK, CONSTANT, RUN)
    assert hurried.objects["run/.lease"] == b"another's"
    assert not RunDirectory(RUN).checkpoints.steps()


def test_a_run_that_was_cut_off_in_a_save_spares_its_successors_checkpoints(hurried):
    def take_over(method, name):
        if (
            name == "run/checkpoints/4/manifest.json"
            and "run/checkpoints/99/x" not in hurried.objects
        ):
            time.sleep(0.3)  # the renewals begin to fail
            hurried.objects |= {"run/.lease": b"the successor's", "run/checkpoints/99/x": b""}
            time.sleep(1)  # one that had checked the lease just before is refused too
        is_cut_off = "run/checkpoints/4.partial" in hurried.objects
        return 503 if is_cut_off and (method, name) == ("POST", "run/.lease") else None

    hurried.fault = take_over
    with pytest.raises(CapsjaxError, match="Another run"):
        train(TASK, CONSTANT.override(steps=4), RUN)
    assert "run/checkpoints/99/x" in hurried.objects
    assert hurried.objects["run/.lease"] == b"the successor's"


def test_a_crash_waits_for_the_checkpoints_on_their_way(hurried, monkeypatch):
    def crash():
        threading.Timer(0.5, setattr, (hurried, "fault", lambda *_: None)).start()
        raise MemoryError

    before_step(monkeypatch, {2: lambda: setattr(hurried, "fault", lambda *_: 403), 9: crash})
    with pytest.raises(MemoryError):
        train(TASK, CONSTANT, RUN)
    assert RunDirectory(RUN).checkpoints.latest().step == 8


def test_a_large_object_is_uploaded_in_parts(hurried):
    data = np.random.default_rng(0).bytes(51 * 2**20)
    hurried.fault = lambda *_: 503 if hurried.parts and hurried.refused[503] < 10 else None
    write_file(as_path(RUN) / "large", data)
    assert hurried.refused[503] == 10
    assert (as_path(RUN) / "large").read_bytes() == data


def test_data_come_from_a_store(hurried):
    hurried.objects |= {f"data/MNIST/raw/{name}": data for name, data in FILES.items()}
    hurried.objects["data/MNIST/"] = b""  # as the console marks a folder
    assert_is_the_data(load_dataset(DataConfig(data_dir="gs://bucket/data")))
    with pytest.raises(CapsjaxError, match="only gs://, s3:// and az://"):
        load_dataset(DataConfig(data_dir="ftp://127.0.0.1/data"))


def test_images_are_found_and_read_through_an_outage(hurried):
    digits = load_dataset(DataConfig(dataset="mnist_sample")).test.batch(np.arange(2))
    for name, image in zip(("a.png", "deeper/no_suffix"), digits["image"], strict=True):
        Image.fromarray(image[..., 0]).save(buffer := io.BytesIO(), "PNG")
        hurried.objects[f"images/{name}"] = buffer.getvalue()
    hurried.fault = lambda _, name: 503 if "deeper/" in name and hurried.refused[503] < 30 else None
    ((names, prediction),) = load_pretrained().predict_files(["gs://bucket/images"])
    assert names == ["gs://bucket/images/a.png", "gs://bucket/images/deeper/no_suffix"]
    assert prediction.labels.tolist() == digits["label"].tolist()


@pytest.mark.parametrize("scheme", ["s3", "az"])
def test_other_stores_get_their_own_client_even_beside_tensorflow(store, monkeypatch, scheme):
    class Client(MemoryFileSystem):
        store, pseudo_dirs = {}, [""]

    monkeypatch.setattr(epath.gpath, "_is_tf_installed", lambda: True)
    monkeypatch.setattr(fsspec, "filesystem", lambda name, **_: {scheme: Client}[name]())
    write_file(as_path(f"{scheme}://bucket/run") / "file", b"data")
    assert [file.getvalue() for file in Client.store.values()] == [b"data"]


def test_a_missing_client_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(MissingExtra, match=r"s3://bucket/run needs s3fs\. Run `pip install s3fs`"):
        as_path("s3://bucket/run")


def test_tfds_leaves_a_virtual_machine_its_credentials(store, monkeypatch, tmp_path):
    store.token, store.objects["file"] = "secret", b"data"
    monkeypatch.delenv("NO_GCE_CHECK")
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
        monkeypatch.setenv(name, store.host)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    outcome = processes.succeed("tests.training.on_a_google_vm")
    assert outcome.out == "b'data' []\n"


@pytest.mark.slow
def test_a_pods_job_is_killed_resumes_and_ends(store, local, monkeypatch):
    """The hosts' two numberings differ, the directory is in the store, and nothing is hurried."""
    flags = (f"--workdir={RUN}", "--schedule=constant", "--plugins=tests/training/swapped_ids.py")
    each = [("--die_at=manifest:2",), ()]
    killed = processes.run_cluster("tests.training.tasks", *flags, each=each, devices=1)
    assert killed[0].status == -signal.SIGKILL, killed
    del store.objects["run/.lease"]  # which spares the wait for it to run out
    leader, other = processes.run_cluster("tests.training.tasks", *flags, devices=1)
    assert (leader.status, other.status) == (0, 0), leader.err + other.err
    assert "Resuming from step" in leader.out
    assert_close(load(RUN, model=Regressor()).variables, local.variables, 1e-4)
    assert not store.refused
