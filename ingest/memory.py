"""How much more memory this process can take."""

import contextlib
import re
import sys
from pathlib import Path

_LIMITS = {"Max address space": "VmSize", "Max data size": "VmData"}


def free_memory() -> int:
    """In bytes: the least that the machine, a container and `ulimit` leave. Vast where there is no /proc."""
    found = [sys.maxsize]
    with contextlib.suppress(OSError):
        text = "".join(Path("/proc", name).read_text() for name in ("meminfo", "self/status"))
        sizes = {name: int(count) << 10 for name, count in re.findall(r"^(\w+):\s+(\d+) kB", text, re.M)}
        found.append(sizes.get("MemAvailable", sys.maxsize) + sizes.get("SwapFree", 0))
        limits = re.findall(rf"^({'|'.join(_LIMITS)})\s+(\d+)", Path("/proc/self/limits").read_text(), re.M)
        found += [int(most) - sizes.get(_LIMITS[name], 0) for name, most in limits]
        if (most := Path("/sys/fs/cgroup/memory.max").read_text().strip()).isdecimal():
            found.append(int(most) - sizes.get("RssAnon", 0))
    return max(min(found), 0)
