"""Depth in colour: red is near, blue is far, and black is unknown."""

from __future__ import annotations

import colorsys
from typing import Any

import numpy as np

from edgerun.draw.palette import coloured
from edgerun.result import MIN_CONFIDENCE, Depth

_REDDEST_SHARE = 0.1  # of the frame's width, as a disparity. A fixed scale keeps a video from flickering.
_INSET_SHRINK = 3
# Level 0 is unknown. The square root spends more of the colours on far things.
_COLOURS_BGR = np.array(
    [
        (0, 0, 0),
        *(colorsys.hsv_to_rgb(0.7 * (1 - (step / 254) ** 0.5), 0.9, 255)[::-1] for step in range(255)),
    ],
    np.uint8,
)


def _levels(cv2: Any, depth: Depth) -> np.ndarray:
    gain = 254 / (_REDDEST_SHARE * depth.confidence.shape[1])
    return cv2.convertScaleAbs(depth.disparity_px, alpha=gain, beta=1) * (depth.confidence >= MIN_CONFIDENCE)


def depth_picture(cv2: Any, depth: Depth) -> np.ndarray:
    return coloured(_levels(cv2, depth), _COLOURS_BGR)


def draw_depth(cv2: Any, canvas: np.ndarray, depth: Depth, opacity: float, as_inset: bool) -> None:
    """Over the whole picture, or in its top right corner where a mask's colours fill it."""
    if as_inset:
        inset = coloured(_levels(cv2, depth)[::_INSET_SHRINK, ::_INSET_SHRINK], _COLOURS_BGR)
        canvas[: inset.shape[0], -inset.shape[1] :] = inset
    else:
        cv2.addWeighted(canvas, 1 - opacity, depth_picture(cv2, depth), opacity, 0, dst=canvas)
