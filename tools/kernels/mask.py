"""Logits to class ids, with bilinear upsampling and argmax fused.

A band is the mask's rows that lie between two rows of cells, and a run is RUN_PX of its columns. Where
one class wins in every cell around a run, it wins all over that run too. So the kernels find each cell's
winner, then each run's, fill the mask with those, and interpolate only the runs that have none.

Band y lies between rows y - 1 and y of the cells, clamped to those that exist.
"""

from __future__ import annotations

import halide as hl

from edgerun.kernels.interface import CELLS_A_VECTOR, NO_CLASS, RUN_PX, SLACK_PX
from tools.kernels.definition import ELEMENTS, F32, I32, U8, Definition, array, widest_stride, within
from tools.kernels.halves import to_float32

ROWS_A_TASK, BANDS_A_TASK, RUNS_A_TASK = 16, 16, 128
PRUNING_ROWS = 5  # in a band of fewer rows, trying every class costs less than finding the contenders
INFINITY_BITS = 0x7F800000
x, y, c, lane, run, side, row, pair, group, task = hl.vars("x y c lane run side row pair group task")


def define_winners(target: hl.Target, dtype: str) -> Definition:
    """The class of each cell, or NO_CLASS if any of its logits is not finite."""
    logits, zero = logits_input(dtype), hl.Param(F32, "zero")
    kind = F32 if logits.type().is_float() else logits.type()
    lanes = min(CELLS_A_VECTOR, 2 * target.natural_vector_size(kind))
    planar, planes = logits.dim(0).stride() == 1, deinterleaved(logits, lanes, widest_stride(target))
    each = hl.RDom([(0, logits.dim(2).extent())])
    stored = hl.select(planar, logits[x, y, each.x], planes[x, y, each.x])
    score = to_float32(target, stored) if kind.is_float() else stored
    best = _argmax(logits, zero, [x, y], each, each.x, score)
    winners, winner = hl.Func("winners"), hl.u8(best[x, y][1])
    winners[x, y] = hl.select(best[x, y][2] < INFINITY_BITS, winner, NO_CLASS) if kind.is_float() else winner

    winners.output_buffer().dim(0).set_bounds(0, logits.dim(0).extent())
    winners.split(y, task, y, ROWS_A_TASK, hl.TailStrategy.GuardWithIf).parallel(task).vectorize(x, lanes)
    update = best.compute_at(winners, x).update()
    for stage in (update.specialize(planar), update):
        stage.specialize(logits.dim(2).extent() == 2).unroll(each.x)
    planes.compute_at(winners, y).hoist_storage(winners, task)
    return Definition(winners, [logits, zero])


def define_agreement(_target: hl.Target) -> Definition:
    """For each run of each band, the class that wins in all of its cells, or NO_CLASS."""
    # Rows of `winners` go on into spare storage, whose content reaches no run.
    winners, runs, span = array(U8, 2, "winners"), array(I32, 2, "runs"), hl.Param(I32, "span")
    upper, lower = (
        winners[within(x, winners, 0), hl.clamp(y - above, 0, winners.dim(1).max())] for above in (1, 0)
    )
    shared, changes, from_cell, agreed = map(hl.Func, ("shared", "changes", "from_cell", "agreed"))
    k = hl.RDom([(1, span - 1)])
    shared[x, y] = hl.select(upper == lower, upper, NO_CLASS)
    changes[x, y] = hl.u8(0)
    changes[x, y] |= shared[x + k.x, y] ^ shared[x, y]
    from_cell[x, y] = hl.select(changes[x, y] == 0, shared[x, y], NO_CLASS)
    agreed[run, y] = from_cell[hl.unsafe_promise_clamped(runs[run, 1], 0, winners.dim(0).extent() - span), y]

    agreed.split(y, task, y, BANDS_A_TASK, hl.TailStrategy.GuardWithIf).parallel(task)
    agreed.unroll(run, 8, hl.TailStrategy.GuardWithIf)
    for func in (shared, from_cell):
        func.compute_at(agreed, y).hoist_storage(agreed, task).vectorize(x, SLACK_PX, hl.TailStrategy.RoundUp)
    changes.compute_at(from_cell, x).vectorize(x).update().reorder(x, k.x).vectorize(x)
    return Definition(agreed, [winners, runs, span])


def define_fill(_target: hl.Target) -> Definition:
    """Gives every pixel its run's agreed class. Rows of `agreed` go on to a whole vector of pixels."""
    agreed, bands, most_rows = array(U8, 2, "agreed"), _bands(), hl.Param(I32, "most_rows")
    mask, line = _kept_mask(), hl.Func("line")
    out, last_band = mask.output_buffer(), bands.dim(0).max()
    width = out.dim(0).extent()
    line[x, y] = agreed[within(x / RUN_PX, agreed, 0), hl.min(y, last_band)]
    vectors = (width + SLACK_PX - 1) / SLACK_PX
    each = hl.RDom([(0, SLACK_PX), (0, vectors), (0, most_rows), (0, last_band + 1)])
    first_row, row_count = (bands[hl.min(each.w, last_band), field] for field in (0, 1))
    each.where(each.z < row_count)
    column = hl.min(each.y * SLACK_PX, width - SLACK_PX) + each.x
    mask[within(column, out, 0), within(first_row + each.z, out, 1)] = line[column, each.w]

    strip, band = hl.RVar("strip"), hl.RVar("band")
    stage = mask.update().allow_race_conditions().vectorize(each.x)
    stage.split(each.w, strip, band, BANDS_A_TASK, hl.TailStrategy.GuardWithIf).parallel(strip)
    stage.never_partition([strip, band])
    line.compute_at(mask, band).hoist_storage(mask, strip).bound(x, 0, vectors * SLACK_PX)
    line.vectorize(x, SLACK_PX, hl.TailStrategy.RoundUp)
    return Definition(mask, [agreed, bands, most_rows])


def define_mask(target: hl.Target, dtype: str) -> Definition:
    """Interpolates the runs that are `mixed`, each given as its band times `pitch`, plus its place there."""
    logits, zero, mixed = logits_input(dtype), hl.Param(F32, "zero"), array(I32, 1, "mixed")
    runs = array(I32, 2, "runs")  # each run's first column, and its first cell
    across = array(F32, 3, "across")  # for each column of a run, the weight of each of its cells
    down = array(F32, 1, "down")  # for each row, the weight of the lower cells
    bands, pitch, most_rows = _bands(), hl.Param(I32, "pitch"), hl.Param(I32, "most_rows")
    classes, places = logits.dim(2).extent(), hl.Func("places")
    above = hl.i32(hl.u32(mixed[run]) / hl.u32(pitch))
    places[run] = mixed[run] - above * pitch, above
    place, band = within(places[run][0], runs, 0), within(places[run][1], bands, 0)

    first_cell = hl.unsafe_promise_clamped(runs[place, 1], 0, logits.dim(0).extent() - across.dim(1).extent())
    cells, prunes = _cells(target, logits, first_cell, band), (most_rows >= PRUNING_ROWS) & (classes > 2)
    widened = _widened(cells, across, place)
    contenders, chain = _contenders(widened, classes, prunes)
    turn = hl.RDom([(0, classes)])
    turn.where(turn.x < hl.select(prunes, chain[0, run][0], classes))
    rival = hl.unsafe_promise_clamped(hl.select(prunes, contenders[turn.x, run], turn.x), 0, classes - 1)
    upper, lower = (widened[lane, end, rival, run] for end in (0, 1))
    rows = hl.Func("rows")  # they go in pairs, and an odd last one is done twice
    rows[row, pair, run] = bands[band, 0] + hl.min(2 * pair + row, bands[band, 1] - 1)
    score = upper + (lower - upper) * down[within(rows[row, pair, run], down, 0)]
    best = _argmax(logits, zero, [lane, row, pair, run], turn, rival, score)

    each = hl.RDom([(0, RUN_PX), (0, 2), (0, most_rows), (0, mixed.dim(0).extent())])
    mask = _kept_mask()
    out, rectangles = mask.output_buffer(), hl.Func("rectangles")
    rectangles[run] = runs[place, 0], (bands[band, 1] + 1) / 2
    left, pairs = (rectangles[each.w][field] for field in range(2))
    each.where(each.z < pairs)
    column = hl.unsafe_promise_clamped(left, 0, out.dim(0).extent() - RUN_PX) + each.x
    at = each.y, each.z, each.w
    mask[column, within(rows[at], out, 1)] = hl.u8(best[(each.x, *at)][1])

    strip, one = hl.RVar("strip"), hl.RVar("one")
    stage = mask.update().allow_race_conditions().vectorize(each.x).unroll(each.y)
    stage.split(each.w, strip, one, RUNS_A_TASK, hl.TailStrategy.GuardWithIf).parallel(strip)
    stage.never_partition([strip, one])
    for func in (places, rectangles):
        func.compute_at(mask, strip)
    for func in (widened, contenders, chain):
        func.compute_at(mask, one).bound_storage(c, NO_CLASS + 1).store_in(hl.MemoryType.Stack)
    if dtype != "float32":
        cells.compute_at(mask, one).hoist_storage(mask, strip)
    best.compute_at(mask, each.z).unroll(row).update().reorder(lane, row, turn.x).unroll(row)
    arguments = [logits, zero, mixed, runs, across, bands, down, pitch, most_rows]
    return Definition(mask, arguments)


def _bands() -> hl.ImageParam:
    """Each band's first row, and its count of rows."""
    return array(I32, 2, "bands")


def _kept_mask() -> hl.Func:
    mask = hl.Func("mask")
    mask[x, y] = hl.undef(U8)
    mask.output_buffer().dim(0).set_min(0)
    return mask


def _contenders(widened: hl.Func, classes: hl.Expr, wanted: hl.Expr) -> tuple[hl.Func, hl.Func]:
    """The classes that may win in a run, in order; and for each class, how many follow and which is next.

    Down a column a score stays between its two ends, so a class loses if both are under another's lower one.
    """
    floor, reaches, chain, listed = map(hl.Func, ("floor", "reaches", "chain", "listed"))
    every, lanes = hl.RDom([(0, hl.select(wanted, classes, 0))]), hl.RDom([(0, RUN_PX)])
    floor[lane, run] = hl.f32(-3.4e38)
    floor[lane, run] = hl.max(floor[lane, run], hl.min(*(widened[lane, end, every.x, run] for end in (0, 1))))
    reaches[c, run] = False
    reaches[c, run] |= hl.max(*(widened[lanes.x, end, c, run] for end in (0, 1))) >= floor[lanes.x, run]
    # Appending to the list in this loop would store to places that hang on the data, which stalls loads.
    own = classes - 1 - every.x
    chain[c, run] = hl.undef(I32), hl.undef(I32)
    chain[classes, run] = 0, 0
    count, following = (chain[own + 1, run][field] for field in range(2))
    chain[own, run] = count + hl.i32(reaches[own, run]), hl.select(reaches[own, run], own, following)
    turn = hl.RDom([(0, classes)])
    turn.where(turn.x < hl.select(wanted, chain[0, run][0], 0))
    listed[c, run] = hl.undef(I32)
    listed[-1, run] = -1
    listed[turn.x, run] = chain[hl.unsafe_promise_clamped(listed[turn.x - 1, run] + 1, 0, classes), run][1]

    floor.compute_at(chain, run).vectorize(lane).update().vectorize(lane)
    reaches.compute_at(chain, every.x).update().atomic().vectorize(lanes.x)
    return listed, chain


def logits_input(dtype: str) -> hl.ImageParam:
    logits = array(ELEMENTS[dtype], 3, "logits")
    logits.dim(0).set_stride(hl.Expr())
    return logits


def _argmax(
    logits: hl.ImageParam, zero: hl.Param, place: list[hl.Var], r: hl.RDom, class_id: hl.Expr, score: hl.Expr
) -> hl.Func:
    """The top score, its class, and a float's largest magnitude as bits. One channel must beat `zero`."""
    best, single = hl.Func("best"), logits.dim(2).extent() == 1
    kind, index = score.type(), hl.UInt(score.type().bits())
    lowest = hl.f32(-3.4e38) if kind.is_float() else kind.min()
    best[place] = hl.select(single, hl.cast(kind, zero), lowest), hl.cast(index, 0), hl.cast(index, 0)
    top, winner, magnitude = (best[place][field] for field in range(3))
    if kind.is_float():
        magnitude = hl.max(magnitude, hl.reinterpret(index, score) & 0x7FFFFFFF)
    winner = hl.select(score > top, hl.cast(index, class_id + hl.i32(single)), winner)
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


def _cells(target: hl.Target, logits: hl.ImageParam, first_cell: hl.Expr, band: hl.Expr) -> hl.Func:
    """A run's logits as floats. Those that need converting are stored, so that it is done in vectors."""
    cells, classes = hl.Func("cells"), logits.dim(2).extent()
    stored = logits[first_cell + x, hl.clamp(band - 1 + side, 0, logits.dim(1).max()), c]
    cells[c, x, side, run] = to_float32(target, stored, finite=True)
    if logits.type() != F32:
        cells.bound_storage(c, NO_CLASS + 1).reorder(side, x, c).unroll(side)
        cells.specialize((logits.dim(2).stride() == 1) & (classes >= 8)).vectorize(c, 8)
    return cells


def _widened(cells: hl.Func, across: hl.ImageParam, place: hl.Expr) -> hl.Func:
    """A run's upper and lower logits at each of its columns. Broadcasting its few cells needs no gather."""
    span = across.dim(1).extent()
    sums, k = hl.Func("sums"), hl.RDom([(0, span)])
    sums[lane, side, c, run] = 0.0
    sums[lane, side, c, run] += across[lane, k.x, place] * cells[c, k.x, side, run]
    widened = sums.in_().vectorize(lane).unroll(side)
    sums.compute_at(widened, c).vectorize(lane).unroll(side)
    update = sums.update().reorder(lane, side, k.x).vectorize(lane).unroll(side)
    for count in range(2, RUN_PX + 2):  # whenever the mask is no smaller, the weights stay in registers
        widened.specialize(span == count)
        update.specialize(span == count).unroll(k.x)
    return widened
