"""A folder of overlays, masks and depth maps, named after their frames."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterable, Sequence

import numpy as np

from edgerun.config.daemon import PipelineConfig
from edgerun.config.uri import options_of, without_options
from edgerun.draw.overlay import draw_overlay, resize_mask
from edgerun.files import written_whole
from edgerun.formats.pfm import encode_pfm
from edgerun.opencv import load_opencv
from edgerun.result import OK, FrameInfo, Result
from edgerun.sinks.base import Sink
from edgerun.sinks.depth_files import DEPTH_ENDINGS, depth_files
from edgerun.sinks.rotation import FolderParts, Limits

_OVERLAY = "overlay.jpg"
_MASK = "mask.png"
# IMWRITE_PNG_FILTER and its UP, which older OpenCVs ignore. An enlarged map's rows are much like each other.
_PNG_ROW_STEPS = (19, 32)


class FolderSink(Sink):
    wants_pictures = is_file = may_skip = True
    backlog = 4

    def __init__(self, uri: str, writers: Sequence[PipelineConfig]) -> None:
        self._parts = FolderParts(Path(without_options(uri)), options_of(Limits, uri))
        self.folder = self._parts.folder
        self._cv2 = load_opencv("Writing overlays and masks")
        self._names_by_stem: dict[str, str] = {}
        self._endings = {_OVERLAY, _MASK, *DEPTH_ENDINGS}

    def open(self, real_time: bool) -> None:
        self._part, self._size_bytes = self._parts.start(), 0

    def write(self, result: Result) -> None:
        if result.frame is None:
            return
        if self._parts.is_due(self._size_bytes):
            self._part, self._size_bytes = self._parts.rotate(), 0
        stem = self._stem(result.frame)
        overlay = draw_overlay(result) if result.status == OK else None
        if overlay is None:
            self._remove(stem, self._endings)
            return
        self._save(stem, _OVERLAY, overlay)
        for mask in result.masks:
            output = "".join(letter if letter.isalnum() or letter in "-_." else "_" for letter in mask.name)
            class_ids = resize_mask(mask, overlay.shape[1], overlay.shape[0])
            self._save(stem, f"{output}.{_MASK}" if len(result.masks) > 1 else _MASK, class_ids)
        if result.depth:
            files = depth_files(self._cv2, result.depth)
            self._remove(stem, set(DEPTH_ENDINGS) - set(files))
            for ending, values in files.items():
                self._save(stem, ending, values)

    def close(self) -> None:
        self._parts.finish()

    def _stem(self, frame: FrameInfo) -> str:
        """`a.jpg` gives `a`; an `a.png` after it keeps its suffix, so that neither is overwritten."""
        if frame.name is None:
            return f"{frame.index:06d}"
        stem = Path(frame.name).stem
        while self._names_by_stem.setdefault(stem, frame.name) != frame.name:
            stem += Path(frame.name).suffix or "_"
        return stem

    def _remove(self, stem: str, endings: Iterable[str]) -> None:
        """An earlier run's answer must not pass for this one's."""
        for ending in endings:
            with contextlib.suppress(FileNotFoundError):
                (self._part / f"{stem}.{ending}").unlink()

    def _save(self, stem: str, ending: str, picture: np.ndarray) -> None:
        self._endings.add(ending)
        path = self._part / f"{stem}.{ending}"
        if path.suffix == ".pfm":  # which OpenCV writes only from 4.0
            encoded = encode_pfm(picture)
        else:
            encoded = self._cv2.imencode(
                path.suffix, picture, _PNG_ROW_STEPS if path.suffix == ".png" else ()
            )[1]
        with written_whole(path) as draft:
            size_bytes = draft.write_bytes(encoded)
        self._parts.note_file(path.name, size_bytes)
        self._size_bytes += size_bytes
