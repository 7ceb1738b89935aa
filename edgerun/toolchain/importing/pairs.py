"""Stereo pairs among a user's files, each of which goes by its left view; and models that take two inputs."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from pathlib import Path

import onnx

from edgerun.errors import UserError
from edgerun.inputs.image import IMAGE_SUFFIXES

# The names of the left and the right, in lower case; those of colour views first.
VIEW_FOLDERS = (("image_2", "image_3"), ("colored_0", "colored_1"), ("image_0", "image_1"), ("left", "right"))
VIEW_STEMS = (("im0", "im1"), ("left", "right"))
PAIRS_ADVICE = "Keep the views under one name in folders left/ and right/, or as left.png and right.png."


def _named(folder: Path, stem: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.stem.lower() == stem)


def right_view_of(left: Path) -> Path | None:
    folder, found = left.absolute().parent, []
    if stem := dict(VIEW_STEMS).get(left.stem.lower()):
        found += _named(folder, stem)
    if name := dict(VIEW_FOLDERS).get(folder.name.lower()):
        for twin in _named(folder.parent, name):
            same = twin / left.name
            found += [same] if same.is_file() else twin.glob(f"{glob.escape(left.stem)}.*")
    return next((path for path in found if path.suffix.lower() in IMAGE_SUFFIXES), None)


def require_size(path: Path, size: Sequence[int], left: Path, left_size: Sequence[int]) -> None:
    if tuple(size) != tuple(left_size):
        raise UserError(
            "{} is {}x{}, but its left view {} is {}x{}. Give files of one size.".format(
                path, *size, left, *left_size
            )
        )


def left_views_under(folder: Path) -> list[Path]:
    images = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if lefts := sorted(filter(right_view_of, images)):
        return lefts
    raise UserError(f"Found no stereo pairs in {folder}. {PAIRS_ADVICE}")


def stack_inputs(model: onnx.ModelProto) -> None:
    """Give a model that takes a left and a right picture the one input of a pair. Others stay as they are."""
    weights = {tensor.name for tensor in model.graph.initializer}
    views = [value for value in model.graph.input if value.name not in weights]
    shapes = [[axis.dim_value for axis in view.type.tensor_type.shape.dim] for view in views]
    if len(views) != 2 or shapes[0] != shapes[1] or len(shapes[0]) != 4:
        return
    views.sort(key=lambda view: "right" in view.name.lower() or "left" not in view.name.lower())
    lengths, rows_axis = shapes[0], 1 if shapes[0][3] == 3 != shapes[0][1] else 2
    lengths[rows_axis] *= 2
    names = [view.name for view in views]
    pair = onnx.helper.make_tensor_value_info(
        "+".join(names), views[0].type.tensor_type.elem_type, [length or None for length in lengths]
    )
    split = onnx.helper.make_node("Split", [pair.name], names, axis=rows_axis)
    if any(each.domain in ("", "ai.onnx") and each.version >= 18 for each in model.opset_import):
        split.attribute.append(onnx.helper.make_attribute("num_outputs", 2))
    model.graph.node.insert(0, split)
    for view in views:
        model.graph.input.remove(view)
    model.graph.input.insert(0, pair)
