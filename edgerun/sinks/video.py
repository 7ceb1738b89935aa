"""An MP4 file of overlays."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from edgerun.clock import NS_PER_S
from edgerun.config.daemon import PipelineConfig
from edgerun.config.uri import options_of, without_options
from edgerun.draw import picture_of
from edgerun.draw.overlay import draw_overlay, draw_status
from edgerun.opencv import load_opencv, name_for_opencv
from edgerun.result import Result
from edgerun.sinks.base import Sink, Stopped
from edgerun.sinks.rotation import Limits, Parts

STILLS_RATE_HZ = 2.0
MIN_FREE_BYTES = 4 << 20  # the index, without which no picture plays, is written last
MAX_REPEATS = 4  # an encoder that has fallen behind must not spend its time on copies


class VideoSink(Sink):
    """Its size and rate are the first picture's."""

    wants_pictures = is_file = may_skip = True
    backlog = 4

    def __init__(self, uri: str, writers: Sequence[PipelineConfig]) -> None:
        self._path = Path(without_options(uri))
        self._name, self._parts = name_for_opencv(self._path), Parts(self._path, options_of(Limits, uri))
        self.folder = self._parts.folder
        self._cv2 = load_opencv("Writing video")
        self._writer: Any = None
        self._last: Result | None = None  # the latest result that had a picture
        self._frames_written = 0

    def open(self, real_time: bool) -> None:
        self._real_time, self._last = real_time, None
        self._parts.start()

    def write(self, result: Result) -> None:
        canvas = draw_overlay(result)
        if canvas is not None:
            self._last = result
        elif self._last and self._last.picture:
            canvas = picture_of(self._last.picture)
            draw_status(canvas, result)
        else:
            return
        if shutil.disk_usage(self._path.parent).free < MIN_FREE_BYTES:  # OpenCV's writer would not say
            self.close()
            raise Stopped("the disk is full")
        if self._frames_written and self._parts.is_due(max(self._path.stat().st_size, 1)):
            self._end_part()
            self._parts.rotate()
        if self._writer is None:
            self._start(canvas, result)
        canvas = self._fit(canvas)
        for _ in range(self._repeats(result)):
            self._writer.write(canvas)
            self._frames_written += 1

    def close(self) -> None:
        try:
            if self._writer is not None:
                self._end_part()
            elif self._parts.current and not self._path.stat().st_size:
                self._path.unlink()
        finally:
            self._parts.finish()

    def _end_part(self) -> None:
        self._writer.release()
        frames_written, self._writer, self._frames_written = self._frames_written, None, 0
        # OpenCV's writer reports nothing, so a failure shows only here.
        check = self._cv2.VideoCapture(self._name, self._cv2.CAP_FFMPEG)
        stored = check.get(self._cv2.CAP_PROP_FRAME_COUNT)
        check.release()
        if stored < frames_written:
            raise Stopped("the video is incomplete, as on a full disk")

    def _start(self, canvas: np.ndarray, result: Result) -> None:
        self._size = (max(canvas.shape[1] // 2 * 2, 2), max(canvas.shape[0] // 2 * 2, 2))
        self._rate_hz, self._start_ns = result.rate_hz or STILLS_RATE_HZ, result.publish_ns
        codec = self._cv2.VideoWriter_fourcc(*"mp4v")
        writer = self._cv2.VideoWriter(self._name, codec, self._rate_hz, self._size)
        if not writer.isOpened():
            raise OSError(f"OpenCV cannot encode {self._size[0]}x{self._size[1]} MPEG-4 video")
        self._writer = writer

    def _repeats(self, result: Result) -> int:
        """In real time a picture stays until the next one's turn, so that the video keeps time."""
        if not self._real_time:
            return 1
        behind = (result.publish_ns - self._start_ns) / NS_PER_S * self._rate_hz - self._frames_written
        return 0 if behind < -1 else min(max(int(behind), 0) + 1, MAX_REPEATS)

    def _fit(self, canvas: np.ndarray) -> np.ndarray:
        width, height = self._size
        if canvas.shape[:2] == (height, width):
            return canvas
        scale = min(width / canvas.shape[1], height / canvas.shape[0])
        size = (max(round(canvas.shape[1] * scale), 1), max(round(canvas.shape[0] * scale), 1))
        fitted = np.zeros((height, width, 3), np.uint8)
        fitted[: size[1], : size[0]] = self._cv2.resize(canvas, size, interpolation=self._cv2.INTER_AREA)
        return fitted
