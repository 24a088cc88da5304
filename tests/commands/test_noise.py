"""A command shows what libraries and plugins warn of, but for the noise that it knows."""

from tests import processes

PLUGIN = """
import atexit, io, logging, warnings

import jax
from matplotlib.figure import Figure

warnings.warn("said on loading", DeprecationWarning)
logging.getLogger("polite").addHandler(logging.NullHandler())
logging.getLogger("loud").addHandler(logging.StreamHandler())

@atexit.register
def later():
    warnings.warn("said later")
    logging.getLogger("polite.part").warning("a logged warning")
    logging.getLogger("loud.part").warning("logged with a handler")
    logging.getLogger("gcsfs").error("a logged error")

    logging.getLogger("polite").info("noise")
    logging.getLogger("gcsfs").error("_request out of retries on exception: noise")
    figure = Figure()
    figure.suptitle("猫")
    figure.savefig(io.BytesIO())

jax.jit(lambda x: x + 1)(0)
"""


def test_each_warning_is_shown_once_and_known_noise_never(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(PLUGIN, "utf-8")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", f"{tmp_path}/plugin.py/cache")
    err = processes.run("capsjax", "report", f"--plugins={tmp_path}/plugin.py").err
    lines = [line for line in err.splitlines() if not line.startswith(" ")]  # less quoted source
    expected = ["said on loading", "cannot be written", "Name at least one run", "said later"]
    expected += ["a logged warning", "logged with a handler", "a logged error"]
    assert len(lines) == len(expected) and all(map(str.__contains__, lines, expected)), err
