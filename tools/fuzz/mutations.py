"""Changes that keep a file's syntax, and so reach the code behind it. libFuzzer adds its own blind ones."""

from __future__ import annotations

import re
from random import Random

_NUMBER = re.compile(rb"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_VALUE = re.compile(
    rb"""\[[^\[\]]*\]|\{[^{}]*\}|"[^"\n]*"(?!:)|'[^'\n]*'(?!:)|true|false|null|\d+(?:\.\d+)?"""
)
_ELEMENT = re.compile(rb"<(\w+)[^<>]*>[^<>]*</\1>|[^\n]*\n")
_EDGES = [
    2**bits + step for bits in (0, 1, 2, 4, 7, 8, 12, 14, 15, 16, 20, 24, 31, 32, 63) for step in (-1, 0)
]
_NUMBERS = [
    b"%d" % edge for edge in _EDGES
] + b"-1 0.5 1e-320 1e38 1e308 1e999 -1e9 nan NaN inf Infinity".split()
_VALUES = [
    *rb"""[] [[]] [0] [1,2] [1,2,3] ["a"] [null] {} {"a":1} true null -1 1.5""".split(),
    *rb'"" "a" "\u0000" "\ud800"'.split(),
    b"9" * 400,
    b"9" * 5000,
    b"[" * 1200 + b"]" * 1200,
]


def mutate(data: bytes, random: Random) -> bytes:
    pattern = random.choice((_NUMBER, _NUMBER, _VALUE, _VALUE, _ELEMENT, None, None))
    spans = [match.span() for match in pattern.finditer(data)] if pattern else []
    if not spans:
        return _mutate_bytes(data, random)
    start, end = random.choice(spans)
    other = data[slice(*random.choice(spans))]
    if pattern is _ELEMENT:
        new = random.choice((b"", other, data[start:end] * 2))
    else:
        new = random.choice([other, other, *(_NUMBERS if pattern is _NUMBER else _VALUES)])
    return data[:start] + new + data[end:]


def _mutate_bytes(data: bytes, random: Random) -> bytes:
    at, width = random.randrange(len(data) + 1), random.choice((1, 1, 2, 4, 8))
    if random.random() < 0.1:
        return data[:at]
    edge = (random.choice(_EDGES) % 256**width).to_bytes(width, "little")
    return data[:at] + random.choice((edge, random.randbytes(width))) + data[at + width :]
