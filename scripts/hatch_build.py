"""The build's hook that compiles the native kernels. Without a compiler the build goes on."""

import pathlib
import runpy
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging import tags


class KernelHook(BuildHookInterface):
    """An editable installation gets its libraries in the checkout, and a wheel inside it."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compiling = runpy.run_path(f"{self.root}/capsjax/native/build.py")
        self._temporary = tempfile.TemporaryDirectory(prefix="capsjax-")
        is_editable = version == "editable"
        folder = compiling["PACKAGE"] if is_editable else pathlib.Path(self._temporary.name)
        try:
            libraries = compiling["build"](folder)
        except compiling["BuildError"] as error:
            self.app.display_warning(f"capsjax will run without its native kernels: {error}")
            return
        if not is_editable:
            build_data["force_include"] |= {str(x): f"capsjax/native/{x.name}" for x in libraries}
            # They are plain shared libraries, which any version of Python can load.
            platform = next(
                x for x in tags.platform_tags() if "manylinux" not in x and "musl" not in x
            )
            build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary.cleanup()
