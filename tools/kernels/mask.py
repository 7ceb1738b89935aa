"""Logits to class ids, with bilinear upsampling and argmax fused.

A band is the mask's rows that lie between two rows of cells, and a run is RUN_PX of its columns. Where
one class wins in every cell around a run, it wins all over that run too. Only the other runs interpolate.
There are three kernels because Halide skips work on the strength of its inputs, never of its own results.

Band y lies between rows y - 1 and y of the cells, clamped to those that exist.
"""

from __future__ import annotations

from collections.abc import Callable

import halide as hl

from edgerun.kernels.interface import CELLS_A_VECTOR, NO_CLASS, RUN_PX
from tools.kernels.definition import ELEMENTS, F32, I32, U8, Definition, array, widest_stride, within

ROWS_A_TASK, BANDS_A_TASK = 16, 4
INFINITY_BITS = 0x7F800000
x, y, c, lane, run, row, group, task = hl.vars("x y c lane run row group task")


def define_winners(target: hl.Target, dtype: str) -> Definition:
    """The class of each cell, or NO_CLASS if any of its logits is not finite."""
    logits, zero = logits_input(dtype), hl.Param(F32, "zero")
    kind = F32 if logits.type().is_float() else logits.type()
    lanes = min(CELLS_A_VECTOR, 2 * target.natural_vector_size(kind))
    planar, planes = logits.dim(0).stride() == 1, deinterleaved(logits, lanes, widest_stride(target))
    best = _argmax(
        logits, zero, [x, y], lambda c: hl.cast(kind, hl.select(planar, logits[x, y, c], planes[x, y, c]))
    )
    winners, winner = hl.Func("winners"), hl.u8(best[x, y][1])
    winners[x, y] = hl.select(best[x, y][2] < INFINITY_BITS, winner, NO_CLASS) if kind.is_float() else winner

    winners.output_buffer().dim(0).set_bounds(0, logits.dim(0).extent())
    winners.split(y, task, y, ROWS_A_TASK, hl.TailStrategy.GuardWithIf).parallel(task).vectorize(x, lanes)
    best.compute_at(winners, x).update().specialize(planar)
    planes.compute_at(winners, y).hoist_storage(winners, task)
    return Definition(winners, [logits, zero])


def define_agreement(target: hl.Target) -> Definition:
    """For each run of each band, the class that wins in all of its cells, or NO_CLASS."""
    # Rows of `winners` go on into spare storage, whose content reaches no run.
    winners, runs, span = array(U8, 2, "winners"), array(I32, 2, "runs"), hl.Param(I32, "span")

    def winner(x: hl.Expr, below: int) -> hl.Expr:
        return winners[within(x, winners, 0), hl.clamp(y - 1 + below, 0, winners.dim(1).max())]

    differences, k = hl.Func("differences"), hl.RDom([(0, span)])
    differences[x, y] = hl.u8(0)
    differences[x, y] = (
        differences[x, y] | (winner(x + k.x, 0) ^ winner(x, 0)) | (winner(x + k.x, 1) ^ winner(x, 0))
    )
    from_cell, agreed = hl.Func("from_cell"), hl.Func("agreed")
    from_cell[x, y] = hl.select(differences[x, y] == 0, winner(x, 0), NO_CLASS)
    agreed[run, y] = from_cell[hl.unsafe_promise_clamped(runs[run, 1], 0, winners.dim(0).extent() - span), y]

    agreed.unroll(run, 4, hl.TailStrategy.GuardWithIf)
    from_cell.compute_at(agreed, y).hoist_storage_root()
    from_cell.vectorize(x, target.natural_vector_size(U8), hl.TailStrategy.RoundUp)
    differences.compute_at(from_cell, x).vectorize(x).update().reorder(x, k.x).vectorize(x)
    return Definition(agreed, [winners, runs, span])


def define_mask(target: hl.Target, dtype: str) -> Definition:
    """Every run is filled with its agreed class, and those with none are then interpolated."""
    logits, zero, agreed = logits_input(dtype), hl.Param(F32, "zero"), array(U8, 2, "agreed")
    runs = array(I32, 2, "runs")  # each run's first column, and its first cell
    across = array(F32, 3, "across")  # for each column of a run, the weight of each of its cells
    bands = array(I32, 2, "bands")  # each band's first row, and its count of rows
    down = array(F32, 1, "down")  # for each row, the weight of the lower cells
    most_rows = hl.Param(I32, "most_rows")
    mask, ids, line = hl.Func("mask"), hl.Func("ids"), hl.Func("line")
    mask[x, y] = line[x, y] = hl.undef(U8)
    out = mask.output_buffer()
    width, run_count, last_band = out.dim(0).extent(), runs.dim(0).extent(), bands.dim(0).max()
    band = hl.min(y, last_band)

    def column(run: hl.Expr, lane: hl.Expr) -> hl.Expr:
        return hl.unsafe_promise_clamped(runs[run, 0], 0, width - RUN_PX) + lane

    def score(c: hl.Expr) -> hl.Expr:
        upper, lower = (widened[lane, side, c, run, y] for side in (0, 1))
        return hl.lerp(upper, lower, down[within(bands[band, 0] + row, down, 0)])

    widened = _widened(target, logits, runs, across)
    best = _argmax(logits, zero, [lane, row, run, y], score)
    fill = hl.RDom([(0, RUN_PX), (0, run_count)])
    line[column(fill.y, fill.x), y] = agreed[fill.y, band]
    ids[x, row, y] = line[x, y]
    mixed = hl.RDom([(0, RUN_PX), (0, most_rows), (0, run_count)])
    undecided = agreed[mixed.z, band] == NO_CLASS
    # Halide needs the first test to skip the widening, and the second to skip the loop over rows.
    mixed.where(undecided)
    mixed.where(mixed.y < hl.select(undecided, bands[band, 1], 0))
    ids[column(mixed.z, mixed.x), mixed.y, y] = hl.u8(best[mixed.x, mixed.y, mixed.z, y][1])
    copy = hl.RDom([(0, width), (0, most_rows), (0, last_band + 1)])
    first_row, row_count = (bands[hl.min(copy.z, last_band), field] for field in (0, 1))
    copy.where(copy.y < row_count)
    mask[copy.x, within(first_row + copy.y, out, 1)] = ids[copy.x, copy.y, copy.z]

    lanes, strip, each = target.natural_vector_size(U8), hl.RVar("strip"), hl.RVar("each")
    out.dim(0).set_min(0)
    stage = mask.update().allow_race_conditions().vectorize(copy.x, lanes, hl.TailStrategy.GuardWithIf)
    stage.split(copy.z, strip, each, BANDS_A_TASK, hl.TailStrategy.GuardWithIf).parallel(strip)
    stage.never_partition([strip, each])
    for func in (line, ids):
        func.compute_at(mask, each).hoist_storage(mask, strip).align_storage(x, lanes)
    line.update().allow_race_conditions().vectorize(fill.x).unroll(fill.y, 4)
    ids.vectorize(x, lanes, hl.TailStrategy.RoundUp).update().allow_race_conditions().vectorize(mixed.x)
    widened.compute_at(ids, mixed.z).hoist_storage(mask, strip)
    best.compute_at(ids, mixed.y)
    return Definition(mask, [logits, zero, agreed, runs, across, bands, down, most_rows])


def logits_input(dtype: str) -> hl.ImageParam:
    logits = array(ELEMENTS[dtype], 3, "logits")
    logits.dim(0).set_stride(hl.Expr())
    return logits


def _argmax(logits: hl.ImageParam, zero: hl.Param, place: list[hl.Var], score_of: Callable) -> hl.Func:
    """The top score, its class, and a float's largest magnitude as bits. One channel must beat `zero`."""
    classes = logits.dim(2).extent()
    best, r, single = hl.Func("best"), hl.RDom([(0, classes)]), classes == 1
    score = score_of(r.x)
    kind, index = score.type(), hl.UInt(score.type().bits())
    lowest = hl.f32(-3.4e38) if kind.is_float() else kind.min()
    best[place] = hl.select(single, hl.cast(kind, zero), lowest), hl.cast(index, 0), hl.cast(index, 0)
    top, winner, magnitude = (best[place][field] for field in range(3))
    if kind.is_float():
        magnitude = hl.max(magnitude, hl.reinterpret(index, score) & 0x7FFFFFFF)
    winner = hl.select(score > top, hl.cast(index, r.x + hl.i32(single)), winner)
    best[place] = hl.max(top, score), winner, magnitude
    best.update().reorder(place[0], r.x).vectorize(place[0])
    return best.vectorize(place[0])


def deinterleaved(logits: hl.ImageParam, lanes: int, most: int) -> hl.Func:
    """Classes are copied a group at a time, which gives them a fixed stride that shuffles can undo."""
    planes, groups, pairs = hl.Func("planes"), hl.Func("groups"), hl.Func("pairs")
    classes = logits.dim(2).extent()
    groups[c, x, y] = pairs[c, x, y] = logits[x, y, within(c, logits, 2)]
    planes[x, y, c] = hl.select(classes >= most, groups[c, x, y], pairs[c, x, y])[0]
    planes.reorder_storage(x, c, y).reorder(x, c, y).vectorize(x, lanes)
    interleaved = planes.specialize(logits.dim(2).stride() == 1)
    for copy, size, stage in (
        (groups, most, interleaved.specialize(classes >= most)),
        (pairs, 2, interleaved),
    ):
        stage.split(c, group, c, size).reorder(c, x, group).unroll(c)
        copy.compute_at(planes, group).store_in(hl.MemoryType.Stack).vectorize(c).unroll(x, 8)
    planes.specialize_fail("the logits are not dense")
    return planes


def _widened(target: hl.Target, logits: hl.ImageParam, runs: hl.ImageParam, across: hl.ImageParam) -> hl.Func:
    """A run's upper and lower logits at each of its columns. Broadcasting its few cells needs no gather."""
    span = across.dim(1).extent()
    first_cell = hl.unsafe_promise_clamped(runs[run, 1], 0, logits.dim(0).extent() - span)
    sums, k = hl.Func("sums"), hl.RDom([(0, span)])
    sums[lane, row, c, run, y] = 0.0
    cell_row, channel = hl.clamp(y - 1 + row, 0, logits.dim(1).max()), hl.min(c, logits.dim(2).max())
    sums[lane, row, c, run, y] += across[lane, k.x, run] * hl.f32(logits[first_cell + k.x, cell_row, channel])
    widened = sums.in_()
    most = target.natural_vector_size(F32) // 4  # classes whose sums fit in registers
    widened.reorder(lane, row, c).vectorize(lane).unroll(row)
    for stage, size in ((widened.specialize(logits.dim(2).extent() <= 2), min(2, most)), (widened, most)):
        stage.split(c, group, c, size, hl.TailStrategy.RoundUp).unroll(c)
    sums.compute_at(widened, group)
    for stage in (sums, sums.update().reorder(lane, row, c, k.x)):
        stage.vectorize(lane).unroll(row).unroll(c)
    return widened
