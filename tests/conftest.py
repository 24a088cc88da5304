import os
import shutil
import signal

import pytest
from huggingface_hub import constants as hub_constants

from capsjax import cli
from capsjax.cli import commands, doctor, experiment
from capsjax.errors import CapsjaxError
from capsjax.inputs import INPUTS
from capsjax.layers import ROUTERS
from capsjax.models import MODELS
from capsjax.native import library
from capsjax.storage import remote
from capsjax.tasks import TASKS
from tests.processes import Outcome
from tests.store import serving

# Importing one of these plugins, as the search for doctests would, changes the process.
collect_ignore = ["commands/brief_doctor.py", "training/swapped_ids.py"]

# A shell's background job starts with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line("markers", "pure_jax: calls no kernel, so `make test-jax` omits it")


@pytest.fixture(autouse=True)
def pure_jax_is_true(request, monkeypatch):
    if request.node.get_closest_marker("pure_jax"):
        monkeypatch.setattr(library, "status", lambda: pytest.fail("It is marked `pure_jax`."))


@pytest.fixture
def store(monkeypatch):
    """A bucket on loopback, for this process and those that it starts."""
    with serving() as served:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{served.host}")
        remote.store_for.cache_clear()
        yield served
    remote.store_for.cache_clear()


@pytest.fixture
def from_the_hub(monkeypatch):
    """Calls a reader of a backbone's files with this machine's own cache, or skips the test."""
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", f"{hub_constants.HF_HOME}/hub")

    def read(reader, kind):
        try:
            return reader(kind, None, offline=False)
        except CapsjaxError as error:
            if "not on this machine" not in str(error):
                raise
            pytest.skip(str(error))

    return read


@pytest.fixture
def browser():
    """A page in Chromium that can reach only this machine, and the addresses that it asks for."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    chromium, requests = next(filter(None, map(shutil.which, names)), None), []
    if not chromium and not os.environ.get("CAPSJAX_REQUIRE_BROWSER"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        flags = [rules, "--disable-quic", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.on("request", lambda request: requests.append(request.url))
        yield page, requests


@pytest.fixture
def own_registries(monkeypatch):
    """What the test registers is forgotten after it."""
    for registry in (ROUTERS, MODELS, INPUTS, TASKS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, which it leaves unchanged."""
    for module in (experiment, commands, doctor):
        monkeypatch.setattr(module, "prepare", lambda config: [])
    monkeypatch.chdir(tmp_path)

    def run(program, *arguments):
        status, arguments = 0, list(map(str, arguments))
        try:
            commands.main(arguments) if program == "capsjax" else cli.main(program, arguments)
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
