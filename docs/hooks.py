"""MkDocs's hooks. They add the pages that lie outside docs/, and the reference of the commands."""

import argparse
import os
import re
import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

from trajlake.cli.main import _parser

ROOT = Path(__file__).parents[1]
_sources = tempfile.TemporaryDirectory()


@event_priority(100)
def on_config(config: Any) -> None:
    """mkdocstrings reads sources without importing them, so it needs the folders to lie as they do once installed."""
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    for package, folder in folders.items():
        shutil.copytree(ROOT / folder, Path(_sources.name, *package.split(".")), dirs_exist_ok=True)
    config.plugins["mkdocstrings"].config.handlers["python"]["paths"] = [_sources.name]


def on_files(files: Files, config: Any) -> None:
    for path in (*ROOT.glob("*.md"), *ROOT.glob("examples/**/*.py")):
        name = path.relative_to(ROOT).as_posix().replace("README", "index")
        files.append(File.generated(config, name, abs_src_path=str(path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(r"\]\((docs|\.\.)/", "](", markdown).replace("](README.md", "](index.md")
    return markdown.replace("<!-- commands -->", _commands()) if "<!-- commands -->" in markdown else markdown


def on_page_content(html: str, page: Any, **_: Any) -> str:
    """A docstring names a page by its path."""
    return re.sub(r"docs/(\w+)\.md", r'<a href="\1.html">\g<0></a>', html) if page.file.name == "api" else html


def _commands() -> str:
    os.environ["COLUMNS"] = "92"  # argparse wraps to this, and the page is that wide.
    (commands,) = (action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    return "\n".join(f"## {name}\n\n```text\n{parser.format_help()}```\n" for name, parser in commands.choices.items())
