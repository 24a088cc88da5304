"""A MkDocs hook that adds the files outside `docs/` to the site, so that links work in both."""

import json
import pathlib
import re

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).parents[1]
_LINKED = ("README.md", "WORKSPACE.md", "LICENSE", "capsjax/**/README.md", "examples/*.*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds a page for each file that the manual may link to."""
    for path in sorted(path for pattern in _LINKED for path in ROOT.glob(pattern)):
        address = path.relative_to(ROOT).with_suffix(".md").as_posix()
        files.append(File.generated(config, address, content=_as_page(path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """On the site, the repository's root and `docs/` are one folder, and every file is a page."""
    markdown = re.sub(r"\]\((docs|\.\.)/", "](", markdown)
    return re.sub(r"\]\((LICENSE|examples/\w+)(\.\w+)?\)", r"](\1.md)", markdown)


def _as_page(path: pathlib.Path) -> str:
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return text
    if path.suffix == ".ipynb":
        return "\n\n".join(map(_cell, json.loads(text)["cells"]))
    return f"# {path.name}\n\n```{'python' if path.suffix == '.py' else 'text'}\n{text}```\n"


def _cell(cell: dict) -> str:
    source = "".join(cell["source"])
    if cell["cell_type"] == "markdown":
        return source
    pictures = ("".join(x["data"]["image/png"]).strip() for x in cell["outputs"])
    return f"```python\n{source}\n```" + "".join(
        f"\n\n![The cell's figure](data:image/png;base64,{picture})" for picture in pictures
    )
