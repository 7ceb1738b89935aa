"""A video file."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from edgerun.config.source import SourceConfig
from edgerun.errors import UserError
from edgerun.frame import Frame, frame_from_array
from edgerun.opencv import load_opencv, name_for_opencv
from edgerun.sources.base import REPLAY, Source

log = logging.getLogger(__name__)

MAX_RATE_HZ = 1000
# Containers estimate their length, and sound can outlast the picture.
LENGTH_TOLERANCE_S = 1.0
# FFmpeg would play any text file as a picture of a terminal.
_TEXT_CODECS = (b"ansi", b"bint")


class VideoSource(Source):
    origin = REPLAY

    def __init__(self, config: SourceConfig) -> None:
        if config.uri.lower().endswith(".bin"):
            raise UserError(
                f"{config.uri} has no header. For a hyperspectral frame add --set source.mosaic=5; for "
                "pictures, name their layout: 'raw:PATH?format=nv12&size=1920x1080'."
            )
        self._config, self._path = config, Path(config.uri)
        self._capture: Any = None
        self._first: Frame | None = None
        self._next_index = 0
        # Not refused: a camera's config is often tried on a recording.
        if config.size or config.format:
            log.warning("%s keeps its own size and format; source.size and .format do not apply", config.uri)
        self._stated_length_s = self._position_s = self._time_s = 0.0

    def open(self) -> None:
        cv2 = self._cv2 = load_opencv("Reading video")
        if self._path.is_file() and not self._path.stat().st_size:
            raise UserError(f"{self._path} is empty. Give a video, an image or a folder of images.")
        self._capture, self._next_index = cv2.VideoCapture(name_for_opencv(self._path), cv2.CAP_FFMPEG), 0
        codec = (int(self._capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little")
        self._first = self._decode() if codec not in _TEXT_CODECS else None
        if self._first is None:
            self.close()
            raise UserError(
                f"{self._path} is not a video that can be played: it is cut short, unreadable or of another "
                "kind. Give a video or image; for headerless frames use 'raw:PATH?format=nv12&size=WxH'."
            )
        stated_rate_hz = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate_hz = self._config.fps or stated_rate_hz
        if not self.rate_hz or not 0 < self.rate_hz <= MAX_RATE_HZ:
            raise UserError(f"{self._path} states no usable frame rate. Give it: --set source.fps=30")
        self.frame_count = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None
        self._stated_length_s = (self.frame_count or 0) / (stated_rate_hz or self.rate_hz)

    def read(self) -> Frame | None:
        frame, self._first = self._first or self._decode(), None
        if frame is None and self._ended_early():
            raise UserError(
                f"{self._path} is cut short or damaged: it breaks off after {self._next_index} of "
                f"{self.frame_count} frames. The records so far are valid; copy the file again for the rest."
            )
        return frame

    def time_ns(self, latest: Frame) -> int:
        """From the video's start. Its own stamps show where it lost frames, unless its rate is overruled."""
        return super().time_ns(latest) if self._config.fps else round(self._time_s * 1e9)

    def close(self) -> None:
        if self._capture is not None:
            self._capture.release()
            self._capture = None

    def _decode(self) -> Frame | None:
        decoded, picture = self._capture.read()
        if not decoded:
            return None
        stamp_s = self._capture.get(self._cv2.CAP_PROP_POS_MSEC) / 1000
        self._position_s = max(self._position_s, stamp_s)
        # Some versions of OpenCV give the last frames no stamp, and some containers give none at all.
        is_stamped = not self._next_index or stamp_s > self._time_s
        self._time_s = stamp_s if is_stamped else self._time_s + 1 / (self.rate_hz or 1)
        frame = frame_from_array(picture)
        frame.index = self._next_index
        self._next_index += 1
        return frame

    def _ended_early(self) -> bool:
        """By count and by time both, since a variable frame rate makes the count a guess."""
        if not self.frame_count:
            return False
        counted_s = self._stated_length_s * self._next_index / self.frame_count
        tolerance_s = min(LENGTH_TOLERANCE_S, self._stated_length_s / 5)
        return max(counted_s, self._position_s) < self._stated_length_s - tolerance_s
