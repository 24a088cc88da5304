"""What the product shows of itself: each command's flags, and the names on the API page."""

import ast
import contextlib
import importlib
import inspect
import io
import re

import yaml

from capsjax import cli
from capsjax.cli import commands
from tests.processes import ROOT


def flags_of(command):
    """Those in the help of `capsjax NAME` or `experiments.NAME`, negations included."""
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        if command.startswith("capsjax"):
            commands.main([*command.split()[1:], "--helpfull"])
        else:
            cli.main(importlib.import_module(command).STUDY, ["--helpfull"])
    found = re.findall(r"^  --(\[no\])?(\w+)", text.getvalue(), re.MULTILINE)
    return {name for _, name in found} | {f"no{name}" for boolean, name in found if boolean}


def documented_names():
    """Those on the API page."""
    for module, text in re.findall(r"::: (\S+)\n((?: .*\n)*)", (ROOT / "docs/api.md").read_text()):
        loaded = importlib.import_module(module)
        defined = [x for x in vars(loaded) if getattr(vars(loaded)[x], "__module__", "") == module]
        members = yaml.safe_load(text)["options"].get("members") if text else None
        defined += [
            x for x in vars(loaded) if x.isupper() and f"\n{x} = " in inspect.getsource(loaded)
        ]
        for name in getattr(loaded, "__all__", None) or members or defined:
            if not name.startswith("_"):
                yield f"{module}:{name}"


def template_names():
    """What the experiments and examples take from the package, as their copies do too."""
    for path in [*ROOT.glob("experiments/*.py"), *ROOT.glob("examples/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith(
                ("capsjax", "experiments")
            ):
                for alias in node.names:
                    yield from _imported(node.module, alias, nodes)


def _imported(module, alias, nodes):
    try:
        importlib.import_module(f"{module}.{alias.name}")
    except ModuleNotFoundError:
        return [f"{module}:{alias.name}"]
    return [
        f"{module}.{alias.name}:{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute)
        and getattr(node.value, "id", None) == (alias.asname or alias.name)
    ]
