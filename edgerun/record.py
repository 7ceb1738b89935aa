"""A Result as the JSON record that users see."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from edgerun.result import OK, RECORD_FORMAT, Depth, Detection, Mask, Result

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_quoted = json.encoder.encode_basestring_ascii
_DETECTION = '{"class_id":%d,"label":%s,"score":%.4f,"xyxy":[%.2f,%.2f,%.2f,%.2f]'
_VELOCITY = ',"velocity_px_s":[%.1f,%.1f]'


def to_json(result: Result) -> bytes:
    """The record on one line, with no line end. It is made once, however many sinks ask."""
    if "json" not in result.encoded:
        line = _encode(_without_detections(result))
        if result.detections is not None:
            line = (
                f'{line[:-1]},"detections":{_detections_json(result.detections, result.depth is not None)}}}'
            )
        result.encoded["json"] = line.encode()
    return result.encoded["json"]


def to_record(result: Result) -> dict[str, Any]:
    """Plain values, ready for `json.dumps`."""
    record = _without_detections(result)
    if result.detections is not None:
        record["detections"] = json.loads(_detections_json(result.detections, result.depth is not None))
    return record


def _without_detections(result: Result) -> dict[str, Any]:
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
    if result.masks:
        record["masks"] = [_mask_record(mask) for mask in result.masks]
    if result.depth is not None:
        record["depth"] = _depth_record(result.depth)
    if result.health:
        record["health"] = result.health
    return record


def _detections_json(detections: list[Detection], ranged: bool) -> str:
    """Written as text, at a third of the cost of rounding the numbers and encoding a table for each."""
    pieces = []
    for class_id, label, score, (
        left,
        top,
        right,
        bottom,
    ), model, distance_m, track_id, velocity in detections:
        piece = _DETECTION % (class_id, _quoted(label), score, left, top, right, bottom)
        if model:
            piece += f',"model":{_quoted(model)}'
        if ranged:
            piece += ',"distance_m":null' if distance_m is None else f',"distance_m":{distance_m:.3f}'
        if track_id is not None:
            piece += f',"track_id":{track_id}'
        if velocity:
            piece += _VELOCITY % velocity
        pieces.append(piece)
    return "[" + "},".join(pieces) + "}]" if pieces else "[]"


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
