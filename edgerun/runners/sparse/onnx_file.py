"""Reads the nodes and weights of an ONNX file. A board's Python has no `onnx`, and this copies nothing."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from edgerun.formats.protobuf import fields_of, integers_of, text_of

_FLOAT = 1


class Node(NamedTuple):
    op: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    constants: dict[str, np.ndarray | None]  # None for all but float32


def _tensor(message: memoryview) -> tuple[str, np.ndarray | None]:
    fields = fields_of(message)
    if fields[2] != [_FLOAT]:
        return text_of(fields[8]), None
    content = fields[9][0] if fields[9] else b"".join(fields[4])
    return text_of(fields[8]), np.frombuffer(content, "<f4").reshape(integers_of(fields[1]))


def _attribute(message: memoryview) -> tuple[str, Any]:
    fields = fields_of(message)
    name = text_of(fields[1])
    if fields[2]:
        return name, struct.unpack("<f", fields[2][0])[0]
    if fields[5]:
        return name, _tensor(fields[5][0])[1]
    return name, fields[3][0] if fields[3] else text_of(fields[4]) or integers_of(fields[8])


def _node(message: memoryview) -> Node:
    fields = fields_of(message)
    inputs = [text_of([name]) for name in fields[1]]
    return Node(text_of(fields[4]), inputs, text_of(fields[2]), dict(map(_attribute, fields[5])))


def read_graph(content: Any) -> Graph:
    """Raises ValueError for bytes that are no ONNX model."""
    try:
        fields = fields_of(fields_of(content)[7][0])
        constants = dict(map(_tensor, fields[5]))
        inputs, outputs = ([text_of(fields_of(each)[1]) for each in fields[side]] for side in (11, 12))
        nodes = list(map(_node, fields[1]))
    except (LookupError, TypeError, struct.error) as error:
        raise ValueError("it is damaged") from error
    return Graph([name for name in inputs if name not in constants], outputs, nodes, constants)
