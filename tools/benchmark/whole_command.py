"""Runs one `edgerun` command to its end, and says what it cost."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tools.benchmark.watch import EDGERUN

# A child inherits its parent's peak memory, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
started_s = time.perf_counter()
status = subprocess.call(sys.argv[2:], stdout=open(sys.argv[1], "w"))
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started_s, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)
sys.exit(status)
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float  # resident, in the largest process


def cost_of(folder: Path, *words: object, printed: str = "printed.txt") -> Cost:
    """Run in `folder`, where the file `printed` gets its standard output."""
    command = [sys.executable, "-S", "-c", _MEASURE, printed, *EDGERUN, *map(str, words)]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ended.returncode:
        raise SystemExit(f"edgerun {' '.join(map(str, words))} failed:\n{ended.stderr}")
    return Cost(*map(float, ended.stdout.split()))
