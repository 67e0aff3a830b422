"""Temporary folders that do not pile up when a process is killed.

Each is locked for as long as its process or a fork of it lives. The first that a process makes sweeps away the
unlocked ones that others have left.
"""

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path

_PREFIX = "tilec-kernels-"
_SECONDS_TO_LOCK = 60  # a younger folder may only just have been made


def _lock(folder: Path) -> int:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle


def _sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                os.close(_lock(folder))
                shutil.rmtree(folder)


def _remove(folder: Path, process: int) -> None:
    if os.getpid() == process:  # a forked child shares the folder
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _root(process: int) -> Path:
    _sweep()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    _lock(folder)
    weakref.finalize(_root, _remove, folder, process)
    return folder


def folder_for(owner: object) -> Path:
    """A new folder, which is removed with its owner."""
    folder = Path(tempfile.mkdtemp(dir=_root(os.getpid())))
    weakref.finalize(owner, _remove, folder, os.getpid())
    return folder
