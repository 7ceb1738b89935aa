"""Gathering without a gather instruction, which NEON lacks and x86 runs slowly.

Each output pixel copies a small window of a row, which holds both of its neighbours, with one load and one
store. Dense vector loads then pull the windows apart.
"""

from __future__ import annotations

from collections.abc import Callable

import halide as hl

from tools.kernels.definition import is_arm, widest_stride

CHUNK_PX = 256
x, y, side, part, piece, lane, vector = hl.vars("x y side part piece lane vector")


class VectorLoads:
    """Reads of the pixels `lane` of `vector` in row `y`, for an update over those three."""

    def __init__(self, target: hl.Target, domain: hl.RDom) -> None:
        self._target, self._domain, self._funcs = target, domain, []

    def read(self, value: hl.Expr) -> hl.Expr:
        func = hl.Func("loaded")
        func[lane, vector, y] = value
        self._funcs.append(func)
        return hl.Expr(func[self._domain.x, self._domain.y, self._domain.z])

    def compute_at(self, consumer: hl.Func, loop: hl.RVar) -> None:
        """LLVM finds NEON's interleaved loads only where each read is a statement of its own."""
        for func in self._funcs if is_arm(self._target) else ():
            func.compute_at(consumer, loop).vectorize(lane)


class Windows:
    """For each pixel `x` of row `y`, a copy of `size` adjacent values from each of `sides` rows."""

    def __init__(
        self, target: hl.Target, domain: hl.RDom, shape: tuple[int, int], source: Callable[[hl.Expr], hl.Expr]
    ) -> None:
        size, sides = 1 << (shape[0] - 1).bit_length(), shape[1]
        self.lanes = target.natural_vector_size(hl.Int(16))
        # Before AVX-512, x86 has no quick shuffle for this, so it takes windows apart as 32-bit words.
        by_words = not is_arm(target) and not target.has_feature(hl.TargetFeature.AVX512)
        self._stride = size if by_words else min(size, widest_stride(target))
        self._loads, self._words = VectorLoads(target, domain), None
        self._copies = copies = hl.Func("windows")
        fetched = hl.Func("fetched")
        fetched[part, x, piece, side, y] = source(piece * self._stride + part)
        copies[part, x, piece, side, y] = fetched[part, x, piece, side, y]
        copies.bound(part, 0, self._stride).bound(piece, 0, size // self._stride).bound(side, 0, sides)
        # x86 merges adjacent stores, so there eight of one side go together.
        copies.split(x, x, lane, 8, hl.TailStrategy.RoundUp).unroll(piece).unroll(side).unroll(lane)
        copies.reorder(part, piece, *((side, lane) if is_arm(target) else (lane, side)), x)
        if target.bits == 32 and self._stride * copies.type().bytes() < 8:
            copies.unroll(part)  # ARMv7 moves so small a vector far better in a general register
        else:
            copies.vectorize(part)
        if is_arm(target) and target.bits == 64:  # a Cortex-A53 waits for each load that is stored at once
            fetched.compute_at(copies, x).vectorize(part).unroll(x).unroll(piece).unroll(side)
        if by_words and size * copies.type().bits() > 32:
            whole = hl.concat_bits([copies[index, x, 0, side, y] for index in range(size)])
            self._words = words = hl.Func("words")
            words[x, piece, side, y] = hl.mux(piece, [hl.u32(whole), hl.u32(whole >> 32)])
            words.bound(piece, 0, 2).reorder(piece, x).unroll(piece).unroll(side)
            words.vectorize(x, self.lanes // 2, hl.TailStrategy.RoundUp)

    def read(self, index: int, which_side: int = 0) -> hl.Expr:
        pixel, kind = vector * self.lanes + lane, self._copies.type()
        if self._words is None:
            in_piece, offset = divmod(index, self._stride)
            return self._loads.read(self._copies[offset, pixel, in_piece, which_side, y])
        in_piece, shift = divmod(index * kind.bits(), 32)
        half = hl.u16(self._words[pixel, in_piece, which_side, y] >> (shift & 16))
        return self._loads.read(hl.cast(kind, half >> (shift & 8)))

    def schedule(self, consumer: hl.Func, stage: hl.Stage, vectors: hl.RVar, *others: Windows) -> None:
        """Copy a chunk's windows well before loading them as vectors, which would stall on fresh stores."""
        chunk, each = hl.RVar("chunk"), hl.RVar("each")
        stage.split(
            vectors, chunk, each, CHUNK_PX // self.lanes, hl.TailStrategy.GuardWithIf
        ).never_partition([chunk])
        for windows in (self, *others):
            for func in filter(None, (windows._copies, windows._words)):
                func.compute_at(consumer, chunk).bound_storage(x, CHUNK_PX)
            windows._loads.compute_at(consumer, each)
