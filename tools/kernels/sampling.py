"""A camera's planes to some rows of the resized picture, as three planes of bytes.

Shrinking by a small whole number takes fixed shuffles. Any other size goes through `Windows`.
"""

from __future__ import annotations

from collections.abc import Sequence

import halide as hl

from edgerun.kernels.interface import PACKINGS, SLACK_PX, Method, Sampling, whole_steps
from tools.kernels.arithmetic import blend_as_opencv, blend_bytes, blend_words, yuv_to_colours
from tools.kernels.definition import I16, I32, U8, Definition, array, integers, is_arm, within
from tools.kernels.packings import DIRECT, YUV, Channel
from tools.kernels.windows import VectorLoads, Windows, lane, part, side, vector, x, y

SAMPLING_BUFFERS = 7
NEAR, FAR, WEIGHT = range(3)  # the fields of the tables of columns and of rows
Span = tuple[hl.Expr, hl.Expr]  # first and count


class _Sampler:
    """Each routine is an update of `picture` that covers no rows unless the caller has chosen it."""

    def __init__(self, target: hl.Target) -> None:
        self.target, self.lanes = target, target.natural_vector_size(U8)
        self.planes = [hl.ImageParam(U8, 2, f"plane{index}") for index in range(3)]
        self.columns, self.rows = array(I16, 2, "columns"), array(I16, 2, "rows")
        self.window_starts, self.colour = array(I32, 1, "window_starts"), array(I16, 2, "colour")
        self.given = Sampling(*integers(Sampling._fields))
        self.picture = hl.Func("picture")
        self.picture[x, y, part] = hl.undef(U8)

    def add_whole_step(self, name: str, step: int) -> None:
        """An odd step lands on a pixel, and an even one midway between four."""
        r = hl.RDom([(0, self.lanes), (0, self._vectors(self.lanes)), self._rows([name], Method(step))])

        def column(vector: hl.Expr, lane: hl.Expr) -> hl.Expr:
            """The last vector overlaps the one before. Halide must see that each starts at an even pixel."""
            return 2 * hl.min(vector * (self.lanes // 2), (self.given.width - self.lanes) / 2) + lane

        first, loads = (step - 1) // 2, VectorLoads(self.target, r)
        left, top = column(vector, lane) * step + first, hl.i32(self.rows[y, NEAR])

        def sample(channel: Channel) -> hl.Expr:
            if step % 2:
                byte = loads.read(self._byte(channel, left, top))
                return hl.i16(byte) << 7 if name in YUV else byte
            # Neighbours that start at an even pixel share their chroma.
            across, down = (
                1 if share > 1 and first % 2 == 0 else 2 for share in (channel.x_share, channel.y_share)
            )
            corners = [self._byte(channel, left + i, top + j) for i in range(across) for j in range(down)]
            total = sum(hl.i16(loads.read(corner)) for corner in corners)
            return total * (128 // len(corners)) if name in YUV else hl.u8((total + 2) >> 2)

        values = [sample(channel) for channel in {**YUV, **DIRECT}[name]]
        values = yuv_to_colours(self.target, values, self.colour) if name in YUV else values
        self._store(column(r.y, r.x), r.z, values).vectorize(r.x)
        loads.compute_at(self.picture, r.y)

    def add_yuv_bilinear(self) -> None:
        """Blend two rows into a row of luma and one of chroma, whatever the packing, then take windows."""
        lanes, last = self.lanes // 2, self.given.source_width - 1
        r = hl.RDom([(0, lanes), (0, self._vectors(lanes)), self._rows(list(YUV), Method.BILINEAR)])

        def windows(row: hl.Func, start: hl.Expr, size: int) -> Windows:
            row.compute_at(self.picture, r.z)
            return Windows(
                self.target, r, (size, 1), lambda i: row[hl.unsafe_promise_clamped(start + i, 0, last), y]
            )

        luma = windows(self._blended_row(chroma=False), hl.i32(self.columns[x, NEAR]), 2)
        chroma = windows(self._blended_row(chroma=True), self.window_starts[x], 4)
        column = r.y * lanes + r.x
        odd, weight = (self.columns[column, NEAR] & 1) == 1, self.columns[column, WEIGHT]
        between_cells = hl.select(odd, weight, 0)
        yuv = [
            blend_words(self.target, luma.read(0), luma.read(1), weight),
            blend_words(self.target, chroma.read(0), chroma.read(2), between_cells),
            blend_words(self.target, chroma.read(1), chroma.read(3), between_cells),
        ]
        stage = self._store(column, r.z, yuv_to_colours(self.target, yuv, self.colour))
        luma.schedule(self.picture, stage.vectorize(r.x), r.y, chroma)

    def add_direct(self, name: str, method: Method) -> None:
        """RGB and grey take their windows from the source, as cv2.resize blends along the rows first."""
        channels, given, lanes, plane = DIRECT[name], self.given, self.lanes // 2, self.planes[0]
        vectors = hl.select(given.edge_count < given.width, self._vectors(lanes), 0)
        r = hl.RDom([(0, lanes), (0, vectors), self._rows([name], method)])
        taps = 2 if method is Method.BILINEAR else 1
        size = channels[-1].byte_at(taps - 1) + 1
        start, row = self.window_starts[x], hl.i32(self.rows[y, side])
        windows = Windows(self.target, r, (size, taps), lambda i: plane[within(start + i, plane, 0), row])
        column, values = r.y * lanes + r.x, []
        for channel in channels:
            rows = [[windows.read(channel.byte_at(i), j) for i in range(taps)] for j in range(taps)]
            values.append(self._blend(rows, column, r.z) if taps == 2 else rows[0][0])
        windows.schedule(self.picture, self._store(column, r.z, values).vectorize(r.x), r.y)

    def add_edge(self, name: str) -> None:
        """Redo, a byte at a time, the columns whose windows were moved left to keep them within the row."""
        r = hl.RDom([(self.given.edge_start, self.given.edge_count), self._rows([name])])
        columns = [hl.i32(self.columns[r.x, field]) for field in (NEAR, FAR)]
        rows = [hl.i32(self.rows[r.y, field]) for field in (NEAR, FAR)]
        corners = [[[self._byte(channel, i, j) for i in columns] for j in rows] for channel in DIRECT[name]]
        self._store(r.x, r.y, [self._blend(each, r.x, r.y) for each in corners])

    def add_side_padding(self) -> None:
        given, (first, count) = self.given, self._rows()
        right, end = given.left + given.width, self.picture.output_buffer().dim(0).extent() - SLACK_PX
        for start, width in ((0, given.left), (right, end - right)):
            r = hl.RDom([(start, width), (given.top + first, hl.select(width > 0, count, 0)), (0, 3)])
            self._update([r.x, r.y, r.z], hl.u8(self.colour[6, r.z]))

    def _vectors(self, lanes: int) -> hl.Expr:
        return (self.given.width + lanes - 1) / lanes

    def _rows(self, packings: Sequence[str] = (), method: Method | None = None) -> Span:
        """The rows of the resized picture that lie in this strip, or none if the routine is not chosen."""
        given, strip = self.given, self.picture.output_buffer().dim(1)
        first, end = hl.max(strip.min() - given.top, 0), hl.min(strip.max() + 1 - given.top, given.height)
        # The caller first asks what a strip needs, with a buffer that has no memory and no strides.
        # Halide's own answer to that costs as much as sampling a row, and silence means "just the strip".
        chosen = strip.stride() != 0
        if packings:
            chosen &= (given.packing >= PACKINGS.index(packings[0])) & (
                given.packing <= PACKINGS.index(packings[-1])
            )
        if method:
            chosen &= given.method == method.value
        return first, hl.select(chosen, end - first, 0)

    def _byte(self, channel: Channel, column: hl.Expr, row: hl.Expr) -> hl.Expr:
        return hl.u8(self.planes[channel.plane][channel.byte_at(column), row / channel.y_share])

    def _byte_of_word(self, channel: Channel, column: hl.Expr, row: hl.Expr) -> hl.Expr:
        """As `_byte`, already widened: every other byte comes from a mask or a shift, with no shuffle."""
        word = [self._byte(channel._replace(offset=offset), column, row) for offset in range(channel.step)]
        return hl.u16(hl.concat_bits(word) if channel.step > 1 else word[0]) >> 8 * channel.offset & 0xFF

    def _blend(self, rows: Sequence[Sequence[hl.Expr]], column: hl.Expr, row: hl.Expr) -> hl.Expr:
        return blend_as_opencv(self.target, rows, self.columns[column, WEIGHT], self.rows[row, WEIGHT])

    def _blended_row(self, chroma: bool) -> hl.Func:
        """Words of Y, or of U and V in turn. The storage goes on, for the last windows, at weight zero."""
        width = self.given.source_width
        length = (width + 1) / 2 * 2 if chroma else width
        pixel = hl.min(hl.likely(x), length - 1)
        rows, weight = [hl.i32(self.rows[y, field]) for field in (NEAR, FAR)], self.rows[y, WEIGHT]
        blended, value = hl.Func("blended"), hl.u16(0)
        for name, (luma, u, v) in YUV.items():
            if chroma and u.plane != v.plane:
                pair = [hl.select(x % 2 == 0, *(self._byte(c, pixel, row) for c in (u, v))) for row in rows]
            else:
                channel = u._replace(step=v.offset - u.offset, x_share=1) if chroma else luma
                pair = [self._byte_of_word(channel, pixel, row) for row in rows]
            value = hl.select(self.given.packing == PACKINGS.index(name), blend_bytes(*pair, weight), value)
        blended[x, y] = value
        blended.bound(x, 0, length).bound_storage(x, width + 2 * SLACK_PX).store_in(hl.MemoryType.Stack)
        lanes = 32 if is_arm(self.target) else max(16, self.lanes // 2)
        for name, (_, u, v) in YUV.items():
            stage = blended.specialize(self.given.packing == PACKINGS.index(name))
            if chroma and u.plane != v.plane:
                stage.split(x, x, part, 2, hl.TailStrategy.RoundUp).unroll(part)
            stage.vectorize(x, lanes, hl.TailStrategy.RoundUp)
        blended.specialize_fail("unknown packing")
        return blended

    def _store(self, column: hl.Expr, row: hl.Expr, values: list[hl.Expr]) -> hl.Stage:
        given = self.given
        channels = hl.scatter([given.first_channel, 1, 2 - given.first_channel])
        return self._update([given.left + column, given.top + row, channels], hl.gather(values))

    def _update(self, place: list[hl.Expr], value: hl.Expr) -> hl.Stage:
        out = self.picture.output_buffer()
        self.picture[[within(index, out, axis) for axis, index in enumerate(place)]] = value
        return self.picture.update(self.picture.num_update_definitions() - 1).allow_race_conditions()


def define_sampling(target: hl.Target) -> Definition:
    sampler = _Sampler(target)
    sampler.add_yuv_bilinear()
    for name in PACKINGS:
        for step in whole_steps(name):
            sampler.add_whole_step(name, step)
    for name in DIRECT:
        sampler.add_direct(name, Method.BILINEAR)
        sampler.add_direct(name, Method.POINT)
        sampler.add_edge(name)
    sampler.add_side_padding()
    buffers = [*sampler.planes, sampler.columns, sampler.rows, sampler.window_starts, sampler.colour]
    # Halide cannot see that the tables stay within the planes, so the caller checks the planes instead.
    unchecked = (hl.TargetFeature.NoAsserts, hl.TargetFeature.NoBoundsQuery)
    return Definition(sampler.picture, [*buffers, *sampler.given], unchecked)
