"""Boxes, masks, depth and the status, drawn over a frame."""

from __future__ import annotations

import colorsys
from typing import Any

import numpy as np

from edgerun.draw import picture_of
from edgerun.draw.palette import coloured
from edgerun.opencv import load_opencv
from edgerun.result import UNSEEN, Detection, Mask, Result

MASK_OPACITY = 0.4
_GOLDEN_TURN = 0.618034  # steps round the hue circle so that neighbouring classes differ most
_BLACK, _WHITE, _RED = (0, 0, 0), (255, 255, 255), (30, 30, 200)
_COLOURS_BGR = np.array(
    [colorsys.hsv_to_rgb((0.55 + index * _GOLDEN_TURN) % 1, 0.75, 255)[::-1] for index in range(256)],
    np.uint8,
)

# Scenery is easier to check in colours that people expect of it.
_SCENERY_BGR = {
    **dict.fromkeys(("road", "asphalt", "drivable"), (200, 70, 140)),
    **dict.fromkeys(("lane", "lane line", "lane mark", "road marks"), (0, 235, 255)),
    **dict.fromkeys(("tree", "vegetation", "bush"), (50, 150, 20)),
    **dict.fromkeys(("grass", "verge", "terrain"), (110, 230, 150)),
    "sky": (250, 190, 110),
    UNSEEN: _BLACK,
}


def draw_overlay(result: Result) -> np.ndarray | None:
    """A new BGR picture, or None for a result that has no frame."""
    if result.picture is None:
        return None
    cv2 = load_opencv("Drawing overlays")
    canvas = picture_of(result.picture)
    for position, mask in enumerate(result.masks):
        _tint(cv2, canvas, mask, position)
    if result.depth:
        from edgerun.draw.depth import draw_depth

        draw_depth(cv2, canvas, result.depth, MASK_OPACITY, as_inset=bool(result.masks))
    for found in reversed(result.detections or ()):
        _outline(cv2, canvas, found)
    if result.reason:
        draw_status(canvas, result)
    return canvas


def draw_status(canvas: np.ndarray, result: Result) -> None:
    """Dim a picture that has no answer, and say why, so that it cannot pass for an empty road."""
    canvas //= 3
    _caption(load_opencv("Drawing overlays"), canvas, f"{result.status.upper()}: {result.reason}", 0, 0, _RED)


def resize_mask(mask: Mask, width: int, height: int) -> np.ndarray:
    if mask.class_ids.shape == (height, width):
        return mask.class_ids
    rows, columns = (
        ((np.arange(wanted) + 0.5) * given / wanted).astype(np.intp)
        for wanted, given in zip((height, width), mask.class_ids.shape)
    )
    return mask.class_ids[rows][:, columns]


def _tint(cv2: Any, canvas: np.ndarray, mask: Mask, position: int) -> None:
    class_ids = resize_mask(mask, canvas.shape[1], canvas.shape[0])
    palette = np.roll(_COLOURS_BGR, -position, axis=0)
    for class_id, label in enumerate(mask.labels[:256]):
        palette[class_id] = _SCENERY_BGR.get(label.lower(), palette[class_id])
    colours = coloured(class_ids, palette)
    if len(mask.labels) > 2 and mask.labels[0].lower() != "background":
        cv2.addWeighted(canvas, 1 - MASK_OPACITY, colours, MASK_OPACITY, 0, dst=canvas)
    else:  # class 0 is "none of it", and stays clear
        cv2.addWeighted(canvas, 1 - MASK_OPACITY, colours, MASK_OPACITY, 0, dst=colours)
        cv2.bitwise_or(colours, colours, dst=canvas, mask=class_ids)


def _outline(cv2: Any, canvas: np.ndarray, found: Detection) -> None:
    left, top, right, bottom = (round(edge) for edge in found.xyxy)
    colour = tuple(_COLOURS_BGR[found.class_id % 256].tolist())
    cv2.rectangle(canvas, (left, top), (right, bottom), colour, max(round(canvas.shape[1] / 600), 1))
    track = "" if found.track_id is None else f"#{found.track_id} "
    distance = f" {found.distance_m:.1f} m" if found.distance_m else ""
    _caption(cv2, canvas, f"{track}{found.label} {found.score:.2f}{distance}", left, top, colour)


def _caption(
    cv2: Any, canvas: np.ndarray, text: str, left: int, bottom: int, colour: tuple[int, ...]
) -> None:
    text = text.encode("ascii", "replace").decode()
    scale = max(canvas.shape[1] / 2000, 0.4)
    thickness = max(round(scale * 1.5), 1)
    (width, height), descent = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
    left = max(min(left, canvas.shape[1] - width - 4), 0)
    bottom = max(bottom, height + descent + 4)
    cv2.rectangle(
        canvas, (left, bottom - height - descent - 4), (left + width + 4, bottom), colour, cv2.FILLED
    )
    ink = _WHITE if colour == _RED else _BLACK
    origin = (left + 2, bottom - descent - 1)
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, thickness, cv2.LINE_AA)
