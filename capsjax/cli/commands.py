"""The `capsjax` command, which trains on a user's own data and works on finished runs."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import capsjax
from capsjax.cli import doctor, experiment, flags, inspecting, predicting, training
from capsjax.cli.process import ProcessConfig, prepare, reporting_errors
from capsjax.config import Config, option
from capsjax.console import say
from capsjax.errors import CapsjaxError
from capsjax.inference.export import FORMATS, PLATFORMS
from capsjax.storage.directory import RunDirectory
from capsjax.storage.files import as_path
from capsjax.storage.outputs import Outputs


@dataclasses.dataclass(frozen=True)
class ReportConfig(Config):
    """The reports."""

    workdir: str | None = option(None, "A run, as an alternative to naming it after the flags.")
    output: str = option("comparison.html", "Where the comparison of several runs goes.")
    overwrite: bool = option(False, predicting.OVERWRITE)


def report(config: ReportConfig, runs: list[str]) -> None:
    """Rebuilds each run's report.html, and compares the runs if there are several."""
    from capsjax.analysis.report import comparison_page, write_report

    directories = [RunDirectory(run) for run in [config.workdir, *runs] if run]
    if not directories:
        raise CapsjaxError("Name at least one run directory: capsjax report RUN...")
    for directory in directories:
        write_report(directory)
        say(f"Wrote {directory.path / 'report.html'}")
    if len(directories) > 1:
        outputs = Outputs("report", overwrite=config.overwrite)
        for directory in directories:
            outputs = outputs.sparing(directory.require_config()["config"], directory.path)
        outputs.write({config.output: comparison_page(directories)})
        say(f"Wrote {as_path(config.output)}")


@dataclasses.dataclass(frozen=True)
class ExportConfig(predicting.TrainedConfig):
    """The export."""

    format: str = option("stablehlo", "For JAX and IREE, or for ONNX Runtime.", choices=FORMATS)
    output: str | None = option(None, "The folder to write. By default export/ in the run.")
    overwrite: bool = option(False, predicting.OVERWRITE)
    batch_size: int | None = option(
        None, "Fix the batch, as IREE needs. By default it may vary.", at_least=1, at_most=2**16
    )
    platform: str | None = option(
        None, "By default all three, or cpu with --batch_size.", choices=PLATFORMS
    )


def export(config: ExportConfig) -> None:
    """Writes a run's model as ONNX or StableHLO, for use without capsjax."""
    run, folder = config.load(), config.output or f"{config.workdir or '.'}/export"
    how = {
        name: getattr(config, name) for name in ("format", "overwrite", "batch_size", "platform")
    }
    say(f"Wrote {', '.join(run.export(folder, **how))} to {as_path(folder)}")


class _Command(NamedTuple):
    """`run` takes the options, and then the other arguments if the command has `operands`."""

    run: Callable[..., None]
    config: type[Config]
    operands: str = ""


_COMMANDS = {
    "predict": _Command(predicting.predict, predicting.PredictConfig, "PATH..."),
    "evaluate": _Command(predicting.evaluate, predicting.EvaluateConfig),
    "report": _Command(report, ReportConfig, "RUN..."),
    "export": _Command(export, ExportConfig),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command that the first argument names."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    summaries: dict[str, str | None] = {"inspect": inspecting.__doc__, "train": training.__doc__}
    summaries |= {each: x.run.__doc__ for each, x in _COMMANDS.items()}
    summaries["doctor"] = doctor.__doc__
    with reporting_errors():
        if name == "--version":
            print(f"capsjax {capsjax.__version__}")
        elif name in ("-h", "--help", "help"):
            print("Usage: capsjax COMMAND [flags]. Each command has a --help of its own.\n")
            for each, summary in summaries.items():
                print(f"  {each:10}{summary}")
        elif name == "train":
            experiment.main(training.STUDY, rest)
        elif name == "inspect":
            experiment.main(inspecting.STUDY, rest)
        elif name == "doctor":
            doctor.main(rest)
        elif name in _COMMANDS:
            _run(name, rest)
        else:
            raise CapsjaxError(f"There is no command '{name}'. Choose from {', '.join(summaries)}.")


def _run(name: str, arguments: list[str]) -> None:
    command = _COMMANDS[name]
    usage = f"{command.run.__doc__}\n\nUsage: capsjax {name} [flags] {command.operands}"
    (given, process), operands = flags.parse(arguments, [command.config(), ProcessConfig()], usage)
    if not command.operands:
        flags.refuse_operands(operands)
    config = command.config().override(**given)
    prepare(ProcessConfig().override(**process))
    command.run(config, *([operands] if command.operands else []))
