"""A Result as the JSON record that users see."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from edgerun.result import OK, RECORD_FORMAT, Depth, Detection, Mask, Result

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def to_json(result: Result) -> bytes:
    """The record on one line, with no line end. It is made once, however many sinks ask."""
    if "json" not in result.encoded:
        result.encoded["json"] = _encode(to_record(result)).encode()
    return result.encoded["json"]


def to_record(result: Result) -> dict[str, Any]:
    """Plain values, ready for `json.dumps`."""
    age_ms = result.age_ms
    record: dict[str, Any] = {
        "format": RECORD_FORMAT,
        "pipeline": result.pipeline,
        "seq": result.seq,
        "status": result.status,
        "runner": result.runner,
        "emulated": result.emulated,
        "origin": result.origin,
        "model": result.model,
        "rate_hz": result.rate_hz and round(result.rate_hz, 4),
        "capture_utc_ns": result.capture_utc_ns,
        "age_ms": age_ms and round(age_ms, 3),
        "frame": result.frame and result.frame._asdict(),
        "capture_ns": result.capture_ns,
        "publish_ns": result.publish_ns,
        "expires_ns": result.expires_ns,
        "dropped": result.dropped,
        "missed": result.missed,
        "timing_ms": {stage: round(time_ms, 3) for stage, time_ms in result.timing_ms.items()},
    }
    if result.status != OK:
        record["reason"] = result.reason
    if result.detections is not None:
        ranged = result.depth is not None
        record["detections"] = [_detection_record(found, ranged) for found in result.detections]
    if result.masks:
        record["masks"] = [_mask_record(mask) for mask in result.masks]
    if result.depth is not None:
        record["depth"] = _depth_record(result.depth)
    if result.health:
        record["health"] = result.health
    return record


def _detection_record(found: Detection, ranged: bool) -> dict[str, Any]:
    class_id, label, score, (left, top, right, bottom), model, distance_m, track_id, velocity = found
    # Dividing a whole number gives the shortest text, at a third of the cost of round(x, digits).
    xyxy = [
        round(left * 100) / 100,
        round(top * 100) / 100,
        round(right * 100) / 100,
        round(bottom * 100) / 100,
    ]
    record = {"class_id": class_id, "label": label, "score": round(score * 1e4) / 1e4, "xyxy": xyxy}
    if model:
        record["model"] = model
    if ranged:
        record["distance_m"] = distance_m and round(distance_m * 1000) / 1000
    if track_id is not None:
        record["track_id"] = track_id
    if velocity:
        record["velocity_px_s"] = [round(velocity[0] * 10) / 10, round(velocity[1] * 10) / 10]
    return record


def _depth_record(depth: Depth) -> dict[str, Any]:
    rows, columns = depth.nearest_px.shape
    return {
        "columns": columns,
        "rows": rows,
        "coverage": round(depth.coverage, 4),
        "disparity_px": _grid_record(depth.nearest_px, 2),
        "distance_m": _grid_record(depth.to_metres(depth.nearest_px), 3),
    }


def _grid_record(grid: np.ndarray, digits: int) -> list[list[float | None]]:
    """JSON has no NaN."""
    values = grid.astype(np.float64).round(digits).astype(object)
    values[np.isnan(grid)] = None
    return values.tolist()


def _mask_record(mask: Mask) -> dict[str, Any]:
    """Runs in row-major order: `numpy.repeat(class_ids, lengths).reshape(height, width)` gives the mask."""
    height, width = mask.class_ids.shape
    flat = mask.class_ids.reshape(-1)
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    return {
        "name": mask.name,
        "width": width,
        "height": height,
        "labels": list(mask.labels),
        "class_ids": flat[ends].tolist(),
        "lengths": np.diff(ends, prepend=-1).tolist(),
    }
