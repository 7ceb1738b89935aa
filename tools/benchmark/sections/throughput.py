"""A frame's whole cost outside the accelerator, for each kind of sensor and each kind of output."""

from __future__ import annotations

import contextlib
import logging
import shutil
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import edgerun
from tools.benchmark import workloads
from tools.benchmark.harness import Row, Settings, race

LEAST_FRAMES = 8


def sensors(settings: Settings) -> Iterator[workloads.Workload]:
    yield workloads.colour(settings)
    yield workloads.colour(settings, (2592, 1944))
    yield workloads.hyperspectral(settings)
    yield workloads.hyperspectral(settings, 12)
    yield workloads.events(settings)
    yield workloads.events(settings, (1280, 800), 12_000_000)
    yield workloads.stereo(settings)
    yield workloads.stereo(settings, (2208, 1242))


def run(settings: Settings) -> Iterator[Row]:
    logging.getLogger("edgerun").setLevel(logging.ERROR)
    with workloads.outputs(settings.scratch / "throughput") as outputs:
        for workload in sensors(settings):
            shutil.rmtree(outputs["folder"][0], ignore_errors=True)  # replacing a file waits for the disk
            yield Row(f"{workload.name}: the limit, one copy of a frame", _copy_ms(workload.frame_bytes))
            for name, out in outputs.items():
                keys = {**workload.settings, "out": out, "threads": max(settings.threads)}
                wall_ms, cpu_ms = frame_ms(keys, settings.seconds / 4)
                yield Row(f"{workload.name}, {name}", wall_ms, "ms", "the daemon's CPU time", cpu_ms)


def frame_ms(keys: dict[str, Any], seconds: float) -> tuple[float, float]:
    """Wall and CPU time, from the first result until the outputs have written the last."""
    with workloads.stdout_drained():
        with contextlib.closing(edgerun.run(settings=keys)) as results:
            next(results)
            started_s, started_cpu_s = time.perf_counter(), time.process_time()
            for count, result in enumerate(results, 1):
                if result.status != "ok":
                    raise RuntimeError(result.reason)
                if count >= LEAST_FRAMES and time.perf_counter() > started_s + seconds:
                    break
        wall_s, cpu_s = time.perf_counter() - started_s, time.process_time() - started_cpu_s
    return wall_s * 1e3 / count, cpu_s * 1e3 / count


def _copy_ms(size_bytes: int) -> float:
    frame, copy = np.ones(size_bytes, np.uint8), np.ones(size_bytes, np.uint8)
    return race({"copy": lambda: np.copyto(copy, frame)}, 0.02)["copy"]
