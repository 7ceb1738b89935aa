"""What KITTI, Middlebury, OpenCV and ROS call each part of a calibration."""

from __future__ import annotations

import logging
import re
from pathlib import PurePath
from typing import Sequence

import numpy as np

from edgerun.frame import MAX_SIDE_PX
from edgerun.lens import Lens
from edgerun.sources.stereo.entries import Entries
from edgerun.sources.stereo.geometry import Geometry, Size, Swapped, checked_camera, checked_rotation

log = logging.getLogger(__name__)

MIN_SIDE_PX = 16
# KITTI's short files give no size, but each of its five rigs has its own focal length.
_KITTI_SIZES = {
    721.5377: (1242, 375),
    707.0493: (1224, 370),
    718.3351: (1238, 374),
    707.0912: (1226, 370),
    718.856: (1241, 376),
}
_KITTI_FOLDER = re.compile(r"(image|colored)_0?([0-3])$", re.IGNORECASE)
_SIDE_MARKS = (("1", "left", "l"), ("2", "right", "r"))
_MATRIX, _DISTORTION = ("K", "M", "cameraMatrix", "mtx"), ("D", "distCoeffs", "dist", "distortion")
_PINHOLE_MODELS, _FISHEYE_MODELS = ("plumb_bob", "rational_polynomial", "radtan"), ("equidistant", "fisheye")
_MOST_TANGENTIAL = 0.02


def geometries_of(entries: Entries, uris: Sequence[str]) -> list[Geometry]:
    """One for each size of frame that the file describes. `uris` may tell which cameras gave the frames."""
    if entries.find("cam0"):
        return [_middlebury(entries, uris)]
    if entries.find("P3", "P_rect_01", "P_rect_03"):
        return _kitti(entries, uris)
    if entries.find(*_sided(0, *_MATRIX, "P")):
        return [_opencv(entries)]
    if is_one_camera(entries):
        raise ValueError("it describes one camera; keep left.yaml and right.yaml together, and name either")
    raise ValueError("it has none of the keys P3, P_rect_03, cam0, K1, M1 and camera_matrix")


def is_one_camera(entries: Entries) -> bool:
    return bool(entries.find("camera_matrix", "K"))


def ros_geometry(left: Entries, right: Entries) -> Geometry:
    """Files as camera_calibration saves them, or messages as `rostopic echo` prints them."""
    sizes = [_stated_size(entries) for entries in (left, right)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"its cameras differ in size: {sizes[0]} and {sizes[1]}")
    keys = (("camera_matrix", "K"), ("distortion_coefficients", "D"), ("rectification_matrix", "R"))
    projections = _projection(left, "projection_matrix", "P"), _projection(right, "projection_matrix", "P")
    return Geometry(sizes[0], (_lens(left, *keys), _lens(right, *keys)), projections)


def _middlebury(entries: Entries, uris: Sequence[str]) -> Geometry:
    if [PurePath(uri).stem.lower()[:3] for uri in uris] == ["im1", "im0"]:
        raise Swapped
    matrices = (checked_camera(entries.matrix(3, key), key) for key in ("cam0", "cam1"))
    left, right = (np.column_stack([matrix, np.zeros(3)]) for matrix in matrices)
    right[0, 3] = -right[0, 0] * entries.numbers((1,), "baseline")[0] / 1000
    if entries.find("doffs"):
        right[0, 2] = left[0, 2] + entries.numbers((1,), "doffs")[0]
    return Geometry(_stated_size(entries), None, (left, right))


def _kitti(entries: Entries, uris: Sequence[str]) -> list[Geometry]:
    named = [_kitti_camera(uri) for uri in uris]
    usual = (2, 3) if entries.find("P3", "P_rect_03") else (0, 1)
    left, right = named if None not in named and len(set(named)) == 2 else usual
    projections = (
        _projection(entries, f"P{left}", f"P_rect_0{left}"),
        _projection(entries, f"P{right}", f"P_rect_0{right}"),
    )
    size = _stated_size(entries, f"S_rect_0{left}") or _KITTI_SIZES.get(round(projections[0][0, 0], 4))
    found = [Geometry(size, None, projections)]
    if entries.find(f"K_0{left}") and entries.find(f"S_0{left}"):  # for frames that are not yet rectified
        first, second = (
            _lens(entries, *([f"{key}_0{n}"] for key in ("K", "D", "R_rect"))) for n in (left, right)
        )
        found.append(Geometry(_stated_size(entries, f"S_0{left}"), (first, second), projections, None, size))
    return found


def _kitti_camera(uri: str) -> int | None:
    """From a folder such as image_2, image_02 or colored_0."""
    for part in PurePath(uri).parts[:-4:-1]:
        match = _KITTI_FOLDER.match(part)
        if match:
            return int(match.group(2)) + (2 if match.group(1).lower() == "colored" else 0)
    return None


def _opencv(entries: Entries) -> Geometry:
    """With stereoRectify's results if they were saved, and else with stereoCalibrate's."""
    size = _stated_size(entries, "imageSize", "size", "resolution")
    is_rectifying = entries.find(*_sided(0, "R")) and entries.find(*_sided(0, "P"))
    if not entries.find(*_sided(0, *_MATRIX)):
        raise ValueError("it has no K1 or M1; keep intrinsics.yml beside extrinsics.yml")
    left, right = (
        _lens(
            entries,
            _sided(side, *_MATRIX),
            _sided(side, *_DISTORTION),
            _sided(side, "R") * bool(is_rectifying),
        )
        for side in (0, 1)
    )
    if is_rectifying:
        return Geometry(
            size,
            (left, right),
            (_projection(entries, *_sided(0, "P")), _projection(entries, *_sided(1, "P"))),
        )
    rotation = checked_rotation(entries.numbers((9, 3), "R", "rotation", "rotation_matrix"), "R")
    translation = entries.numbers((3,), "T", "translation", "translation_vector")
    return Geometry(size, (left, right), pose=(rotation, translation))


def _sided(side: int, *names: str) -> list[str]:
    """Such as K1, K_left and LEFT.K."""
    number, word, letter = _SIDE_MARKS[side]
    return [
        key for name in names for key in (name + number, f"{name}_{word}", f"{word}_{name}", name + letter)
    ]


def _projection(entries: Entries, *keys: str) -> np.ndarray:
    return checked_camera(entries.matrix(4, *keys), keys[0])


def _lens(
    entries: Entries, matrix_keys: Sequence[str], distortion_keys: Sequence[str], turn_keys: Sequence[str]
) -> Lens:
    matrix = checked_camera(entries.matrix(3, *matrix_keys), matrix_keys[0])
    terms = entries.numbers((0, 4, 5, 8, 12, 14), *distortion_keys)
    model = " ".join(entries.words("distortion_model")) if entries.find("distortion_model") else ""
    if model not in ("", *_PINHOLE_MODELS, *_FISHEYE_MODELS):
        raise ValueError(f"its distortion_model is none of {', '.join(_PINHOLE_MODELS + _FISHEYE_MODELS)}")
    if terms[4 if model in _FISHEYE_MODELS else 12 :].any():
        raise ValueError(f"{distortion_keys[0]} has terms for a tilted sensor, or too many for a fisheye")
    if not model and len(terms) == 4 and terms.any():
        advice = "add 'distortion_model: equidistant' for a fisheye, or else 'distortion_model: plumb_bob'"
        if np.abs(terms[2:]).max() > _MOST_TANGENTIAL:
            raise ValueError(f"the four terms of {distortion_keys[0]} look like a fisheye's; {advice}")
        log.warning("%s is taken for an ordinary lens's; %s", distortion_keys[0], advice)
    lens = Lens(matrix, np.append(terms, np.zeros(12))[:12], model in _FISHEYE_MODELS)
    if not turn_keys:
        return lens
    return lens._replace(rotation=checked_rotation(entries.numbers((9,), *turn_keys), turn_keys[0]))


def _stated_size(entries: Entries, *keys: str) -> Size | None:
    if entries.find(*keys):
        sides = entries.numbers((2,), *keys).tolist()
    elif entries.find("image_width", "width", "LEFT.width"):
        sides = [entries.numbers((1,), f"image_{s}", s, f"LEFT.{s}")[0] for s in ("width", "height")]
    else:
        return None
    if not all(side == int(side) and MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in sides):
        raise ValueError(
            f"its size, {sides[0]:g}x{sides[1]:g}, is not {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels a side"
        )
    return int(sides[0]), int(sides[1])
