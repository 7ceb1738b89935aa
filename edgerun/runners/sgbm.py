"""OpenCV's semi-global block matcher, as a model with no weights."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgerun.config.runner import RunnerSettings
from edgerun.errors import Fault
from edgerun.opencv import load_opencv
from edgerun.package import DISPARITY_STEP, Matcher, Package
from edgerun.runners.base import Runner
from edgerun.tensor import TensorSpec

_STEPS_PER_PX = 16  # OpenCV's fixed point; it marks a hole with -1 px
_SMALL_STEP_COST, _LARGE_STEP_COST = 8, 32  # for each value in a block


class SgbmRunner(Runner):
    """The second input gives each view's width and height. The pair and the map then have rows that long."""

    def __init__(self, matcher: Matcher, largest_size: tuple[int, int], threads: int) -> None:
        self._cv2 = cv2 = load_opencv("The model sgbm")
        cv2.setNumThreads(threads)
        self._settings, self._largest_size = matcher, largest_size
        width, height = largest_size
        self.inputs = [
            TensorSpec("pair", (1, 2 * height, width, 3), "uint8", "nhwc"),
            TensorSpec("size", (2,), "int32"),
        ]
        self.outputs = [TensorSpec("disparity", (1, 1, height, width), "float32")]
        values = 3 * matcher.block_px**2
        self._matcher = cv2.StereoSGBM_create(
            minDisparity=0,
            numDisparities=matcher.disparities,
            blockSize=matcher.block_px,
            P1=_SMALL_STEP_COST * values,
            P2=_LARGE_STEP_COST * values,
            disp12MaxDiff=1,
            uniquenessRatio=10,
            speckleWindowSize=100,
            speckleRange=2,
            mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
        )

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        # The first run has no frame, and takes as long as any can, since the time limit follows from it.
        width, height = inputs[1].tolist() if inputs[1].any() else self._largest_size
        left, right = np.ndarray((2, height, width, 3), np.uint8, inputs[0])
        out: np.ndarray = np.ndarray((height, width), np.float32, outputs[0])
        # As many columns on the left get no answer, so they are kept to half of a narrow frame.
        disparities = min(self._settings.disparities, width // 2 // DISPARITY_STEP * DISPARITY_STEP)
        if not disparities or height < 4 * self._settings.block_px:  # too small to match
            out.fill(-1)
            return
        self._matcher.setNumDisparities(disparities)
        try:
            steps = self._matcher.compute(left, right)
        except self._cv2.error as error:
            raise Fault(f"OpenCV's matcher failed: {str(error).strip()}") from None
        steps[steps == 0] = -_STEPS_PER_PX  # the end of the search, where featureless sky lands
        np.multiply(steps, np.float32(1 / _STEPS_PER_PX), out)


def open_runner(package: Package, settings: RunnerSettings) -> Runner:
    return SgbmRunner(package.manifest.matcher or Matcher(), package.manifest.input.size, settings.threads)
