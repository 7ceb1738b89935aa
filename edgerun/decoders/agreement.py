"""Checks a stereo model's matches against the views that it was given.

A model answers even where no match is within its reach, and may be sure of it: it takes a thing that is too
near for the background behind it, and finds chance matches in views that are swapped.
"""

from __future__ import annotations

import numpy as np

from edgerun.errors import Fault
from edgerun.stereo import PairPlacement

SAME = "both views are the same picture. Give each camera's own"
SWAPPED = "the views are swapped: things lie further right in the second. Give the left camera first"

_ROW_STEP, _COLUMN_STEP = 4, 2  # between samples, in the input's pixels
_CELL_PX = 8  # a cell is judged together with the eight around it
_MOST_UNLIKE = 0.25  # the variance of the views' difference over that of their sum: a correlation of 0.6
_NOISE_LEVELS = 5.0
_LEAST_DETAIL = 0.5  # a variance, in levels: rounding leaves less in a blank picture
_LEAST_MATCHED = 0.4  # of the cells' samples: chance matches come in specks
_CHANCE_SHARE = 0.05  # of a view: as much can pass the check between unrelated pictures
_DOUBTFUL_SHARE = 0.3  # of a view: with less, it is worth looking for a swap
_PROBE_BANDS, _PROBE_COLUMNS, _PROBE_SHAPE = 16, 320, (4, 8)
_PROBE_CORRELATION, _LEAST_VOTES = 0.85, 12


def checked_confidence(
    disparity: np.ndarray, confidence: np.ndarray, step_px: float, placement: PairPlacement
) -> np.ndarray:
    """`confidence`, with 0 where the views do not bear out the map, whose unit is `step_px` of the input.

    Raises Fault for views that are no pair.
    """
    if placement.greens is None:
        return confidence
    left, right = views = np.multiply(
        placement.greens[:, ::_ROW_STEP], placement.levels_a_step, dtype=np.float32
    )
    if np.array_equal(left[::_ROW_STEP], right[::_ROW_STEP]) and left.std() > _NOISE_LEVELS:
        raise Fault(SAME)
    sides = placement.height, placement.width
    rows, columns = (np.arange(0, side, step) for side, step in zip(sides, (_ROW_STEP, _COLUMN_STEP)))
    places = [at * cells // side for at, cells, side in zip((rows, columns), disparity.shape, sides)]
    shift_px, sureness = (each.take(places[0], 0).take(places[1], 1) for each in (disparity, confidence))
    across = columns.astype(np.float32) + np.float32(0.5) - shift_px * np.float32(step_px)
    matched = (sureness >= 0.5) & (shift_px >= 0) & (across >= 0)
    starts = np.arange(len(rows))[:, None] * placement.width
    partners = right.take(starts + np.where(matched, across, 0).astype(np.intp))
    agrees, share = _agreement(left[:, ::_COLUMN_STEP], partners, matched)
    if share < _DOUBTFUL_SHARE and _are_swapped(views, placement):
        raise Fault(SWAPPED)
    for axis, (cells, side) in reversed(list(enumerate(zip(disparity.shape, sides)))):
        agrees = agrees.take(np.arange(cells) * side // cells // _CELL_PX, axis)
    return confidence * agrees if share >= _CHANCE_SHARE else np.zeros_like(confidence)


def _agreement(left: np.ndarray, right: np.ndarray, matched: np.ndarray) -> tuple[np.ndarray, float]:
    """Whether each cell's matches look alike, and the share of samples with the detail to prove that."""
    (height, width), down, across = left.shape, _CELL_PX // _ROW_STEP, _CELL_PX // _COLUMN_STEP
    terms = np.zeros((6, height + -height % down, width + -width % across), np.float32)
    present, counted, apart, both, apart_squared, both_squared = terms[:, :height, :width]
    present[:], counted[:] = 1, matched
    np.multiply(left - right, counted, apart)
    np.multiply(left + right, counted, both)
    np.square(apart, apart_squared)
    np.square(both, both_squared)
    cells = terms.reshape(6, -1, down, terms.shape[2]).sum(2)
    cells = cells.reshape(-1, across).dot(np.ones(across, np.float32)).reshape(6, cells.shape[1], -1)
    around = cells.copy()
    for sums in (around, around.swapaxes(1, 2)):
        own = sums.copy(order="K")
        sums[:, 1:] += own[:, :-1]
        sums[:, :-1] += own[:, 1:]
    room, count = around[:2]
    unlike, varied = around[4:] - around[2:4] ** 2 / np.maximum(count, 1)
    dense, excess = count >= _LEAST_MATCHED * room, unlike - _MOST_UNLIKE * varied
    proven = dense & (excess < -_LEAST_DETAIL * count)
    return dense & (excess <= _NOISE_LEVELS**2 * count), float((cells[1] * proven).sum()) / matched.size


def _are_swapped(views: np.ndarray, placement: PairPlacement) -> bool:
    """Patches of the left view are sought along their whole row of the right one, and vote."""
    (tall, wide), step = _PROBE_SHAPE, max(placement.width // _PROBE_COLUMNS, 1)
    bands, columns = views.shape[1] // tall, placement.width // step
    if not bands or columns < wide:
        return False
    chosen = views[:, : bands * tall, : columns * step].reshape(2, bands, tall, columns, step)
    strips = chosen[:, :: max(bands // _PROBE_BANDS, 1)].dot(np.full(step, 1 / step, np.float32))
    patches = np.concatenate([strips[..., at : columns - wide + 1 + at] for at in range(wide)], 2)
    patches -= patches.mean(2, keepdims=True)
    patches /= np.sqrt(np.square(patches).sum(2, keepdims=True) + tall * wide)  # flat ones match nothing
    likeness = np.matmul(patches[0, :, :, ::wide].swapaxes(1, 2), patches[1])
    shifts = np.arange(likeness.shape[1]) * wide - likeness.argmax(2)
    rig = placement.rig
    least = -rig.doffs_px * columns / placement.frame_width if rig else 0  # what is infinitely far
    votes = shifts[likeness.max(2) > _PROBE_CORRELATION] - least
    return bool((votes < -1).sum() > 2 * (votes > 1).sum() + _LEAST_VOTES)
