"""The Python that runs for each frame, in every thread of the daemon: counted, not timed.

A board's cores are slow, but the count is the same there, for one version of Python.
"""

from __future__ import annotations

import contextlib
import logging
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

import edgerun
from tools.benchmark import workloads
from tools.benchmark.harness import Row, Settings

WARM_UP_FRAMES, FRAMES = 6, 8
SETTLING_S = 0.01
MOST_PLAIN_BYTECODES = 5000  # on Python 3.11, with eleven detections


class Counter:
    def __init__(self) -> None:
        self.calls = self.bytecodes = 0

    def on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        if threading.current_thread().name == "edgerun-health":  # its work is by the second
            return None
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        self.calls += 1
        return self._on_bytecode

    def _on_bytecode(self, _frame: FrameType, event: str, _argument: object) -> Any:
        self.bytecodes += event == "opcode"
        return self._on_bytecode


def work_a_frame(keys: dict[str, Any]) -> tuple[float, float]:
    """Calls and bytecodes. Each frame starts with the other threads at rest, so all take the same path."""
    counter, counts = Counter(), []
    threading.settrace(counter.on_call)
    with workloads.stdout_drained(), contextlib.closing(edgerun.run(settings=keys)) as results:
        for frame in range(WARM_UP_FRAMES + FRAMES):
            counter.calls = counter.bytecodes = 0
            sys.settrace(counter.on_call if frame else None)  # tracing start-up would take seconds
            next(results)
            sys.settrace(None)
            before = None
            while before != (before := counter.bytecodes):
                time.sleep(SETTLING_S)
            counts.append((counter.calls, counter.bytecodes))
    threading.settrace(None)
    calls, bytecodes = map(statistics.mean, zip(*counts[WARM_UP_FRAMES:]))
    return calls, bytecodes


def run(settings: Settings) -> Iterator[Row]:
    logging.getLogger("edgerun").setLevel(logging.ERROR)
    colour = workloads.colour(settings).settings
    with workloads.outputs(settings.scratch / "python_work") as outputs:
        cases = {f"colour, {name}": {**colour, "out": out} for name, out in outputs.items()}
        plain = cases["colour, stdout"]
        cases["colour, stdout, tracking"] = {**plain, "track": True}
        cases["colour, stdout, paced"] = {**plain, "every_frame": False}
        for sensor in (workloads.hyperspectral, workloads.events, workloads.stereo):
            cases[f"{sensor.__name__}, stdout"] = {**sensor(settings).settings, "out": ["-"]}
        for case, keys in cases.items():
            calls, bytecodes = work_a_frame(keys)
            limit = MOST_PLAIN_BYTECODES / 1000 if keys is plain else None
            yield Row(f"{case}: {calls:.0f} calls", bytecodes / 1000, "thousand bytecodes", at_most=limit)
