"""What an ONNX file costs in ONNX Runtime."""

from __future__ import annotations

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import psutil

_RUNS = 3


def inference(path: Path, size: tuple[int, int], threads: int) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    (taken,) = session.get_inputs()
    depth = taken.shape[1] if isinstance(taken.shape[1], int) else 3
    picture = np.random.default_rng(0).standard_normal((1, depth, *size[::-1]), np.float32)
    return lambda: session.run(None, {taken.name: picture})


def _measure(path: Path, size: tuple[int, int], threads: int) -> tuple[float, float]:
    before_bytes = psutil.Process().memory_info().rss
    infer, times_ms = inference(path, size, threads), []
    for _ in range(1 + _RUNS):
        start = time.perf_counter()
        infer()
        times_ms.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times_ms[1:]), (psutil.Process().memory_info().rss - before_bytes) / 1e6


def time_and_memory(path: Path, size: tuple[int, int], threads: int) -> tuple[float, float]:
    """Milliseconds a run, and the megabytes that loading and running add to a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, path, size, threads).result()
