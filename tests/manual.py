"""Running the examples of the manual."""

import os
import re
import shlex
import shutil

from support import ROOT, python

BLOCK = re.compile(r"(?:<!-- (\w+):? ?(\S*) -->\n)?```(\w+)\n(.*?)```", re.S)
"""The mark above a block, such as `needs: s3`, `file: room.csv` or `output`; then its language and its text."""
DEMO = "trajlake demo --into lake"


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def run_examples(page, folder, lake, needs=""):
    """Run a page's commands and Python in order, as one program. `folder` gets only what the page tells of.

    `lake` stands for the one that the demo makes. A block below <!-- needs: NAME --> runs only when `needs` is that
    name, and then only those run. What stands below <!-- output --> must have been printed.
    """
    text = page.read_text(encoding="utf-8")
    if DEMO in text:
        shutil.copytree(lake, folder / "lake")
    if "](tutorial/office.csv)" in text:
        shutil.copy(ROOT / "docs/tutorial/office.csv", folder)
    if page.name == "README.md":
        shutil.copytree(ROOT / "docs/tutorial", folder / "docs/tutorial")
    lines, outputs = [], []
    for mark, name, language, code in blocks(page):
        if mark == "file":
            (folder / name).write_text(code, encoding="utf-8")
        elif name != needs:
            continue
        elif mark == "output":
            outputs.append(code)
        elif language == "python":
            lines.append(f"exec({code!r}, space)")
        elif language == "sh":
            for command, *arguments in map(shlex.split, code.splitlines()):
                assert command in ("trajlake", ".venv/bin/trajlake")
                lines.append(f"assert main({arguments!r}) == 0, {arguments!r}")
    assert lines
    start = ["from trajlake.cli import main", "space = {'__name__': '__main__'}"]
    as_on_a_terminal = os.environ | {"PYTHONIOENCODING": "utf-8"}
    done = python("\n".join(start + lines), cwd=folder, env=as_on_a_terminal, encoding="utf-8")
    printed = done.stdout.replace(os.sep, "/").replace(f"{folder.as_posix()}/", "")
    for output in outputs:
        assert output in printed
