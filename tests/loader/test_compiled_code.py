import os
from pathlib import Path

import trajlake.loader

from support import python

PROGRAM = """
import numba
from trajlake.loader.pointers import at
print(at.stats.cache_path, repr(numba.config.CACHE_DIR))
"""


def test_compiled_code_is_never_kept_in_the_package(tmp_path):
    (tmp_path / "file").touch()
    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    folder, setting = python(PROGRAM, env=variables | {"XDG_CACHE_HOME": str(tmp_path)}).stdout.split()
    assert not Path(folder).is_relative_to(Path(trajlake.loader.__file__).parent) and setting == "''"
    assert python(PROGRAM, env=variables | {"NUMBA_CACHE_DIR": str(tmp_path / "file")}).stdout.startswith("None")
