"""What a stereo model claims is trusted only where the views bear it out."""

import numpy as np
import pytest

import edgerun
from edgerun.decoders import build_decoder
from edgerun.errors import Fault
from edgerun.frame import frame_from_array
from edgerun.preprocess import make_preprocessor
from edgerun.stereo import Rig, StereoFrame
from edgerun.tensor import TensorSpec
from tests.commands import refusal
from tests.decoders.disparity_oracle import stereo_manifest

WIDTH, HEIGHT = SIZE = 322, 125
FLOATS = TensorSpec("pair", (1, 3, 2 * HEIGHT, WIDTH), "float32")
BYTES = TensorSpec("pair", (1, 2 * HEIGHT, WIDTH, 3), "int8", "nhwc", scale=1 / 255, zero_point=-128)


def texture(seed):
    grains = np.random.RandomState(seed).randint(30, 220, (HEIGHT, WIDTH)).astype(np.uint8)
    return np.dstack([grains.repeat(2, 0).repeat(2, 1)[:HEIGHT, :WIDTH]] * 3)


def wall(disparity_px):
    return texture(0), np.roll(texture(0), -disparity_px, 1)


def claiming(disparity_px, left, right, tensor=FLOATS, rig=None):
    """The depth from a model that is sure of one disparity everywhere."""
    manifest, output = stereo_manifest(SIZE), TensorSpec("map", (1, 1, 63, 161), "float32")
    pair = StereoFrame.of(frame_from_array(left, "bgr"), frame_from_array(right, "bgr"), rig)
    placement = make_preprocessor(manifest.input, tensor)(pair, np.empty(tensor.shape, tensor.dtype))
    return build_decoder(manifest, [output]).depth(
        [np.full(output.shape, disparity_px, "float32")], placement
    )


@pytest.mark.parametrize("tensor", [FLOATS, BYTES], ids=str)
def test_a_near_post_is_not_taken_for_the_wall_behind_it(tensor):
    left, right = wall(24)
    left[:, 200:240] = right[:, 80:120] = texture(1)[:, :40]
    depth = claiming(24, left, (right * 0.8 + 20).astype(np.uint8), tensor)
    trusted = np.isfinite(depth.trusted_px())
    assert not trusted[:, 208:232].any() and trusted[:, 256:].all() and trusted[:, 32:88].all()
    assert not trusted[:, :16].any()  # which the right camera does not see
    assert (depth.disparity_px == 24).all()


@pytest.mark.parametrize(
    "views", [(texture(0), texture(1)), (texture(0) * 0,) * 2], ids=["unrelated", "black"]
)
def test_views_that_prove_nothing_have_no_depth(views):
    depth = claiming(10, *views)
    assert depth.coverage == 0 and np.isnan(depth.nearest_px).all()


def test_swapped_or_equal_views_are_a_fault():
    with pytest.raises(Fault, match="swapped"):
        claiming(10, *wall(-10))
    with pytest.raises(Fault, match="same picture"):
        claiming(1, *wall(0))


def test_what_is_out_of_reach_is_not_called_swapped():
    assert claiming(10, *wall(100)).coverage == 0
    assert claiming(10, *wall(-10), rig=Rig(SIZE, 300, 0.1, (160, 60), doffs_px=20)).coverage == 0


def test_real_views_that_are_swapped_give_a_fault_with_a_calibration_that_cannot_show_it(data):
    import cv2

    folder = data / "stereo/kitti2015"
    left, right = (cv2.imread(str(folder / f"image_{n}/000020_10.jpg")) for n in (2, 3))
    settings = {"source.calibration": str(folder / "calib_1242x375.txt")}
    with edgerun.Model("sgbm", settings=settings, threads=1) as model:
        swapped, in_order = model(right, right=left), model(left, right=right)
    assert (swapped.status, swapped.depth) == ("fault", None) and "swapped" in swapped.reason
    assert in_order.depth.coverage > 0.7


def test_one_folder_for_both_views_is_refused(tmp_path):
    assert "named twice" in refusal("run", tmp_path, ".", "--model=sgbm", cwd=tmp_path)
