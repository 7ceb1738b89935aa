"""Pairs a package's labels with the classes that its model really has."""

from __future__ import annotations

from edgerun.errors import UserError
from edgerun.package import MAX_CLASSES


def labels_for(classes: int, labels: tuple[str, ...]) -> tuple[str, ...]:
    """`labels`, or numbers where there are none."""
    if classes > MAX_CLASSES:
        raise UserError(f"it finds {classes} classes, and the limit is {MAX_CLASSES}. Check the preset.")
    if labels and len(labels) != classes:
        raise UserError(
            f"it finds {classes} classes, and there are {len(labels)} labels. "
            "Check the preset, or give one label for each class."
        )
    return labels or tuple(str(class_id) for class_id in range(classes))
