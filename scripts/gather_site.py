"""Gathers the manual in `build/docs` with the files that it links to, for Zensical to build."""

import json
import pathlib
import re
import shutil

from scripts import make_playground

ROOT = pathlib.Path(__file__).parents[1]
_LINKED = (
    "README.md",
    "CHANGELOG.md",
    "WORKSPACE.md",
    "LICENSE",
    "capsjax/**/README.md",
    "examples/*.*",
)
_LINKED_SOURCES = ("capsjax/models/table.py",)


def main() -> None:
    folder = ROOT / "build/docs"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs", folder)
    for path in (path for pattern in (*_LINKED, *_LINKED_SOURCES) for path in ROOT.glob(pattern)):
        page = folder / path.relative_to(ROOT).with_suffix(".md")
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(_as_page(path), "utf-8")
    make_playground.main(folder / "play")
    for page in folder.glob("*.md"):
        page.write_text(_relinked(page.read_text("utf-8")), "utf-8")


def _relinked(markdown: str) -> str:
    """On the site, the repository's root and `docs/` are one folder, and every file is a page."""
    markdown = re.sub(r"\]\((docs|\.\.)/", "](", markdown)
    return re.sub(r"\]\((LICENSE|(?:examples|capsjax)/[\w/]+)(\.\w+)?\)", r"](\1.md)", markdown)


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


if __name__ == "__main__":
    main()
