"""Where the machine's own files are. Tests re-root them with EDGERUN_SYSROOT."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


def system_path(absolute: str) -> Path:
    """A path under /proc, /sys, /etc or /dev."""
    return Path(os.environ.get("EDGERUN_SYSROOT", "/"), absolute.lstrip("/"))


def give_up_real_time() -> None:
    """Let a real-time loop take the core from the calling thread."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def run_in_the_background() -> None:
    """Put the calling thread, and those that it starts, behind any loop."""
    give_up_real_time()
    with contextlib.suppress(OSError):
        os.nice(5)  # on Linux, for this thread alone
