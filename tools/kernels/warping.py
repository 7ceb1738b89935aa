"""A camera's planes to some rows of its rectified picture, as three planes of bytes."""

from __future__ import annotations

from collections.abc import Callable

import halide as hl

from edgerun.kernels.interface import PACKINGS, Sampling
from edgerun.kernels.warp_layout import POSITION_BITS, RUN_PX, WEIGHT_BITS
from tools.kernels.arithmetic import yuv_to_colours
from tools.kernels.definition import I16, I32, U8, Definition, array, integers, is_arm, multiply_q15, within
from tools.kernels.packings import DIRECT, YUV, Channel
from tools.kernels.windows import CHUNK_PX, Windows, lane, part, side, vector, x, y

WARPING_BUFFERS = 5
_ONE = 1 << WEIGHT_BITS


class _Corners(Windows):
    """Two rows of two samples. Before AVX-512, x86 is quickest to take any window apart as words."""

    def __init__(
        self, target: hl.Target, domain: hl.RDom, size: int, source: Callable[[hl.Expr], hl.Expr]
    ) -> None:
        super().__init__(target, domain, (size, 2), source)
        by_words = not is_arm(target) and not target.has_feature(hl.TargetFeature.AVX512)
        self._word_bytes = self._stride if by_words and self._words is None else 0

    def read(self, index: int, which_side: int = 0) -> hl.Expr:
        if not self._word_bytes:
            return super().read(index, which_side)
        pixel = vector * self.lanes + lane
        word = hl.concat_bits(
            [self._copies[byte, pixel, 0, which_side, y] for byte in range(self._word_bytes)]
        )
        return self._loads.read(hl.u16(word >> (8 * index & 16)) >> (8 * index & 8) & 0xFF)


class _Warper:
    """Each packing is an update of `picture` that covers no rows unless the caller has chosen it."""

    def __init__(self, target: hl.Target) -> None:
        self.target, self.lanes = target, target.natural_vector_size(I16)
        self.planes = [array(U8, 2, f"plane{index}") for index in range(3)]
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
        grids = list(dict.fromkeys(channel._replace(offset=0) for channel in channels))
        taps = hl.Func("taps")
        taps[x, y] = tuple(field for grid in grids for field in self._tap(grid))
        column, blended, windows = r.y * lanes + r.x, {}, []
        for position, grid in enumerate(grids):
            sharing = [channel for channel in channels if channel._replace(offset=0) == grid]
            start, fractions = hl.i32(taps[x, y][2 * position]), taps[column, r.z][2 * position + 1]
            each, corners = self._gather(sharing, start, r)
            windows.append(each)
            across, down = _weight(fractions & 0xFF, grid.x_share), _weight(fractions >> 8, grid.y_share)
            blended.update((channel, self._blend(corners[channel], across, down)) for channel in sharing)
        values = [blended[channel] for channel in channels]
        if name in YUV:
            values = yuv_to_colours(self.target, values, self.colour)
        else:
            values = [hl.u8_sat((value + _ONE // 2) >> WEIGHT_BITS) for value in values]
        place = [column, given.top + r.z, hl.scatter([given.first_channel, 1, 2 - given.first_channel])]
        self.picture[[within(index, out, axis) for axis, index in enumerate(place)]] = hl.gather(values)
        stage = self.picture.update(self.picture.num_update_definitions() - 1).allow_race_conditions()
        windows[0].schedule(self.picture, stage.vectorize(r.x), r.y, *windows[1:])
        taps.compute_at(self.picture, hl.RVar("chunk")).align_bounds(x, RUN_PX).bound_storage(x, CHUNK_PX)
        taps.split(x, x, lane, RUN_PX, hl.TailStrategy.RoundUp).vectorize(lane)

    def _tap(self, grid: Channel) -> tuple[hl.Expr, hl.Expr]:
        """Where in its plane a pixel's first corner lies, and the low bytes of its x and y.

        Positions stop just short of the last sample, so no table can make the kernel read outside the frame.
        The first result is unsigned because Halide would clamp an index whose bounds it can see.
        """
        step, cells, fractions = hl.u32(x % RUN_PX), [], []
        sides_px = (self.given.source_width, self.planes[0].dim(1).extent())
        for axis, (side_px, share) in enumerate(zip(sides_px, (grid.x_share, grid.y_share))):
            constant, slope, bend = (hl.u32(self.runs[3 * axis + term, x / RUN_PX, y]) for term in range(3))
            exact = hl.i32(constant + slope * step + bend * (step * step))  # unsigned, as terms may wrap
            position = hl.max(exact >> POSITION_BITS - WEIGHT_BITS, 0)
            position = hl.u32(hl.min(position, (side_px - 1) / share * share * _ONE - 1))
            cells.append(position >> WEIGHT_BITS + share - 1)
            fractions.append(position & 0xFF)
        stride = hl.u32(self.planes[grid.plane].dim(1).stride())
        return cells[1] * stride + cells[0] * grid.step, hl.u16(fractions[0] | fractions[1] << 8)

    def _gather(
        self, sharing: list[Channel], start: hl.Expr, r: hl.RDom
    ) -> tuple[Windows, dict[Channel, list[list[hl.Expr]]]]:
        plane, step = self.planes[sharing[0].plane], sharing[0].step
        # A window is a power of two long. The lower one has its spare bytes first, so both stay in the frame.
        spare = (1 << (2 * step - 1).bit_length()) - 2 * step
        first = start - side * spare
        windows = _Corners(self.target, r, 2 * step, lambda i: plane[within(first + i, plane, 0), side])
        return windows, {
            channel: [
                [windows.read(channel.offset + i * step + j * spare, j) for i in (0, 1)] for j in (0, 1)
            ]
            for channel in sharing
        }

    def _blend(self, corners: list[list[hl.Expr]], across: hl.Expr, down: hl.Expr) -> hl.Expr:
        """With 7 fraction bits."""
        upper, lower = ((hl.i16(a) << WEIGHT_BITS) + (hl.i16(b) - hl.i16(a)) * across for a, b in corners)
        return upper + multiply_q15(lower - upper, down << 15 - WEIGHT_BITS, self.target)


def _weight(low_byte: hl.Expr, share: int) -> hl.Expr:
    """Of the second sample. One of chroma covers its whole cell, so only an odd pixel blends two."""
    return hl.i16(hl.saturating_sub(low_byte, hl.u16(_ONE)) if share == 2 else low_byte & _ONE - 1)


def define_warping(target: hl.Target) -> Definition:
    warper = _Warper(target)
    for name, channels in {**YUV, **DIRECT}.items():
        warper.add(name, channels)
    unchecked = (hl.TargetFeature.NoAsserts, hl.TargetFeature.NoBoundsQuery)
    return Definition(warper.picture, [*warper.planes, warper.runs, warper.colour, *warper.given], unchecked)
