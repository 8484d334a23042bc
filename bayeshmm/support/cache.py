"""A private folder of files, bounded in size, that several processes may use at once.

Its files hold code, so nothing is read that another user could have written. Any trouble with the
folder only means that nothing is found, or nothing is kept.
"""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

OFF = "BAYESHMM_NO_CACHE"
MAX_BYTES = 500 * 2**20


def is_on() -> bool:
    return not os.environ.get(OFF)


def folder() -> Path:
    return platformdirs.user_cache_path("bayeshmm")


def read(name: str) -> bytes | None:
    """What was kept under this name, if it is whole."""
    path = folder() / name
    with suppress(OSError), path.open("rb") as file:
        if _is_private(path.parent.stat()) and _is_private(os.fstat(file.fileno())):
            seal, content = file.read(hashlib.sha256().digest_size), file.read()
            if seal == _seal(name, content):
                with suppress(OSError):
                    path.touch()
                return content
    return None


def write(name: str, content: bytes) -> None:
    """Keep `content`, at the cost of the files that were used longest ago."""
    home = folder()
    with suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(home.stat()):
            return
        # A file gets its name only once it is whole, so no other process can see a part of it.
        with tempfile.NamedTemporaryFile(dir=home, delete_on_close=False) as file:
            file.write(_seal(name, content) + content)
            file.close()
            os.replace(file.name, home / name)
        _trim(home)


def _seal(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(home: Path) -> None:
    files = [(entry.stat(), entry) for entry in os.scandir(home)]
    total = 0
    for status, entry in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            os.unlink(entry)
