"""Notices a live picture that shows nothing: a covered lens, or a camera repeating its frames."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from edgerun.clock import NS_PER_S
from edgerun.errors import Fault
from edgerun.frame import DEEP_FORMATS, Frame

BLOCKS_A_SIDE = 8
SAMPLES_A_SIDE = 64
BLANK_BELOW_LEVELS = 6  # between the darkest and brightest block; averaging takes sensor noise out
REMEMBERED_FRAMES = 32  # a driver whose sensor has stopped may hand out its old buffers in turn
REOPEN_AFTER_NS = 3 * NS_PER_S

BLANK = "the picture is blank: is the lens covered? For a test pattern, set source.check_picture = false"
FROZEN = "the picture is frozen: frames repeat exactly. For a test pattern, set source.check_picture = false"

_SIDES = ("left camera: ", "right camera: ")

# Where a pixel's brightness, or its green, lies in the first plane: first byte and step.
_BRIGHTNESS = {"yuyv": (0, 2), "uyvy": (1, 2), "rgb": (1, 3), "bgr": (1, 3), "bgrx": (1, 4)}


def _brightness_samples(frame: Frame) -> np.ndarray:
    first, step = _BRIGHTNESS.get(frame.pixels.format, (0, 1))
    row_step = max(frame.pixels.height // SAMPLES_A_SIDE, 1)
    column_step = max(frame.pixels.width // SAMPLES_A_SIDE, 1) * step
    if frame.pixels.format in DEEP_FORMATS:
        from edgerun.mosaic import bits_of, counts_of

        return counts_of(frame)[::row_step, ::column_step] >> bits_of(frame.pixels) - 8
    return frame.planes[0][::row_step, first::column_step].copy()


def _is_blank(samples: np.ndarray) -> bool:
    rows, columns = samples.shape[0] // BLOCKS_A_SIDE, samples.shape[1] // BLOCKS_A_SIDE
    if not rows or not columns:
        return False
    blocks = samples[: rows * BLOCKS_A_SIDE, : columns * BLOCKS_A_SIDE]
    sums = blocks.reshape(BLOCKS_A_SIDE, rows, -1).sum(1).reshape(-1, columns).sum(1)
    return int(sums.max() - sums.min()) < BLANK_BELOW_LEVELS * rows * columns


class _ViewCheck:
    def __init__(self) -> None:
        self._previous: tuple[np.ndarray, bytes] | None = None
        self._earlier: deque[bytes] = deque(maxlen=REMEMBERED_FRAMES)
        self._changed_ns = self._latest_ns = 0

    def problem_with(self, frame: Frame) -> str | None:
        samples = _brightness_samples(frame)
        mark = samples.tobytes()
        previous, self._previous = self._previous, (frame.planes[0], mark)
        frozen = mark in self._earlier
        if not frozen:
            self._earlier.append(mark)
        elif previous and previous[1] == mark:  # sensor noise makes this rare; the change may be elsewhere
            frozen = np.array_equal(previous[0], frame.planes[0])
        blank = _is_blank(samples)
        self._latest_ns = frame.capture_ns
        if blank or not frozen:
            self._changed_ns = frame.capture_ns
        return BLANK if blank else FROZEN if frozen else None

    def has_stuck(self) -> bool:
        """True once for each spell of REOPEN_AFTER_NS."""
        is_stuck = self._latest_ns - self._changed_ns > REOPEN_AFTER_NS
        if is_stuck:
            self._changed_ns = self._latest_ns
        return is_stuck

    def release_buffer(self) -> None:
        if self._previous:
            self._previous = (self._previous[0].copy(), self._previous[1])


class PictureCheck:
    """Checks each of a frame's views."""

    def __init__(self) -> None:
        self._checks: dict[str, _ViewCheck] = defaultdict(_ViewCheck)

    def problem_with(self, frame: Frame) -> str | None:
        views = dict(zip(_SIDES if len(frame.views) > 1 else ("",), frame.views))
        problems = {side: self._checks[side].problem_with(view) for side, view in views.items()}
        return next((side + problem for side, problem in problems.items() if problem), None)

    def raise_if_stuck(self) -> None:
        """Opening a frozen camera again may revive it. Its next picture is still compared with this."""
        stuck = [side for side, check in self._checks.items() if check.has_stuck()]
        if stuck:
            raise Fault(stuck[0] + FROZEN)

    def release_buffer(self) -> None:
        """Keep a copy of the last picture in place of the driver's memory, before the camera is closed."""
        for check in self._checks.values():
            check.release_buffer()
