"""A calibration file's named lists of numbers, from YAML, XML, or `key: numbers` and `key=numbers` lines.

These files use so little of YAML that one reader serves them all, and a board needs no YAML library.
"""

from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import Iterator

import numpy as np

from edgerun.errors import UserError
from edgerun.formats.xml import parse_xml

MAX_FILE_BYTES = 1 << 20
_MAX_MAGNITUDE = 1e9
_KEYED_LINE = re.compile(r"""(\s*)["']?([A-Za-z_][\w.]*)["']?\s*[:=]?(.*)""")
_SEPARATORS = re.compile(r"""(?:[\s,;\[\]"']|-(?=\s))+""")


class Entries:
    """Keys are compared without their case, underscores and dots. A wrong entry raises ValueError."""

    def __init__(self, *paths: Path) -> None:
        self._texts: dict[str, list[str]] = {}
        for path in paths:
            for key, text in _read(path):
                self._texts.setdefault(_plain(key), []).append(text)

    def find(self, *keys: str) -> str | None:
        """The first of `keys` that is there."""
        return next((key for key in keys if _plain(key) in self._texts), None)

    def words(self, *keys: str) -> list[str]:
        key = self.find(*keys)
        if key is None:
            raise ValueError(f"it has no {keys[0]}")
        first, *others = (_SEPARATORS.sub(" ", text).lower().split() for text in self._texts[_plain(key)])
        if any(other != first for other in others):
            raise ValueError(f"it gives {key} more than once, with different values")
        return first

    def numbers(self, counts: tuple[int, ...], *keys: str) -> np.ndarray:
        words, key = self.words(*keys), self.find(*keys)
        try:
            numbers = np.array([float(word) for word in words])
        except ValueError:
            raise ValueError(f"{key} holds more than numbers") from None
        if len(numbers) not in counts:
            raise ValueError(f"{key} has {len(numbers)} numbers, not {' or '.join(map(str, counts))}")
        if not all(abs(number) < _MAX_MAGNITUDE for number in numbers.tolist()):
            raise ValueError(f"{key} has a number that is huge or not finite")
        return numbers

    def matrix(self, columns: int, *keys: str) -> np.ndarray:
        return self.numbers((3 * columns,), *keys).reshape(3, columns)


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace(".", "")


def _read(path: Path) -> Iterator[tuple[str, str]]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check source.calibration.") from None
    if not 0 < len(content) <= MAX_FILE_BYTES:
        raise ValueError(f"{path.name} is empty or over {MAX_FILE_BYTES >> 20} MiB")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return _xml_entries(text) if text.lstrip().startswith("<") else _line_entries(text)


def _xml_entries(text: str) -> Iterator[tuple[str, str]]:
    for element in parse_xml(text):
        yield element.tag, element.findtext("data") or element.text or ""


def _line_entries(text: str) -> Iterator[tuple[str, str]]:
    """An entry goes on until the next key. Of a block of nested keys, only `data` counts."""
    entries: list[tuple[str, list[str]]] = []
    block_indent, collects = None, False
    for line in text.splitlines():
        line = line.partition("#")[0]
        match = _KEYED_LINE.match(line)
        if line.startswith(("---", "...", "%")):
            continue
        if match and block_indent is not None and len(match.group(1)) > block_indent:
            collects, line = match.group(2).lower() == "data", match.group(3)
        elif match:
            indent, key, line = match.groups()
            line = line.partition("!!")[0]
            block_indent, collects = None if line.strip() else len(indent), True
            entries.append((key, []))
        if collects:
            entries[-1][1].append(line)
    return ((key, " ".join(lines) + " ") for key, lines in entries)
