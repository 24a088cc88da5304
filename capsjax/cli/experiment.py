"""The command line of a study, such as `python -m experiments.mnist`."""

import dataclasses
import shlex
import sys
from collections.abc import Sequence

from capsjax.cli import flags
from capsjax.cli.process import ProcessConfig, prepare, reporting_errors, run_plugin
from capsjax.config import Config, option
from capsjax.console import keeping_warnings
from capsjax.stages.request import Study
from capsjax.storage.files import is_remote


@dataclasses.dataclass(frozen=True)
class _Launch(Config):
    """The run."""

    preset: str = option(
        Study.default_preset, "The settings to start from. Any flag overrides them."
    )
    workdir: str | None = option(
        None,
        "The run directory, or an address such as gs://. A run that is there is resumed, "
        "with its own settings. By default runs/NAME-HASH.",
    )


def main(study: Study, arguments: Sequence[str] | None = None) -> None:
    """Runs `study` as the flags in `arguments` say. By default they are the command line's."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    named = [x.removeprefix("--preset=") for x in arguments if x.startswith("--preset=")]
    preset = named[-1] if named else study.default_preset
    program = study.program or f"python -m experiments.{study.name}"
    usage = (
        f"{study.summary}\n\nUsage: {program} [flags]\n"
        f"Presets: {', '.join(study.presets)}. The defaults below are those of {preset}."
    )
    with reporting_errors(), keeping_warnings():
        (process_flags,), _ = flags.parse(arguments, [ProcessConfig()], None)
        process = ProcessConfig().override(**process_flags)
        # Plugins add flags, and a store may be slow to give a run's settings, so the process is set
        # up before those. Otherwise a mistake need not wait for a cluster.
        is_early = bool(process.plugins) or any(map(is_remote, arguments))
        if flags.asks_for_help(arguments):
            for plugin in process.plugins:
                run_plugin(plugin)
            study.request(preset)  # a wrong name is refused
        elif is_early:
            prepare(process)
        configs = (_Launch(preset), study.resolve(preset, {}), ProcessConfig())
        (launch, given, _), rest = flags.parse(arguments, configs, usage)
        flags.refuse_operands(rest)
        command = f"{program} {shlex.join(arguments)}".strip()
        request = study.request(**launch, command=command, **given)
        if not is_early:
            prepare(process)
        assert study.run
        study.run(request)
