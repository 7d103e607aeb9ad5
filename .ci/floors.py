"""Print each runtime dependency and extra but torch, pinned to the lowest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
left_out = ("all", "test", "docs", "dev")
extras = [items for name, items in project["optional-dependencies"].items() if name not in left_out]
declared = {item for items in (project["dependencies"], *extras) for item in items if not item.startswith("torch>")}
if unbounded := [item for item in declared if ">=" not in item]:
    raise SystemExit(f"pyproject.toml gives no lowest version of {', '.join(unbounded)}.")
print("\n".join(sorted(item.replace(">=", "==") for item in declared)))
