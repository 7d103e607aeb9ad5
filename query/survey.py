from typing import Any


def step_chunks(_: Any, part: Any, fields: Any) -> Any:
    yield part.read([field.name for field in fields]), None, part.steps()
