"""Proves that a disk which was full has room for an output again."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from pathlib import Path

PROOF_BYTES = 20_000_000
_LARGEST_PROOF_SHARE = 1 / 8  # or a small file system would never have room

_turns_by_device: dict[int, threading.Lock] = {}


def has_room(folder: Path) -> bool:
    """Really takes the room for a moment, as the free space says nothing of quotas or a limit on file size.

    It takes at most half of what is free, one output at a time, so that the proof fills the disk for nobody.
    """
    try:
        folder = folder.absolute()
        folder = next(each for each in (folder, *folder.parents) if each.is_dir())  # it may be yet to make
        with _turns_by_device.setdefault(folder.stat().st_dev, threading.Lock()):
            usage = shutil.disk_usage(folder)
            size_bytes = min(PROOF_BYTES, int(usage.total * _LARGEST_PROOF_SHARE))
            if usage.free < 2 * size_bytes:
                return False
            with tempfile.TemporaryFile(buffering=0, prefix=".", dir=folder) as proof:
                proof.write(b"\0")
                os.posix_fallocate(proof.fileno(), 0, size_bytes)
    except OSError:
        return False
    return True
