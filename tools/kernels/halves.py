"""Conversions that are quick for float16 on 64-bit ARM, where Halide's own take about twenty instructions.

Halide uses the processor's only with a feature that also brings in ARMv8.2, which the Cortex-A53 lacks.
Moved into a float32's places, a float16's bits stand for its value over 2**112, subnormal values included.
"""

from __future__ import annotations

import halide as hl

from tools.kernels.definition import ELEMENTS, F32, I16, I32, is_arm

_HALF, _SHIFT, _SCALE = ELEMENTS["float16"], 13, 2.0**112
_EXPONENT_BITS, _SIGN_BIT = 0x7C00, 0x8000


def _is_slow(target: hl.Target, element: hl.Type) -> bool:
    """ARMv7 is slow too, but its NEON takes subnormal values for zero."""
    return element == _HALF and is_arm(target) and target.bits == 64


def to_float32(target: hl.Target, value: hl.Expr, finite: bool = False) -> hl.Expr:
    """Exact, though an infinity may become NaN. It is quicker for a value that is known to be `finite`."""
    if not _is_slow(target, value.type()):
        return hl.f32(value)
    bits, exponent = hl.i32(hl.reinterpret(I16, value)) << _SHIFT, _EXPONENT_BITS << _SHIFT
    real = hl.reinterpret(F32, bits & ~0x70000000) * hl.f32(_SCALE)
    if finite:
        return real
    return hl.reinterpret(F32, hl.reinterpret(I32, real) | hl.select(bits & exponent == exponent, -1, 0))


def from_float32(target: hl.Target, element: hl.Type, value: hl.Expr) -> hl.Expr:
    """A tie between two float16s may go away from zero."""
    if not _is_slow(target, element):
        return hl.cast(element, value)
    bits = hl.reinterpret(hl.UInt(32), value * hl.f32(1 / _SCALE))
    size = hl.min(hl.u16_sat(hl.rounding_shift_right(bits & 0x7FFFFFFF, _SHIFT)), hl.u16(_EXPONENT_BITS))
    return hl.reinterpret(_HALF, size | hl.u16(bits >> 16) & hl.u16(_SIGN_BIT))
