"""Logits to a mask at the frame's size, beside the fastest NumPy and OpenCV recipe with the same result.

The recipes have their buffers allocated beforehand. Our time depends on the length of the borders
between classes, so the 11-class scenes have 7% of their cells on one; CamVid's labels have 4 to 6%.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from edgerun.frame import Placement
from edgerun.kernels import set_threads
from edgerun.kernels.mask import MaskKernel
from edgerun.tensor import TensorSpec
from tools.benchmark.harness import SIZES, Row, Settings, against_best_peer, race

TENSORS = (
    TensorSpec("11 classes", (1, 11, 360, 480), "float32"),
    TensorSpec("11 classes", (1, 360, 480, 11), "int8", "nhwc", 1 / 16),
    TensorSpec("19 classes", (1, 19, 64, 128), "float32"),
    TensorSpec("2 classes", (1, 2, 360, 640), "float32"),
)


def run(settings: Settings) -> Iterator[Row]:
    for threads in settings.threads:
        set_threads(threads)
        cv2.setNumThreads(threads)
        for tensor in TENSORS:
            _, _, height, width = tensor.nchw_shape
            for label, size in SIZES.items():
                times_ms = race(contenders(tensor, size), settings.seconds)
                case = f"{tensor.name}, {width}x{height} {tensor.dtype} to {label}, {threads} thread(s)"
                yield against_best_peer(case, times_ms, 5)


def contenders(tensor: TensorSpec, size: tuple[int, int]) -> dict[str, Callable[[], np.ndarray]]:
    logits, input_size = scene(tensor), tensor.nchw_shape[:1:-1]
    calls = {
        "ours": partial(MaskKernel(tensor, input_size), logits, Placement(*size, 0, 0, *input_size), size)
    }
    recipes = _Recipes(tensor.as_nchw(logits)[0], size)
    calls["resize, running maximum"] = recipes.running_maximum
    if tensor.nchw_shape[1] == 2:
        calls["resize the difference"] = recipes.difference
    elif size[0] < 2000:  # at 4K it takes seconds
        calls["resize, argmax"] = recipes.argmax
    ours = calls["ours"]()
    for name, call in calls.items():
        if np.mean(call() != ours) > 1e-3:
            raise RuntimeError(f"{name} gives another mask for {tensor}")
    return calls


def scene(tensor: TensorSpec) -> np.ndarray:
    """Smooth random fields with fine noise on top: some tens of regions with ragged borders."""
    _, classes, height, width = tensor.nchw_shape
    random = np.random.default_rng(0)
    fields = cv2.resize(random.normal(0, 2, (6, 8, classes)), (width, height), interpolation=cv2.INTER_CUBIC)
    logits = (fields + random.normal(0, 0.03, fields.shape))[None]
    if tensor.quantised:
        logits = np.rint(logits / tensor.scale).clip(-128, 127)
    return np.ascontiguousarray(
        logits if tensor.channels_last else logits.transpose(0, 3, 1, 2), tensor.dtype
    )


class _Recipes:
    def __init__(self, planes: np.ndarray, size: tuple[int, int]) -> None:
        self._planes, self._size = planes, size
        self._floats = np.empty(planes.shape[1:], np.float32)
        self._best, self._next = np.empty((2, *size[::-1]), np.float32)
        self._mask, self._wins = np.empty((2, *size[::-1]), np.uint8)

    def running_maximum(self) -> np.ndarray:
        self._mask.fill(0)
        self._resize(0, self._best)
        for index in range(1, len(self._planes)):
            cv2.compare(self._resize(index, self._next), self._best, cv2.CMP_GT, self._wins)
            cv2.max(self._next, self._best, self._best)
            cv2.max(np.bitwise_and(self._wins, index, self._wins), self._mask, self._mask)
        return self._mask

    def difference(self) -> np.ndarray:
        cv2.resize(cv2.subtract(self._planes[1], self._planes[0], self._floats), self._size, self._next)
        return np.greater(self._next, 0, self._mask.view(bool))

    def argmax(self) -> np.ndarray:
        interleaved = np.ascontiguousarray(self._planes.transpose(1, 2, 0), np.float32)
        return cv2.resize(interleaved, self._size).argmax(axis=2)

    def _resize(self, index: int, out: np.ndarray) -> np.ndarray:
        plane = self._planes[index]
        if plane.dtype != np.float32:  # resizing integers would round them, and change the winners
            self._floats[...] = plane
            plane = self._floats
        return cv2.resize(plane, self._size, out)
