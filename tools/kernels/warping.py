"""A camera's planes to some rows of its rectified picture, as three planes of bytes."""

from __future__ import annotations

from itertools import groupby

import halide as hl

from edgerun.kernels.interface import PACKINGS, Sampling
from edgerun.kernels.warp_layout import POSITION_BITS, RUN_PX, WEIGHT_BITS
from tools.kernels.arithmetic import yuv_to_colours
from tools.kernels.definition import I16, I32, U8, Definition, array, integers, multiply_q15, within
from tools.kernels.packings import DIRECT, YUV, Channel
from tools.kernels.windows import CHUNK_PX, Windows, lane, part, side, x, y

WARPING_BUFFERS = 5
_ONE = 1 << WEIGHT_BITS


class _Warper:
    """Each packing is an update of `picture` that covers no rows unless the caller has chosen it."""

    def __init__(self, target: hl.Target) -> None:
        self.target, self.lanes = target, target.natural_vector_size(I16)
        self.planes = [hl.ImageParam(U8, 2, f"plane{index}") for index in range(3)]
        self.runs, self.colour = array(I32, 3, "runs"), array(I16, 2, "colour")
        self.runs.dim(0).set_extent(6)
        self.runs.dim(1).set_stride(6)
        self.given = Sampling(*integers(Sampling._fields))
        self.picture = hl.Func("picture")
        self.picture[x, y, part] = hl.undef(U8)

    def add(self, name: str, channels: tuple[Channel, ...]) -> None:
        given, out, lanes = self.given, self.picture.output_buffer(), self.lanes
        # The caller first asks what a strip needs, with a buffer that has no strides. See `sampling.py`.
        chosen = (given.packing == PACKINGS.index(name)) & (out.dim(1).stride() != 0)
        rows = (out.dim(1).min() - given.top, hl.select(chosen, out.dim(1).extent(), 0))
        r = hl.RDom([(0, lanes), (0, (given.width + lanes - 1) / lanes), rows])
        column, blended, all_windows, all_taps = r.y * lanes + r.x, {}, [], []
        for _, group in groupby(dict.fromkeys(channels), key=lambda channel: channel._replace(offset=0)):
            first, *_ = sharing = list(group)
            taps, plane = self._taps(first), self.planes[first.plane]
            size = sharing[-1].offset + first.step + 1
            # A window is a power of two long. The lower one has its spare bytes first, so both stay inside.
            spare = (1 << (size - 1).bit_length()) - 2 * first.step if first.step == 3 else 0
            start = taps[x, y][0] - side * spare
            windows = Windows(self.target, r, (size, 2), lambda i: plane[within(start + i, plane, 0), side])  # noqa: B023
            across, down = (taps[column, r.z][field] for field in (1, 2))
            for channel in sharing:
                corners = [
                    [windows.read(channel.offset + i * channel.step + j * spare, j) for i in range(2)]
                    for j in range(2)
                ]
                blended[channel] = self._blend(corners, across, down)
            all_windows.append(windows)
            all_taps.append(taps)
        values = [blended[channel] for channel in channels]
        if name in YUV:
            values = yuv_to_colours(self.target, values, self.colour)
        else:
            values = [hl.u8_sat((value + _ONE // 2) >> WEIGHT_BITS) for value in values]
        place = [column, given.top + r.z, hl.scatter([given.first_channel, 1, 2 - given.first_channel])]
        self.picture[[within(index, out, axis) for axis, index in enumerate(place)]] = hl.gather(values)
        stage = self.picture.update(self.picture.num_update_definitions() - 1).allow_race_conditions()
        all_windows[0].schedule(self.picture, stage.vectorize(r.x), r.y, *all_windows[1:])
        for taps in all_taps:
            taps.compute_at(self.picture, hl.RVar("chunk")).align_bounds(x, RUN_PX).bound_storage(x, CHUNK_PX)
            taps.split(x, x, lane, RUN_PX, hl.TailStrategy.RoundUp).vectorize(lane)

    def _taps(self, channel: Channel) -> hl.Func:
        """Where in its plane a pixel's first corner lies, and the weights of the second column and row.

        Positions are kept inside the frame here, so no table can make the kernel read outside it.
        """
        step, cells, weights = x % RUN_PX, [], []
        sides_px = (self.given.source_width, self.planes[0].dim(1).extent())
        for axis, (side_px, share) in enumerate(zip(sides_px, (channel.x_share, channel.y_share))):
            constant, slope, bend = (self.runs[3 * axis + term, x / RUN_PX, y] for term in range(3))
            position = (constant + (slope + bend * step) * step) >> POSITION_BITS - WEIGHT_BITS
            position = hl.max(hl.min(position, (side_px - 1) * _ONE), 0)
            if share == 2:  # a chroma sample covers its whole cell, so only an odd pixel blends two
                position = (position >> WEIGHT_BITS + 1) * _ONE + hl.max((position & 2 * _ONE - 1) - _ONE, 0)
            cells.append(hl.min(position >> WEIGHT_BITS, (side_px + share - 1) / share - 2))
            weights.append(hl.i16(position - cells[-1] * _ONE))
        taps, stride = hl.Func("taps"), self.planes[channel.plane].dim(1).stride()
        taps[x, y] = (cells[1] * stride + cells[0] * channel.step, *weights)
        return taps

    def _blend(self, corners: list[list[hl.Expr]], across: hl.Expr, down: hl.Expr) -> hl.Expr:
        """With 7 fraction bits. A whole weight fits in 16 bits only when it is negative."""
        upper, lower = ((hl.i16(a) << WEIGHT_BITS) + (hl.i16(b) - hl.i16(a)) * across for a, b in corners)
        return upper - multiply_q15(lower - upper, -down << 15 - WEIGHT_BITS, self.target)


def define_warping(target: hl.Target) -> Definition:
    warper = _Warper(target)
    for name, channels in {**YUV, **DIRECT}.items():
        warper.add(name, channels)
    unchecked = (hl.TargetFeature.NoAsserts, hl.TargetFeature.NoBoundsQuery)
    return Definition(warper.picture, [*warper.planes, warper.runs, warper.colour, *warper.given], unchecked)
