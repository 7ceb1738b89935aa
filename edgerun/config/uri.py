"""Tells what kind of source or output a URI names."""

from __future__ import annotations

import re
from typing import Optional, Tuple, TypeVar, get_type_hints
from urllib.parse import unquote

from edgerun import schema

T = TypeVar("T")

_SCHEME = re.compile(r"([a-z][a-z0-9+]*)://|(raw|sim|gst|gige|zenoh|events):", re.IGNORECASE)
_OPTIONS = re.compile(r"\?(?=\w+=)")


def scheme_of(uri: str) -> str | None:
    """The scheme in lower case, or None for a path."""
    match = _SCHEME.match(uri)
    return (match.group(1) or match.group(2)).lower() if match else None


def without_options(uri: str) -> str:
    """`x.mcap` of `x.mcap?frames=raw`. A question mark that no `KEY=` follows belongs to the name."""
    return _OPTIONS.split(uri, 1)[0]


def options_of(kind: type[T], uri: str) -> T:
    """The `?KEY=VALUE&...` of `uri`, checked against the dataclass `kind`. Commas part a list's items."""
    types = get_type_hints(kind)
    table: dict[str, object] = {}
    for pair in filter(None, uri[len(without_options(uri)) + 1 :].split("&")):
        key, _, text = pair.partition("=")
        if types.get(key) == Tuple[str, ...]:
            table[key] = [unquote(item) for item in text.split(",") if item]
        elif types.get(key) in (str, Optional[str]):
            table[key] = unquote(text)
        else:
            table[key] = schema.parse_assignment(f"value={text}")[1]
    return schema.build(kind, table, uri)
