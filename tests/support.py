"""What several test files need."""

import contextlib
import importlib.util
import json
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from trajlake.ingest import Writer
from trajlake.query import Lake
from trajlake.schema import Episode

ROOT = Path(__file__).parents[1]
IS_WINDOWS = sys.platform == "win32"
KILL = signal.SIGTERM if IS_WINDOWS else signal.SIGKILL
"""The signal with which `os.kill` ends a process at once."""
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="Windows has no fork, and on macOS it is not safe")
needs_rlimit = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no ulimit")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's maps in /proc")
LABELS = "TrajectoryData_{building}/{climate}/{policy}/*"
_PRINT_WORDS = "import json, sys; print(json.dumps(sys.argv[1:]))"
OBS_KEYS = [
    "hour",
    "outdoor_temperature",
    "zone_1_air_temperature",
    "zone_1_occupant_count",
    "any_ash55_notcomfortable",
]
ACTION_KEYS = ["zone_1_htg_setpoint", "zone_1_clg_setpoint"]


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is not here")
    return path


def spelt(time, spelling):
    """As `strftime`. Windows writes a number without its leading zero for %#d, not %-d."""
    return time.strftime(spelling.replace("%-", "%#") if IS_WINDOWS else spelling)


def mapped_files_stay():
    """Whether a mapped file cannot be deleted: so on Windows and with --windows-files, but not under Wine."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "file")).write_text("x")
        with pa.memory_map(str(path)) as file:
            mapped = file.read_buffer()
        with contextlib.suppress(PermissionError):
            path.unlink()
        del mapped, file
        return path.exists()


def reference(name):
    """A fresh copy of one of the programs that trajlake replaces."""
    spec = importlib.util.spec_from_file_location(f"reference_{name}", shared(f"reference/{name}.py"))
    module = importlib.util.module_from_spec(spec)
    sys.dont_write_bytecode, before = True, sys.dont_write_bytecode
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = before
    return module


def arrays(steps=60, seed=0):
    """One episode as the old loader's npz files hold it."""
    rng = np.random.default_rng(seed)
    energy, comfort = -rng.random((2, steps), np.float32)
    obs = [np.arange(steps) % 24, *rng.normal(15, 5, (2, steps)), rng.integers(0, 3, steps), rng.random(steps)]
    return {
        "observations": np.stack(obs, axis=1).astype(np.float32),
        "actions": rng.uniform(15, 30, (steps, 2)).astype(np.float32),
        "rewards": energy + comfort,
        "rewards_energy": energy,
        "rewards_comfort": comfort,
        "state_keys": np.array(OBS_KEYS, object),
        "action_keys": np.array(ACTION_KEYS, object),
    }


def save(path, steps=60, seed=0, **changes):
    content = {name: value for name, value in (arrays(steps, seed) | changes).items() if value is not None}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **content)
    return content


def episode(steps=60, seed=0, **changes):
    made = arrays(steps, seed)
    given = {
        "obs": made["observations"],
        "actions": made["actions"],
        "rewards": {"energy": made["rewards_energy"], "comfort": made["rewards_comfort"]},
        "obs_keys": OBS_KEYS,
        "action_keys": ACTION_KEYS,
    }
    return Episode(**given | changes)


def counting(steps, base=0, **options):
    """Observations and rewards count from base + 1, and actions are their negatives."""
    values = base + np.arange(1.0, steps + 1)
    return Episode(values, -values, values, **options)


def lake_of(folder, *episodes):
    """A new lake in a fresh folder below `folder`."""
    path = Path(tempfile.mkdtemp(dir=folder))
    with Writer(path) as writer:
        for item in episodes:
            writer.add(item)
    return Lake(path)


def numbered_files(path, lengths, width=1):
    """A file for each episode. Every observation of episode n is 10,000 n plus its step."""
    with Writer(path) as writer:
        for number, length in enumerate(lengths):
            obs = np.repeat(10_000 * number + np.arange(length, dtype=np.float32)[:, None], width, axis=1)
            writer.add(Episode(obs, np.zeros(length), np.ones(length), labels={"n": number}))
            writer.commit()
    return Lake(path)


def in_order(lake):
    return [lake.episode(name) for name in lake.episodes()["episode_id"]]


def python(code, *args, check=True, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, timeout=280, **options
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def trajlake(*args, **options):
    command = [sys.executable, "-m", "trajlake.cli", *map(str, args)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=280, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def shell_words(line):
    """The arguments that a program gets when this is typed."""
    if IS_WINDOWS:
        return json.loads(subprocess.check_output(f'"{sys.executable}" -Sc "{_PRINT_WORDS}" {line}', shell=True))
    return shlex.split(line)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def assert_same(first, second, atol=0.0):
    assert first.keys() == second.keys()
    for name in first:
        if isinstance(first[name], list | str):
            assert first[name] == second[name], name
            continue
        assert (first[name].dtype, first[name].shape) == (second[name].dtype, second[name].shape), name
        np.testing.assert_allclose(first[name], second[name], rtol=0, atol=atol, err_msg=name)


def picks(batches):
    """(episode, start) of every window."""
    return [
        pair
        for batch in batches
        for pair in zip(batch["episode"].reshape(-1).tolist(), batch["start"].reshape(-1).tolist(), strict=True)
    ]


def count_in_child(dataset, workers, results):
    """Here, where a spawned process can import it."""
    from torch.utils.data import DataLoader

    context = "fork" if workers else None
    results.put(
        sum(1 for _ in DataLoader(dataset, batch_size=None, num_workers=workers, multiprocessing_context=context))
    )


def vector_options(mode):
    """The arguments of a Gymnasium vector environment that resets in this way."""
    if mode == "NextStep":
        return {}
    pytest.importorskip("gymnasium", "1.1")
    return {"autoreset_mode": mode}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def isolated(command):
    """`command` in a network namespace that has only loopback, where the machine allows one."""
    prefix = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    allowed = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return [*prefix, *command] if allowed else command
