"""Public models through `edgerun import` and `edgerun run`, against values from OpenCV and pycocotools."""

import functools
import json

import cv2
import numpy as np
import onnxruntime
import pytest
from onnxruntime import quantization
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgerun.errors import UserError
from edgerun.sample import load_sample
from edgerun.tensor import TensorSpec
from edgerun.toolchain.evaluation import evaluate_records
from tests.commands import records, refusal
from tests.decoders.oracle import overlap
from tests.toolchain.importing.support import imported, refused

# Each file's preset, its key among the reference detections, and its AP and AP50.
DETECTORS = {
    "yolo-fastest/yolo-fastest-1.1.cfg": ("yolov3", "yolo-fastest/yolo-fastest-1.1.weights", (0.141, 0.294)),
    "yolo-fastest/yolo-fastest-1.1-xl.weights": (
        "yolo-fastest",
        "yolo-fastest/yolo-fastest-1.1-xl.onnx",
        (0.206, 0.392),
    ),
    "yolox-nano/yolox_nano.onnx": ("yolox", "yolox-nano/yolox_nano.onnx", (0.284, 0.459)),
    "yolov5n/yolov5n_raw_heads.onnx": ("yolov5", "yolov5n/yolov5n_raw_heads.onnx", (0.311, 0.486)),
    "yolov8n/yolov8n_int8.onnx": ("yolov8", "yolov8n/yolov8n_int8.onnx", (0.371, 0.523)),
}
FASTEST, _, YOLOX, YOLOV5, YOLOV8 = DETECTORS


@pytest.fixture(scope="module")
def package_of(data, tmp_path_factory):
    @functools.cache
    def package_of(file, preset=None):
        out = tmp_path_factory.mktemp("package")
        return imported(data / "models" / file, out, "--preset", preset or DETECTORS[file][0])

    return package_of


def matches(reference, found, score_margin, margin_px):
    return (
        reference["class_id"] == found["class_id"]
        and abs(reference["score"] - found["score"]) <= score_margin
        and np.allclose(reference["xyxy"], found["xyxy"], rtol=0, atol=margin_px)
    )


@pytest.mark.parametrize("file", DETECTORS)
def test_a_detector_gives_the_reference_boxes(file, package_of, data, tmp_path):
    references = json.loads((data / "models/reference_detections.json").read_text())[DETECTORS[file][1]]
    for image in references:
        (tmp_path / image.replace("/", "_")).symlink_to(data / image)
    found = {
        r["frame"]["name"]: r["detections"]
        for r in records(tmp_path, "--model", package_of(file).folder, "--score", 0.15)
    }
    # The references undo a letterbox by its nominal ratio, and we by the whole pixels that it really took:
    # up to 2 px apart. YOLOv8n's integer arithmetic differs between CPUs.
    margin, margin_px = (0.08, 5) if file == YOLOV8 else (0.01, 2)
    for image, expected in references.items():
        given = found[image.replace("/", "_")]
        for reference in expected:
            assert any(matches(reference, each, margin, margin_px) for each in given), (image, reference)
        for each in given:
            if each["score"] > 0.25 + margin:
                assert any(matches(reference, each, margin, margin_px) for reference in expected), (
                    image,
                    each,
                )


@pytest.mark.parametrize("file", DETECTORS)
def test_a_detector_reaches_its_ap_by_pycocotools_and_by_eval(file, package_of, data, tmp_path):
    run = (data / "detection/coco/images", "--model", package_of(file).folder, "--score", 0.01)
    truth = COCO(data / "detection/coco/instances.json")
    categories, ids = sorted(truth.cats), {image["file_name"]: image["id"] for image in truth.imgs.values()}
    results = [
        {
            "image_id": ids[record["frame"]["name"]],
            "category_id": categories[found["class_id"]],
            "score": found["score"],
            "bbox": [*found["xyxy"][:2], *np.subtract(found["xyxy"][2:], found["xyxy"][:2])],
        }
        for record in records(*run, "--out", "-", "--out", tmp_path / "x.jsonl")
        for found in record["detections"]
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert list(evaluation.stats[:2]) == pytest.approx(DETECTORS[file][2], abs=0.015)
    ours = evaluate_records(tmp_path / "x.jsonl", data / "detection/coco")
    assert [ours[key] for key in ("ap", "ap50", "ap75", "ap_small")] == pytest.approx(evaluation.stats[:4])


def test_espnet_reaches_its_camvid_miou_by_a_plain_count_and_by_eval(package_of, data, tmp_path):
    split, package = (
        data / "segmentation/camvid/val",
        package_of("espnet/espnet_camvid.onnx", "espnet-camvid"),
    )
    records(
        split / "images", "--model", package.folder, "--out", f"{tmp_path}/", "--out", tmp_path / "x.jsonl"
    )
    confusion = np.zeros((12, 12))
    for path in (split / "labels").iterdir():
        truth, mask = (
            cv2.imread(str(each), cv2.IMREAD_UNCHANGED) for each in (path, tmp_path / f"{path.stem}.mask.png")
        )
        confusion += np.bincount(truth.ravel() * 12 + mask.ravel(), minlength=144).reshape(12, 12)
    known = confusion[:11]  # void is ignored, and predicting it is a miss
    hits = known.diagonal()
    miou = (hits / (known.sum(1) + known.sum(0)[:11] - hits)).mean()
    assert miou == pytest.approx(0.6924, abs=0.005)
    ours = evaluate_records(tmp_path / "x.jsonl", split)
    assert (ours["miou"], ours["pixel_accuracy"]) == pytest.approx((miou, hits.sum() / known.sum()))


def test_twinlitenet_gives_its_two_masks(package_of, data, tmp_path):
    package = package_of("twinlitenet/twinlitenet.onnx", "twinlitenet")
    photo = cv2.imread(str(data / "photos/whiteCarLaneSwitch.jpg"))
    cv2.imwrite(str(tmp_path / "road.png"), cv2.resize(photo, (640, 360)))  # the size of the reference masks
    records(tmp_path / "road.png", "--model", package.folder, "--out", f"{tmp_path}/out/")
    for output in ("da", "ll"):
        reference = data / f"models/reference_masks/twinlitenet_{output}__whiteCarLaneSwitch.png"
        mask, expected = (
            cv2.imread(str(path), 0) for path in (tmp_path / f"out/road.{output}.mask.png", reference)
        )
        assert (mask & expected).sum() / (mask | expected).sum() > 0.999


@pytest.mark.parametrize(("file", "board"), [(YOLOX, "kv260"), (FASTEST, "kv260"), (YOLOV5, "rv1126")])
def test_ranges_from_simulator_frames_keep_a_real_object_confident_on_an_emulated_board(
    file, board, package_of, data
):
    words = (data / "photos/jockey.jpg", "--model", package_of(file).folder)
    ((exact, *_), (emulated, *_)) = (
        records(*words, *more)[0]["detections"] for more in ((), ("--board", board, "--emulate"))
    )
    assert (emulated["label"], emulated["score"]) == ("horse", pytest.approx(exact["score"], abs=0.05))
    assert overlap(np.array(exact["xyxy"]), np.array(emulated["xyxy"])) > 0.75


def test_yolov8s_joined_output_is_refused_on_an_int8_board(package_of):
    assert "wipes them out" in refusal(
        "run", "sim:road", "--model", package_of(YOLOV8).folder, "--board", "rv1126", "--emulate"
    )


@pytest.mark.parametrize(
    ("file", "preset"),
    [
        (YOLOX, "yolov8"),
        (YOLOX, "yolov5"),
        (YOLOV8, "yolox"),
        (YOLOV8, "yolov5"),
        (YOLOV8, "yolov3"),
        (YOLOV5, "yolov8"),
    ],
)
def test_another_familys_preset_is_refused(file, preset, data, tmp_path):
    assert "does not fit" in refused(data / "models" / file, tmp_path / "package", "--preset", preset)


def test_a_real_int8_build_passes_the_self_check_and_fails_it_when_fed_wrongly(package_of, data, tmp_path):
    package = package_of(FASTEST)

    def planes(rgb):
        return np.ascontiguousarray(rgb.transpose(2, 0, 1)[None] / 255, np.float32)

    class Photographs(quantization.CalibrationDataReader):
        paths = iter(sorted((data / "detection/coco/images").iterdir())[::8])

        def get_next(self):
            path = next(self.paths, None)
            return path and {"images": planes(cv2.resize(cv2.imread(str(path)), (320, 320))[..., ::-1])}

    unsigned = quantization.QuantType.QUInt8  # signed weights saturate on CPUs without VNNI
    quantization.quantize_static(
        package.file("onnx"),
        tmp_path / "int8.onnx",
        Photographs(),
        activation_type=unsigned,
        weight_type=unsigned,
    )
    session, sample = onnxruntime.InferenceSession(tmp_path / "int8.onnx"), load_sample(package)
    tensors = [TensorSpec(output.name, output.shape, "float32") for output in package.manifest.output]
    right = planes(sample.picture)
    sample.check(tensors, session.run(None, {"images": right}), "int8")
    for wrong in (right[:, ::-1], right / 255, right * 255, right.transpose(0, 2, 3, 1).reshape(right.shape)):
        with pytest.raises(UserError, match="self-check"):
            sample.check(tensors, session.run(None, {"images": np.ascontiguousarray(wrong)}), "int8")
    with pytest.raises(UserError, match="twice too large"):
        sample.check(tensors, session.run(None, {"images": right * 2}), "int8")
    other = onnxruntime.InferenceSession(package_of(list(DETECTORS)[1]).file("onnx"))
    with pytest.raises(UserError, match="self-check"):
        sample.check(tensors, other.run(None, {"images": right}), "int8")
