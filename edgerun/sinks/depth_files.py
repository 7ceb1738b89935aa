"""The files that a folder gets for a frame's depth."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgerun.draw.depth import depth_picture
from edgerun.formats.pfm import KITTI_STEPS_PER_PX
from edgerun.result import Depth

DEPTH_ENDINGS = ("disparity.png", "disparity.pfm", "confidence.png", "disparity.jpg", "depth.pfm")


def depth_files(cv2: Any, depth: Depth) -> dict[str, np.ndarray]:
    """Each file's pixels by its ending. Only a calibrated camera gets the last, which is in metres."""
    steps = np.rint(depth.disparity_px * KITTI_STEPS_PER_PX)
    with np.errstate(invalid="ignore"):
        kitti = np.where(steps < 1 << 16, steps, 0).astype(np.uint16)  # what does not fit is unknown too
    maps = [kitti, depth.disparity_px, depth.confidence, depth_picture(cv2, depth)]
    return dict(zip(DEPTH_ENDINGS, [*maps, depth.distances_m()] if depth.rig else maps))
