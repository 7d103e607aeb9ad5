"""Run by each Python that is started under `pytest --windows-files`."""

import open_files

open_files.impose(setattr)
