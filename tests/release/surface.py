"""What a program can rely on, as JSON values: names, flags, presets and parameter paths."""

import contextlib
import importlib
import inspect
import io
import pkgutil
import re

import jax
import jax.numpy as jnp
from flax import traverse_util

from capsjax import cli
from capsjax.cli import commands
from capsjax.models import NetworkConfig, build_model


def study(name):
    return importlib.import_module(f"experiments.{name}").STUDY


def main(command, *arguments):
    """Runs `capsjax NAME` or `experiments.NAME` in this process."""
    if command.startswith("capsjax"):
        commands.main([*command.split()[1:], *arguments])
    else:
        cli.main(study(command.removeprefix("experiments.")), arguments)


def arguments_of(name):
    """The signature of `module:attribute`, or None if it is a value."""
    thing = pkgutil.resolve_name(name)
    if not (inspect.isroutine(thing) or inspect.isclass(thing)):
        return None
    if inspect.isclass(thing) and issubclass(thing, BaseException):
        return None
    return signature_of(thing)


def signature_of(function):
    """`[name, kind, default]` of each argument."""
    return [
        [each.name, each.kind.name, _default(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _default(value):
    """Text that is the same in every process and with every version of JAX, or None."""
    if value is inspect.Parameter.empty:
        return None
    if value is None or isinstance(value, bool | int | float | str | tuple):
        return repr(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def help_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main(command, "--help")
    return out.getvalue()


def subcommands():
    return [f"capsjax {name}" for name in re.findall(r"^  (\w+)", help_of("capsjax"), re.MULTILINE)]


def flags_of(command):
    """Each flag in the command's help, with its `default` and any `choices`."""
    entry = r"^  --(\[no\])?(\w+)(?:=(.*)| \(default: (\w+)\))?\n((?: {6}.*\n)*)"
    flags = {}
    for boolean, name, value, state, text in re.findall(entry, help_of(command), re.MULTILINE):
        flags[name] = {"default": state == "true" if boolean else value}
        if choices := re.search(r"One of (.*)\.$", " ".join(text.split())):
            flags[name]["choices"] = choices[1].split(", ")
    return flags


def preset_of(name, given):
    """What defines the run that a study makes of these options."""
    request = study(name).request(**given)
    settings = request.config.to_dict()
    return {
        "directory": request.directory,
        "length": [settings.get("steps"), settings.get("epochs")],
        "identity": request.config.identity(),
    }


def parameters_of(settings):
    """The shape at each path of a model's variables."""
    if "transform" in settings:
        network = study("autoencoder").request(**settings).config.network
        shape = {"stereo": (40, 40, 2), "lighting": (40, 40, 1)}.get(network.transform, (28, 28, 1))
        model = network.build(shape)
        inputs = [jnp.zeros((1, 2) if network.transform == "shift" else (1, 3, 3))]
    else:
        shape, inputs = (40, 40, 1), []
        model = build_model(NetworkConfig().override(**settings), shape, 10)
    variables = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, *shape)), *inputs)
    flat = traverse_util.flatten_dict(dict(variables), sep="/")
    return {path: list(array.shape) for path, array in flat.items()}
