"""Decodes the YOLO families to detections, with non-maximum suppression for each class."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from edgerun.decoders.heads import Heads, Output, find_heads
from edgerun.decoders.labels import labels_for
from edgerun.errors import Fault, UserError
from edgerun.frame import Placement
from edgerun.kernels.box_layout import NOT_A_NUMBER
from edgerun.kernels.boxes import DTYPES, BoxKernel, RowFormat, Table
from edgerun.package import DecoderSpec
from edgerun.result import Detection, detection_of

_MAX_STEPS = {"probabilities": 0.1, "logits": 1.0}  # coarser scores than this mean nothing
_LOWEST_PROBABILITY, _HIGHEST_PROBABILITY = -0.1, 1.1  # with room for one such step
NOT_NUMBERS = "the model's outputs hold values that are not numbers"


class Limits(NamedTuple):
    score: float
    iou: float
    max_detections: int


class Detector:
    def __init__(
        self,
        spec: DecoderSpec,
        outputs: Sequence[Output],
        labels: tuple[str, ...],
        size: tuple[int, int],
        limits: Limits,
    ) -> None:
        self.heads, self.joined, coding = self._find_heads(spec, outputs, size)
        self.scores = spec.scores or ("probabilities" if self.joined else "logits")
        self._row = RowFormat(coding, spec.kind != "yolov8", self.scores == "logits")
        first_class = self._row.box_channels + self._row.has_objectness
        widths = {sum(table.channels for table in head.tables) for head in self.heads}
        if len(widths) > 1 or min(widths) <= first_class:
            raise UserError("its heads do not each hold a box and the same classes. Check the preset.")
        self.labels = labels_for(widths.pop() - first_class, labels)
        for head in self.heads:
            for table in head.tables:
                self._check_type(table, holds_scores=table is not head.tables[0] or len(head.tables) == 1)
        self._kernel = BoxKernel(self.heads, self._row, limits.score, limits.iou)
        self._max_detections = limits.max_detections
        self._verified = False

    def _find_heads(self, spec: DecoderSpec, outputs: Sequence[Output], size: tuple[int, int]) -> Heads:
        return find_heads(spec, outputs, size)

    def _check_type(self, table: Table, holds_scores: bool) -> None:
        tensor = table.tensor
        if tensor.dtype not in DTYPES or not 0 < tensor.scale < math.inf:
            raise UserError(
                f"'{tensor.name}' is {tensor.dtype} with scale {tensor.scale:g}. Export the model with "
                f"outputs of {', '.join(DTYPES)}, and a scale above 0."
            )
        if not (tensor.quantised and holds_scores):
            return
        if tensor.scale > _MAX_STEPS[self.scores]:
            raise UserError(
                f"'{tensor.name}' holds its scores in steps of {tensor.scale:g}, which wipes them out. "
                "Export the model with its boxes and scores as separate outputs, or keep this one in float."
            )
        highest = (np.iinfo(tensor.dtype).max - tensor.zero_point) * tensor.scale
        if highest < (0.0 if self._row.logits else 0.45):
            raise UserError(
                f"'{tensor.name}' can hold no value over {highest:.3g}, so no confident score. "
                "Quantise the model again, on pictures that have objects in them."
            )

    def observed_scores(self, arrays: Sequence[np.ndarray]) -> str:
        """Whether `arrays` hold "logits" or "probabilities": logits are far below 0 wherever nothing is."""
        for table, channels in map(self._row.gate, self.heads):
            stored = table.view(arrays[table.position])[:, :, channels]
            low, high = table.tensor.dequantise(np.array([stored.min(), stored.max()])).tolist()
            if not math.isfinite(low + high):
                raise Fault(NOT_NUMBERS)
            if low < _LOWEST_PROBABILITY or high > _HIGHEST_PROBABILITY:
                return "logits"
        return "probabilities"

    def verify_scores(self, arrays: Sequence[np.ndarray]) -> None:
        found = self.observed_scores(arrays)
        if found != self.scores:
            raise Fault(
                f'the scores are declared as {self.scores} but are {found}; set decoder.scores = "{found}"'
            )

    def __call__(self, arrays: Sequence[np.ndarray], placement: Placement) -> list[Detection]:
        if not self._verified:
            self.verify_scores(arrays)
            self._verified = True
        boxes = self._kernel(arrays, placement, self._max_detections)
        if boxes and boxes[0][0] > _HIGHEST_PROBABILITY:
            raise Fault(
                NOT_NUMBERS if boxes[0][0] == NOT_A_NUMBER else f"the model gave a score of {boxes[0][0]:g}"
            )
        labels = self.labels
        return [
            detection_of(
                (
                    int(class_id),
                    labels[int(class_id)],
                    score if score < 1 else 1.0,
                    (left, top, right, bottom),
                    None,
                    None,
                    None,
                    None,
                )
            )
            for score, class_id, left, top, right, bottom in boxes
            if left < right and top < bottom  # or it lay wholly in the padding
        ]
