"""Logits to class ids, with bicubic upsampling and argmax fused.

Bicubic weights can be negative, so a class may lose between cells that it all wins. No pixel is skipped.
"""

from __future__ import annotations

import halide as hl

from edgerun.kernels.interface import CUBIC_RUN_PX, CUBIC_TAPS
from tools.kernels.definition import F32, I32, Definition, array, within

RUNS_A_TASK = 4  # a cache line of the mask


def define_bicubic(target: hl.Target) -> Definition:
    """Each run of columns widens every row of cells once, and its pixels then mix four such rows."""
    logits = array(F32, 3, "logits")
    first_cells = array(I32, 1, "first_cells")  # for each run
    across = array(F32, 3, "across")  # for each column of a run, the weight of each of its cells
    rows, down = array(I32, 2, "rows"), array(F32, 2, "down")  # for each row, its cells' rows and weights
    lane, run, y, c, row, task = hl.vars("lane run y c row task")

    sums, span = hl.Func("sums"), across.dim(1).extent()
    k, first = (
        hl.RDom([(0, span)]),
        hl.unsafe_promise_clamped(first_cells[run], 0, logits.dim(0).extent() - span),
    )
    sums[lane, c, row, run] = 0.0
    sums[lane, c, row, run] += across[lane, k.x, run] * logits[first + k.x, row, c]
    widened = sums.in_()  # each sum stays in a register until it is whole

    best, r = hl.Func("best"), hl.RDom([(0, logits.dim(2).extent())])
    score = sum(
        down[tap, y] * sums[lane, r.x, within(rows[tap, y], logits, 1), run] for tap in range(CUBIC_TAPS)
    )
    best[lane, run, y] = hl.f32(-3.4e38), 0
    top, winner = (best[lane, run, y][field] for field in range(2))
    best[lane, run, y] = hl.max(top, score), hl.select(score > top, r.x, winner)
    mask = hl.Func("mask")
    mask[lane, run, y] = hl.u8(best[lane, run, y][1])

    mask.bound(lane, 0, CUBIC_RUN_PX).reorder(lane, y, run).vectorize(lane)
    mask.split(run, task, run, RUNS_A_TASK, hl.TailStrategy.GuardWithIf).parallel(task)
    best.compute_at(mask, y).vectorize(lane).update().reorder(lane, r.x).vectorize(lane)
    widened.compute_at(mask, run).hoist_storage(mask, task).vectorize(lane)
    sums.compute_at(widened, c).vectorize(lane).update().reorder(lane, k.x).vectorize(lane)
    return Definition(mask, [logits, first_cells, across, rows, down])
