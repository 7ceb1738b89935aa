"""Notes when the machine, and not its own code, holds a process up: python witness.py PID

Each line is a stretch of time, and the nanoseconds of it that the machine took. That is the time for which
the kernel kept the process's first thread waiting for a core, and the worst of its other threads, which may
hold the interpreter's lock; and the time that a hypervisor took. A process that sleeps, blocks or computes
for too long gets no such credit.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time

TICK_NS = 20_000_000
WORTH_NOTING_NS = 1_000_000
_STEAL_FIELD = 8


def _number(fd: int, field: int) -> int:
    return int(os.pread(fd, 256, 0).split()[field])


class Waits:
    """How long each of a process's threads has been ready to run, with no core for it."""

    def __init__(self, pid: int) -> None:
        self._folder = f"/proc/{pid}/task"
        self._files: dict[str, int] = {}
        self._totals_ns: dict[str, int] = {}

    def since_last_ns(self) -> dict[str, int]:
        waits_ns = {}
        for thread in os.listdir(self._folder):  # noqa: PTH208
            with contextlib.suppress(OSError):  # it has just ended
                if thread not in self._files:
                    self._files[thread] = os.open(f"{self._folder}/{thread}/schedstat", os.O_RDONLY)
                total_ns = _number(self._files[thread], 1)
                waits_ns[thread] = total_ns - self._totals_ns.get(thread, 0)
                self._totals_ns[thread] = total_ns
        for ended in self._files.keys() - waits_ns.keys():
            os.close(self._files.pop(ended))
        return waits_ns


def watch(pid: int) -> None:
    theirs, own = Waits(pid), Waits(os.getpid())
    machine = os.open("/proc/stat", os.O_RDONLY)
    steal_unit_ns = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
    steal, before_ns = _number(machine, _STEAL_FIELD), time.monotonic_ns()
    while True:
        time.sleep(TICK_NS / 1e9)
        waits_ns, own_wait_ns = theirs.since_last_ns(), sum(own.since_last_ns().values())
        steal_before, steal, now_ns = steal, _number(machine, _STEAL_FIELD), time.monotonic_ns()
        overslept_ns = now_ns - before_ns - TICK_NS - own_wait_ns  # the whole machine stood still
        taken_ns = max(overslept_ns, (steal - steal_before) * steal_unit_ns)
        held_ns = waits_ns.pop(str(pid), 0) + max(waits_ns.values(), default=0)
        held_ns += taken_ns if taken_ns > WORTH_NOTING_NS else 0
        if held_ns > WORTH_NOTING_NS:
            print(before_ns, now_ns, held_ns, flush=True)
        before_ns = now_ns


if __name__ == "__main__":
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        watch(int(sys.argv[1]))
