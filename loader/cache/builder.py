"""Building each of a loader's cache files once, and noticing damage."""

import contextlib
import json
import os
import secrets
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ...query.cache.folder import check_space, locked, publish, writing_to
from ...query.cache.holds import Hold
from ...schema.checksums import crc32
from ...schema.patience import meets_use, patiently
from .build import build
from .draft import SMALL_BYTES
from .groups import CacheFile, scratch_room


def path_of(folder: Path, file: CacheFile) -> Path:
    return folder / f"{file.name}.arrow"


def is_sound(folder: Path, file: CacheFile) -> bool:
    """An untouched file is trusted. Any write moves one of its times, and it is then checked against its checksum."""
    path = path_of(folder, file)
    try:
        stamp, version = json.loads(patiently(path.with_suffix(".json").read_bytes)), _version(path)
        if stamp["version"] == version:
            return version[0] > SMALL_BYTES or stamp["crc32"] == _checksum(path)
        if stamp["version"][0] != version[0] or stamp["crc32"] != _checksum(path):
            return False
    except (OSError, ValueError, KeyError, TypeError):
        return False
    # Copied or touched, but whole.
    with contextlib.suppress(OSError):
        _stamp(path, stamp["crc32"])
    return True


def room_of(files: Iterable[CacheFile]) -> dict[str, int]:
    return {f"{file.name}.arrow": file.room for file in files}


class Builder(Hold):
    """A brief hold on these files, and on the room to build them, a segment at a time."""

    def __init__(self, folder: Path, files: Collection[CacheFile], *, wait: bool = True) -> None:
        self._folder, self._scratch = folder, folder / f"{secrets.token_hex(16)}.download"
        self._checked: set[CacheFile] = set()
        scratch = {self._scratch.name: size} if (size := scratch_room(files)) else {}
        super().__init__(folder, room_of(files) | scratch, "brief", wait=wait)

    def ensure(self, files: Iterable[CacheFile], still_needed: int = 0) -> dict[CacheFile, Path]:
        """The paths of one segment's files, once built. Other processes that want them wait, not build them."""
        folder = self._folder
        paths = {file: path_of(folder, file) for file in files}
        missing = [file for file in paths if file not in self._checked and not is_sound(folder, file)]
        self._checked -= set(paths)
        if not missing:
            return paths
        # Lock files cannot safely be deleted, so a fixed number of them is shared.
        with writing_to(folder, still_needed or _space(missing)), locked(folder, missing[0].stem[:3]):
            drafts = {file: paths[file].with_suffix(".partial") for file in missing if not is_sound(folder, file)}
            try:
                for file, draft in drafts.items():
                    meets_use(paths[file].unlink, True)
                    draft.unlink(missing_ok=True)
                check_space(folder, _space(drafts))
                for file, checksum in build(drafts, self._scratch).items():
                    publish(drafts[file], paths[file])
                    with contextlib.suppress(FileNotFoundError):  # The cache was cleared meanwhile.
                        _stamp(paths[file], checksum)
            finally:
                for draft in drafts.values():
                    draft.unlink(missing_ok=True)
        return paths

    def ensure_all(self, segments: Sequence[set[CacheFile]]) -> None:
        """What is found sound here is not checked again by the next `ensure`."""
        self._checked = {file for own in segments for file in own if is_sound(self._folder, file)}
        if not (missing := [files for own in segments if (files := own - self._checked)]):
            return
        total = _space(set[CacheFile]().union(*missing))
        # Each process starts elsewhere, so that the ranks on one machine share the work.
        first = os.getpid() % len(missing)
        from tqdm import tqdm  # A controller runs without it.

        bar = tqdm(total=total, unit="B", unit_scale=True, desc="Building the cache", disable=None, leave=False)
        with bar, writing_to(self._folder, total):
            self._folder.mkdir(parents=True, exist_ok=True)
            check_space(self._folder, total)
            for files in missing[first:] + missing[:first]:
                self.ensure(files, total)
                bar.update(built := sum(file.room for file in files))
                total -= built


def _space(files: Collection[CacheFile]) -> int:
    return sum(file.room for file in files) + scratch_room(files)


def _version(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 16):
            checksum = crc32(chunk, checksum)
    return checksum


def _stamp(path: Path, checksum: int) -> None:
    draft = path.with_suffix(".stamp")
    draft.write_bytes(json.dumps({"version": _version(path), "crc32": checksum}).encode())
    patiently(draft.replace, path.with_suffix(".json"))
